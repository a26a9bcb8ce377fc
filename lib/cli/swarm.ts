// From --join and what this machine has kept to a swarm's key and addresses.
import { SepalError } from '../errors.js';
import type { JoinOptions } from '../swarm/discovery/network.js';
import type { KeptMember, SharedModel } from '../swarm/invitation/index.js';
import type { Logger } from '../swarm/log.js';
import { type JoinFlags, networkOf } from './flags.js';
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
