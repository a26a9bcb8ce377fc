import type { Checkpoint } from '../model/types.js';
import type { JoinOptions } from '../swarm/discovery/network.js';
import type { Logger } from '../swarm/log.js';
import type { ModelOptions } from '../swarm/model.js';
import type { JoinFlags, ModelFlags } from './flags.js';
import { chooseModel } from './swarm-model.js';
import { findClientSwarm } from './swarm.js';
import { createLogger, progressBar } from './terminal.js';

export interface OpenModel extends ModelOptions {
  model: Checkpoint;
  threads: number | undefined;
  logger: Logger;
  signal: AbortSignal;
}

/** Opens MODEL, and returns the options that a node and a client have in common. */
export async function openModel(
  { name, revision }: { name: string; revision?: string | undefined },
  { weights, device, threads }: ModelFlags,
  logger: Logger,
  signal: AbortSignal,
): Promise<OpenModel> {
  const { openCheckpoint } = await import('../model/index.js');
  const onProgress = progressBar();
  const model = await openCheckpoint(name, { revision, onProgress, signal });
  return { model, weights, device, threads, logger, onProgress, signal };
}

/** The options of a client, and the name that its model goes by. `given` is MODEL, which a token makes optional. */
export async function openClient(
  given: string | undefined,
  flags: ModelFlags & JoinFlags,
  signal: AbortSignal,
): Promise<{ name: string; options: OpenModel & JoinOptions }> {
  const logger = await createLogger(flags.logLevel);
  const swarm = await findClientSwarm(flags, logger);
  const choice = await chooseModel(given, flags, swarm, 'give its path as MODEL');
  return { name: choice.label, options: { ...swarm.network, ...(await openModel(choice, flags, logger, signal)) } };
}
