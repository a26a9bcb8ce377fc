// From --join and what this machine has kept to a swarm's key, addresses and model.
import { existsSync } from 'node:fs';
import { SepalError } from '../errors.js';
import type { JoinOptions } from '../swarm/discovery/network.js';
import type { KeptMember, SharedModel } from '../swarm/invitation/index.js';
import type { Logger } from '../swarm/log.js';
import { type JoinFlags, type ModelFlags, networkOf } from './flags.js';
import { readJoin } from './join-values.js';

export interface Swarm {
  /** Only with a token, or for a member that keeps its swarm. */
  readonly key?: Uint8Array | undefined;
  /** The token's. */
  readonly addresses: readonly string[];
  readonly model?: SharedModel | undefined;
  /** This machine's members of it. */
  readonly kept: readonly KeptMember[];
  readonly network: JoinOptions;
}

/** The swarm of this key. It stores nothing. */
export async function swarmOfKey(
  key: Uint8Array,
  flags: JoinFlags,
  given: Pick<Swarm, 'addresses' | 'model'> & { join: string[] | undefined },
): Promise<Swarm> {
  const { keptMembers, knownAddresses, stateFolder } = await import('../swarm/invitation/index.js');
  const { addresses, model, join } = given;
  // A client needs none of it, and a member finds the fault when it opens its folder.
  const kept = await keptMembers(stateFolder(flags.stateDir), key).catch(() => []);
  const remembered = [...new Set([...addresses, ...knownAddresses(kept)])].slice(0, 64);
  return {
    key,
    addresses,
    model,
    kept,
    network: { ...networkOf(flags), join, remembered, swarmKey: key },
  };
}

export async function findSwarm(flags: JoinFlags, logger: Logger): Promise<Swarm> {
  const { invitation, join } = await readJoin(flags.join, logger);
  if (!invitation) return { addresses: [], kept: [], network: networkOf(flags) };
  const { readSwarmKey } = await import('../swarm/net/keys.js');
  if (
    flags.swarmKey !== undefined &&
    Buffer.compare(await readSwarmKey(flags.swarmKey, logger), invitation.key) !== 0
  ) {
    throw new SepalError('INVALID_ARGUMENT', 'The token has another key than --swarm-key. Give only one of them');
  }
  return swarmOfKey(invitation.key, flags, { ...invitation, join });
}

/** For a relay's token, which names no model. */
async function askForModel({ network, kept }: Swarm): Promise<SharedModel | undefined> {
  const { modelAmong } = await import('../swarm/invitation/index.js');
  const { swarmStatus } = await import('../swarm/index.js');
  const before = kept.find(({ model }) => model)?.model;
  try {
    return modelAmong((await swarmStatus({ ...network, identity: undefined })).nodes) ?? before;
  } catch (error) {
    if (before) return before;
    throw error;
  }
}

export interface ModelChoice extends Pick<ModelFlags, 'revision'> {
  /** To open. */
  readonly name: string;
  /** To show, as in /v1/models. */
  readonly label: string;
  /** What the swarm is known to run. */
  readonly known: SharedModel | undefined;
}

/** A folder may have a quantisation after it. */
const isOnDisk = (name: string): boolean => existsSync(name) || existsSync(name.replace(/:[\w.-]+$/, ''));

/** `given` is MODEL, and `howToGive` says where this command takes it. */
export async function chooseModel(
  given: string | undefined,
  { revision }: ModelFlags,
  swarm: Swarm,
  howToGive: string,
): Promise<ModelChoice> {
  const refuse = (why: string): SepalError => new SepalError('INVALID_ARGUMENT', why);
  /** A folder of the same name as a model on the hub is opened in its place, and has no commit. */
  const byName = (name: string, known: SharedModel | undefined): ModelChoice => ({
    name,
    revision: revision ?? (known?.name === name && !isOnDisk(name) ? known.commit : undefined),
    label: name,
    known,
  });
  if (given !== undefined) {
    return byName(given, swarm.model ?? swarm.kept.find(({ model }) => model?.name === given)?.model);
  }
  if (!swarm.key) throw refuse('Give MODEL, or --join with a token, which names the model');
  const known = swarm.model ?? (await askForModel(swarm));
  if (!known) {
    throw new SepalError(
      'BLOCKS_MISSING',
      'This swarm has no model yet. Add one with `sepal serve MODEL --share --join TOKEN`',
    );
  }
  const { copy } =
    swarm.kept.find(
      ({ model, copy }) => copy && model?.name === known.name && model.commit === known.commit && isOnDisk(copy),
    ) ?? {};
  if (copy && revision === undefined) return { name: copy, label: known.name, known };
  const { isFetchable } = await import('../swarm/invitation/index.js');
  if (isFetchable(known)) return byName(known.name, known);
  throw refuse(
    `This swarm runs ${known.name} from its members' disks, so it cannot be downloaded. Copy it to this machine, and ${howToGive}`,
  );
}
