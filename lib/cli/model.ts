import type { Checkpoint } from '../model/types.js';
import type { Logger } from '../swarm/log.js';
import type { ModelOptions } from '../swarm/model.js';
import type { LogLevel, ModelFlags } from './flags.js';
import { createLogger, progressBar } from './terminal.js';

interface OpenModel extends ModelOptions {
  model: Checkpoint;
  threads: number | undefined;
  logger: Logger;
}

/** Opens MODEL, and returns the options that a node and a client have in common. */
export async function openModel(
  name: string,
  { weights, device, threads, revision, logLevel }: ModelFlags & { logLevel: LogLevel },
  signal: AbortSignal,
): Promise<OpenModel> {
  const { openCheckpoint } = await import('../model/index.js');
  const onProgress = progressBar();
  const model = await openCheckpoint(name, { revision, onProgress, signal });
  return { model, weights, device, threads, logger: await createLogger(logLevel), onProgress, signal };
}
