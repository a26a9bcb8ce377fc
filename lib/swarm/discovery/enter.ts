// A peer's first look for the swarm's members.
import { setTimeout as sleep } from 'node:timers/promises';
import { noop } from '../../async.js';
import { SepalError } from '../../errors.js';
import { type Logger, SILENT } from '../log.js';
import { OTHER_KEY } from '../net/keys.js';
import { coverage } from '../rules/routing.js';
import type { Directory } from './directory.js';
import type { Discovery } from './discovery.js';
import type { ReachOptions } from './reach.js';
import { isMismatch } from './roster.js';

export type JoiningDirectory = Directory &
  Pick<Discovery, 'joined' | 'joinFailures'> &
  Partial<Pick<Discovery, 'hasPeers'>>;

type Options = ReachOptions & { readonly logger?: Logger | undefined };

/** How long a start listens for mDNS answers. A node may well be the first, so it gives up sooner. */
const LAN_WAIT_MS = { node: 3_000, client: 6_000 };
/** For a node that mDNS has named. On a busy machine, a first handshake takes seconds. */
const HANDSHAKE_WAIT_MS = 15_000;
/** Then a node goes on with what it knows, as those that it waits for may have gone, or be started only after it. */
const CHOICE_WAIT_MS = 30_000;
const REDIAL_MS = 2_000;
/** The directory tells only of changes to its members, and these waits also end when a node fails. */
const CHECK_MS = 50;

async function waitFor(isOver: () => boolean, timeoutMs: number): Promise<void> {
  const endAtMs = performance.now() + timeoutMs;
  while (!isOver() && performance.now() < endAtMs) await sleep(CHECK_MS);
}

const hasPeers = (directory: JoiningDirectory): boolean => directory.members().length > 0 || !!directory.hasPeers?.();

const unanswered = (directory: Directory): number =>
  directory.unusableNodes().filter(({ mayAnswer }) => mayAnswer).length;

async function listenOnLan(directory: JoiningDirectory, timeoutMs: number): Promise<void> {
  await waitFor(() => hasPeers(directory), timeoutMs);
  await waitFor(() => hasPeers(directory) || unanswered(directory) === 0, HANDSHAKE_WAIT_MS);
}

/**
 * For a node that is about to choose blocks. While some seem to be missing, it waits for the nodes that it has been told
 * of, since it would download in vain what one of them has.
 */
export async function awaitPeers(
  network: { readonly directory: Directory; peers(): readonly unknown[] },
  modelBlocks: number,
  { join = [], remembered = [], logger = SILENT }: Options,
  signal: AbortSignal,
): Promise<void> {
  const { directory } = network;
  const isAlone = (): boolean =>
    join.length + remembered.length > 0 && network.peers().length + directory.members().length === 0;
  const isOver = (): boolean =>
    signal.aborted ||
    !(isAlone() || (unanswered(directory) > 0 && coverage(directory.members(), modelBlocks).includes(0)));
  if (isOver()) return;
  const seconds = CHOICE_WAIT_MS / 1000;
  logger.info({}, `Waiting up to ${seconds} s for other nodes to answer, before choosing blocks`);
  const endAtMs = performance.now() + CHOICE_WAIT_MS;
  do {
    // It redials sooner than the directory would, and a node that has just answered may know of more.
    await waitFor(isOver, REDIAL_MS);
    await directory.refresh().catch(noop);
  } while (!isOver() && performance.now() < endAtMs);
  if (!isOver()) logger.warn({}, `Choosing blocks without the nodes that have not answered in ${seconds} s`);
}

const ADDRESS_ADVICE = 'Check that a node is running there, and that both sides have the same --swarm-key, or none.';
const TOKEN_ADVICE =
  'Check that a member is running there, and that its firewall lets that TCP port in. Machines on different networks ' +
  'need a `sepal relay`. If the addresses have changed, `sepal invite` on a member prints a new token.';
const OLD_TOKEN_ADVICE =
  'That is another swarm, or the key has changed. `sepal invite` on a member prints a new token.';

export async function enter(
  discovery: JoiningDirectory,
  { lan, remembered, needsPeer, logger = SILENT }: Options & { readonly needsPeer?: boolean | undefined },
  serves: boolean,
): Promise<void> {
  await discovery.refresh();
  if (discovery.members().length === 0) {
    // A slow answer is worth more than a quick start with nobody.
    await Promise.all([discovery.joined(), lan && listenOnLan(discovery, LAN_WAIT_MS[serves ? 'node' : 'client'])]);
    if (hasPeers(discovery)) await discovery.refresh();
  }
  const failures = discovery.joinFailures();
  const mismatch = failures.find(isMismatch);
  if (mismatch) throw mismatch;
  const reasons = failures.map(({ message }) => message);
  if (hasPeers(discovery)) return reasons.forEach((reason) => logger.warn({}, reason));

  if (lan) reasons.push(discovery.unusableNodes()[0]?.reason ?? 'No node answered on the local network');
  if (reasons.length === 0) return logger.info({}, 'No peers yet: this node starts a new swarm');
  const isOtherKey = remembered && reasons.some((reason) => reason.includes(OTHER_KEY));
  const advice = isOtherKey ? OLD_TOKEN_ADVICE : remembered ? TOKEN_ADVICE : ADDRESS_ADVICE;
  const why = `${reasons
    .slice(0, 3)
    .map((reason) => reason.replace(/\.$/, ''))
    .join('. ')}. ${advice}`;
  if (!serves || needsPeer) throw new SepalError('PEER_UNREACHABLE', why, { cause: failures[0] });
  logger.warn({}, `No peers yet, and still trying. ${why}`);
}
