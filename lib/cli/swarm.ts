// From --join and what this machine has kept to a swarm's key and addresses.
import { SepalError } from '../errors.js';
import type { JoinOptions } from '../swarm/discovery/network.js';
import type { KeptMember, SharedModel } from '../swarm/invitation/index.js';
import type { Logger } from '../swarm/log.js';
import { type JoinFlags, networkOf } from './flags.js';
import { readJoin } from './join-values.js';
import { type KeptFlags, keptSwarm } from './kept.js';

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

/** The swarm that this machine was in. `advice` is for when there is none. */
export async function findKeptSwarm(
  flags: JoinFlags & KeptFlags,
  advice: string,
  prefersRunning = false,
): Promise<Swarm> {
  const members = await keptSwarm(flags, advice, prefersRunning);
  const model = members.find((member) => member.model)?.model;
  return swarmOfKey(Buffer.from(members[0]!.key, 'hex'), flags, { addresses: [], join: flags.join, model });
}

/** A client that is given no swarm uses its machine's own. */
export function findClientSwarm(flags: JoinFlags & KeptFlags, logger: Logger): Promise<Swarm> {
  if (flags.join || flags.lan) return findSwarm(flags, logger);
  const advice = 'Give --join with a token or the address that `sepal serve` printed, or --lan';
  if (flags.swarmKey !== undefined || flags.petals) throw new SepalError('INVALID_ARGUMENT', advice);
  return findKeptSwarm(flags, advice, true);
}
