import type { Command } from 'commander';
import type { Logger } from '../swarm/log.js';
import { isAddress } from './join-values.js';
import { addServeFlags, serve, type ServeFlags } from './serve.js';
import { findKeptSwarm, type Swarm, swarmOfKey } from './swarm.js';
import { untilStopped } from './terminal.js';

interface Flags extends ServeFlags {
  model?: string;
}

export function addJoin(program: Command): void {
  const command = program
    .command('join')
    .description("serve a share of a private swarm's model")
    .argument('[token]', 'from `sepal invite`, or a file that holds it (default: the swarm that this machine was in)')
    .option('--model <path>', "this machine's copy of the model");
  addServeFlags(command).action((token: string | undefined, given: Flags) => {
    // The argument wins over a token in SEPAL_JOIN, as a flag would.
    const isOverruled = token !== undefined && command.getOptionValueSource('join') === 'env';
    const others = (given.join ?? []).filter((value) => !isOverruled || isAddress(value));
    const flags = { ...given, join: token === undefined ? others : [token, ...others] };
    const find = flags.join.every(isAddress)
      ? (logger: Logger): Promise<Swarm> => withoutToken(flags, logger)
      : undefined;
    return untilStopped((signal) => serve(flags.model, flags, signal, find));
  });
}

/** The swarm of `--swarm-key`, or else the one that this machine was in. */
async function withoutToken(flags: Flags, logger: Logger): Promise<Swarm> {
  if (flags.swarmKey === undefined)
    return findKeptSwarm(flags, 'Give the token that `sepal invite` prints on a member');
  const { readSwarmKey } = await import('../swarm/net/keys.js');
  return swarmOfKey(await readSwarmKey(flags.swarmKey, logger), flags, { addresses: [], join: flags.join });
}
