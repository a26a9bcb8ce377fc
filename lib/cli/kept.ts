// Which of the swarms that this machine has kept a command means.
import type { Command } from 'commander';
import type { KeptMember } from '../swarm/invitation/index.js';

export interface KeptFlags {
  stateDir?: string;
  swarm?: string;
}

export const addSwarmFlag = (command: Command): Command =>
  command.option('--swarm <name>', 'which swarm, by its name or its model, if this machine is in several');

/** This machine's members of the swarm that the flags name, the running ones first. */
export async function keptSwarm(
  { stateDir, swarm }: KeptFlags,
  advice: string,
  prefersRunning = false,
): Promise<KeptMember[]> {
  const { chooseSwarm, keptMembers, stateFolder } = await import('../swarm/invitation/index.js');
  const state = stateFolder(stateDir);
  const kept = await keptMembers(state);
  const running = prefersRunning && swarm === undefined ? kept.filter(({ isRunning }) => isRunning) : [];
  const members = chooseSwarm(running.length > 0 ? running : kept, swarm, `No swarm is kept in ${state}. ${advice}`);
  return members.sort((a, b) => Number(b.isRunning) - Number(a.isRunning));
}
