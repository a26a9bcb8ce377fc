// A peer's first look for the swarm's members.
import { deferred, settlesWithin } from '../../async.js';
import { SepalError } from '../../errors.js';
import { type Logger, SILENT } from '../log.js';
import type { Directory } from './directory.js';
import type { Discovery } from './discovery.js';
import type { ReachOptions } from './reach.js';
import { isMismatch } from './roster.js';

export type JoiningDirectory = Directory &
  Pick<Discovery, 'joined' | 'joinFailures'> &
  Partial<Pick<Discovery, 'hasPeers'>>;

/** How long a start listens for mDNS answers. A node may well be the first, so it gives up sooner. */
const LAN_WAIT_MS = { node: 1_000, client: 6_000 };

async function firstMember(directory: Directory, timeoutMs: number): Promise<void> {
  if (directory.members().length > 0) return;
  const { promise, resolve } = deferred();
  const unwatch = directory.watch(resolve);
  await settlesWithin(promise, timeoutMs);
  unwatch();
}

export async function enter(
  discovery: JoiningDirectory,
  { lan, logger = SILENT }: ReachOptions & { readonly logger?: Logger | undefined },
  serves: boolean,
): Promise<void> {
  await discovery.refresh();
  if (discovery.members().length === 0) {
    // A slow answer is worth more than a quick start with nobody.
    await Promise.all([discovery.joined(), lan && firstMember(discovery, LAN_WAIT_MS[serves ? 'node' : 'client'])]);
    if (discovery.members().length > 0) await discovery.refresh();
  }
  const failures = discovery.joinFailures();
  const mismatch = failures.find(isMismatch);
  if (mismatch) throw mismatch;
  const reasons = failures.map(({ message }) => message);
  if (discovery.members().length > 0 || discovery.hasPeers?.())
    return reasons.forEach((reason) => logger.warn({}, reason));

  if (lan) reasons.push(discovery.unusableNodes()[0]?.reason ?? 'No node answered on the local network');
  if (reasons.length === 0) return logger.info({}, 'No peers yet: this node starts a new swarm');
  const why = `${reasons
    .slice(0, 3)
    .map((reason) => reason.replace(/\.$/, ''))
    .join('. ')}. Check that a node is running there, and that both sides have the same --swarm-key, or none.`;
  if (!serves) throw new SepalError('PEER_UNREACHABLE', why, { cause: failures[0] });
  logger.warn({}, `No peers yet, and still trying. ${why}`);
}
