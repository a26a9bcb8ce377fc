// The commands about the swarms that this machine has kept.
import { rm } from 'node:fs/promises';
import type { Command } from 'commander';
import { SepalError } from '../errors.js';
import type { KeptMember } from '../swarm/invitation/index.js';
import { addStateFlag } from './flags.js';
import { addSwarmFlag, type KeptFlags, keptSwarm } from './kept.js';

const ELSEWHERE = 'If its member runs as another user or as a service, give its folder as --state-dir';

export function addInvite(program: Command): void {
  const command = program.command('invite').description('print a token for the swarm that this machine is in');
  addSwarmFlag(addStateFlag(command)).action(async (flags: KeptFlags) => {
    const { encodeToken, invitationOf } = await import('../swarm/invitation/index.js');
    const members = await keptSwarm(flags, `Start one with \`sepal serve MODEL --share\`. ${ELSEWHERE}`, true);
    console.log(encodeToken(invitationOf(members)));
  });
}

export function addLeave(program: Command): void {
  const command = program
    .command('leave')
    .description("delete this machine's key of a swarm, so that the next --share makes a new one");
  addSwarmFlag(addStateFlag(command)).action(async (flags: KeptFlags) => {
    const members = await keptSwarm(flags, ELSEWHERE);
    const [{ swarm, isRunning }] = members as [KeptMember];
    if (isRunning) throw new SepalError('INVALID_ARGUMENT', `A member of swarm ${swarm} is running. Stop it first`);
    for (const { folder } of members) await rm(folder, { recursive: true });
    console.log(`Left swarm ${swarm}. Its tokens still work for the members that have not left.`);
  });
}
