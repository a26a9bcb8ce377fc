import { once } from 'node:events';
import type { Command } from 'commander';
import { addPeerFlags } from './flags.js';
import { addMemberFlags, asMember, checkReach, findOwnSwarm, type MemberFlags } from './member.js';
import { findKeptSwarm } from './swarm.js';
import { createLogger, untilStopped } from './terminal.js';

export function addRelay(program: Command): void {
  const command = program
    .command('relay')
    .description('run a member with no model, through which members behind routers reach each other')
    .option('--open', 'allow listening beyond loopback without a key, so that anyone can use it');
  addPeerFlags(addMemberFlags(command), 'info').action((flags: MemberFlags) =>
    untilStopped((signal) => relay(flags, signal)),
  );
}

async function relay(flags: MemberFlags, signal: AbortSignal): Promise<void> {
  const { SwarmRelay } = await import('../swarm/index.js');
  const { isPrivate } = await import('../swarm/invitation/index.js');
  const logger = await createLogger(flags.logLevel);
  const swarm =
    flags.share || flags.join || flags.listen || flags.lan || flags.swarmKey !== undefined
      ? await findOwnSwarm(flags, 'relay', undefined, logger)
      : await findKeptSwarm(flags, 'Give --share to start one, or --join with a token');
  await checkReach(flags, swarm);
  await asMember(flags, swarm, { role: 'relay', model: swarm.model, logger }, async (network) => {
    const { petals: _, dhtPrefix: __, ...options } = network;
    await using running = await SwarmRelay.start({ ...options, logger });
    for (const address of running.addresses) console.log(`listening ${address}`);
    if (!flags.announce && !running.addresses.some((address) => address.startsWith('/ip4/') && !isPrivate(address))) {
      const advice = 'For members on other networks, add --announce with the public address that leads here';
      logger.warn({}, `This machine has no public IPv4 address. ${advice}`);
    }
    if (!signal.aborted) await once(signal, 'abort');
  });
}
