// What `serve`, `join` and `relay` share: a member that keeps its swarm, and shows how to invite others.
import { randomBytes } from 'node:crypto';
import { resolve } from 'node:path';
import type { Command } from 'commander';
import { SepalError } from '../errors.js';
import type { NetworkOptions } from '../swarm/discovery/network.js';
import type { MembershipOptions } from '../swarm/invitation/membership.js';
import type { Logger } from '../swarm/log.js';
import type { JoinFlags } from './flags.js';
import { addSwarmFlag, type KeptFlags } from './kept.js';
import { repeated } from './shared-flags.js';
import { findSwarm, type Swarm, swarmOfKey } from './swarm.js';

export interface MemberFlags extends JoinFlags, KeptFlags {
  share?: boolean;
  listen?: string[];
  announce?: string[];
  open?: boolean;
}

type Role = MembershipOptions['role'];

export const addMemberFlags = (command: Command): Command =>
  addSwarmFlag(command)
    .option('--share', "show the swarm's token; without --join, start a private swarm or go on with the last one")
    .option(
      '--listen <address>',
      'HOST:PORT or a multiaddr; can be repeated (default: 127.0.0.1:0, or with --share or a token, 0.0.0.0:31330)',
      repeated,
    )
    .option(
      '--announce <address>',
      'where others reach this machine, behind port forwarding or a VPN; with --share or a token, it also listens on this port',
      repeated,
    );

/** With `--share` and no token, the key is that of `--swarm-key`, or of the same command's last run, or a new one. */
export async function findOwnSwarm(
  flags: MemberFlags,
  role: Role,
  model: string | undefined,
  logger: Logger,
): Promise<Swarm> {
  const swarm = await findSwarm(flags, logger);
  if (swarm.key) return swarm;
  if (!flags.share) {
    if (flags.swarm === undefined) return swarm;
    const advice = 'Add --share to go on with one that this command started, or run `sepal join --swarm NAME`';
    throw new SepalError('INVALID_ARGUMENT', `--swarm alone joins no swarm. ${advice}`);
  }
  const { keptMembers, sharedBefore, stateFolder } = await import('../swarm/invitation/index.js');
  const { KEY_BYTES, readSwarmKey } = await import('../swarm/net/keys.js');
  const given = { addresses: [], join: flags.join };
  if (flags.swarmKey !== undefined) return swarmOfKey(await readSwarmKey(flags.swarmKey, logger), flags, given);
  const kept = await keptMembers(stateFolder(flags.stateDir));
  const wanted = model === undefined ? undefined : { name: model, path: resolve(model) };
  const before = sharedBefore(kept, role, wanted, flags.swarm);
  if (!before && flags.join) {
    const advice = "Give --join that swarm's token, or add its --swarm-key";
    throw new SepalError(
      'INVALID_ARGUMENT',
      `--share makes a new key, which the swarm at that address lacks. ${advice}`,
    );
  }
  return swarmOfKey(before ? Buffer.from(before.key, 'hex') : randomBytes(KEY_BYTES), flags, given);
}

/** Refuses bad addresses before anything slow happens, and before anything is kept. */
export async function checkReach(
  flags: MemberFlags,
  { key, addresses, network }: Swarm,
): Promise<{ loopbackOnly: boolean }> {
  const { planReach } = await import('../swarm/discovery/reach.js');
  const { listen, announce, open } = flags;
  if (!key) return planReach({ ...network, listen, announce, open }, true);
  if (flags.petals) throw new SepalError('INVALID_ARGUMENT', '--petals allows no key, and so no --share and no token');
  const { withPort } = await import('../swarm/invitation/index.js');
  // Any port stands in for the one that is chosen later.
  const planned = { listen: listen ?? ['0.0.0.0:0'], announce: announce?.map((text) => withPort(text, 1)) };
  // A member on loopback could dial none of a token's addresses, and is refused as it is for those of --join.
  return planReach({ ...network, ...planned, join: [...(network.join ?? []), ...addresses.slice(0, 1)] }, true);
}

/** Runs `work` with the options of the member's network. Without a token or `--share`, nothing is kept. */
export async function asMember(
  flags: MemberFlags,
  swarm: Swarm,
  own: Pick<MembershipOptions, 'role' | 'model' | 'copy' | 'logger'>,
  work: (network: NetworkOptions) => Promise<void>,
): Promise<void> {
  const { listen, announce, open, share = false } = flags;
  const { key, addresses } = swarm;
  if (!key) return work({ ...swarm.network, listen, announce, open });
  const { Membership, stateFolder, swarmName } = await import('../swarm/invitation/index.js');
  const { quote } = await import('../swarm/discovery/reach.js');
  const state = stateFolder(flags.stateDir);
  const membership = await Membership.open({ ...own, state, key, share, addresses, listen, announce });
  try {
    const { network } = membership;
    await work({
      ...swarm.network,
      ...network,
      identity: flags.identity ?? network.identity,
      async onJoined(joined) {
        await membership.follow(joined);
        const invite = flags.stateDir === undefined ? 'sepal invite' : `sepal invite --state-dir ${quote(state)}`;
        own.logger.info({}, `This is a member of swarm ${swarmName(key)}. \`${invite}\` prints a token for it`);
        // A log is read by more people than the swarm should let in.
        if (share && process.stdout.isTTY) {
          console.log(
            `\nTo add a machine, run this on it. Whoever has this line is a member.\n\nsepal join ${membership.token}\n`,
          );
        }
      },
    });
  } catch (error) {
    await membership.discardIfNew();
    throw error;
  } finally {
    await membership.close();
  }
}
