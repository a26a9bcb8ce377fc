import { invalid } from '../../errors.js';
import { ownFile } from '../../own-file.js';
import type { ProcessorOptions } from '../../compute/types.js';
import { describeBlocks } from '../checkpoint/parts.js';
import type { LifeHandles } from '../engine/context.js';
import { checkInteger, checkLoadOptions, checkWeights, type DeviceInfo, type LoadOptions } from '../options.js';
import { checkRange } from '../ranges.js';
import type { Checkpoint } from '../types.js';
import type { GrantMemory } from './grants.js';
import { type LoadedBlocks, MAX_BATCH_SIZE, SLICE_TOKENS } from './input.js';

export interface BlocksOptions extends LoadOptions {
  readonly start: number;
  /** Excluded. */
  readonly end: number;
  /**
   * For all sessions' KV caches. It is not checked against the device's free memory, as the weights are. The cache
   * grows with its sessions, and meanwhile a part is held twice: up to a quarter of the budget, or more on a recurrent
   * model, after a NaN, and past 256 sequences. A sliding window saves no memory.
   */
  readonly budgetBytes: number;
  /** @internal A node divides the budget itself, in this table. */
  readonly grants?: GrantMemory | undefined;
}

export interface BlocksProcessor extends AsyncDisposable {
  /** For `HandlerPool.start`. Keep its three hooks: without them, terminating it can crash the process. */
  readonly processor: ProcessorOptions;
  readonly device: DeviceInfo;
  /** Frees the weights. It waits until the pool's processor has exited. */
  readonly dispose: () => Promise<void>;
}

/** Fetches and loads a range of blocks. The weights belong to the calling thread, so a new processor needs no reload. */
export async function blocksProcessor(checkpoint: Checkpoint, options: BlocksOptions): Promise<BlocksProcessor> {
  const { config } = checkpoint;
  const { start, end, weights, threads, budgetBytes, grants } = options;
  checkLoadOptions(options);
  checkWeights(checkpoint, weights);
  checkInteger('start', start, 0, config.blocks - 1);
  checkInteger('end', end, start + 1, config.blocks);
  checkRange(checkpoint, options);
  if (!(budgetBytes > 0)) throw invalid('budgetBytes', 'a number above 0', budgetBytes);

  const { NativeModel } = await import('../engine/model.js');
  const native = await NativeModel.load(describeBlocks(checkpoint, options, weights), options);
  const processor: ProcessorOptions<LifeHandles> = {
    module: ownFile('model/blocks/processor.js'),
    data: { config, weights, start, end, budgetBytes, grants } satisfies LoadedBlocks,
    budgetBytes,
    maxBatchSize: MAX_BATCH_SIZE,
    maxSliceCost: SLICE_TOKENS,
    maxBatchCost: SLICE_TOKENS + MAX_BATCH_SIZE,
    beforeStart: () => native.beforeStart(threads),
    beforeTerminate: ({ data }) => native.beforeTerminate(data),
    afterExit: ({ data }) => native.afterExit(data),
  };
  const dispose = (): Promise<void> => native.dispose();
  return { processor, device: native.device, dispose, [Symbol.asyncDispose]: dispose };
}
