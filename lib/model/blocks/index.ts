import { invalid } from '../../errors.js';
import { ownFile } from '../../own-file.js';
import type { ProcessorOptions } from '../../scheduler/types.js';
import { fetchBlocks } from '../checkpoint/index.js';
import type { EngineHandles } from '../native/runner.js';
import { checkInteger, checkLoadOptions, type DeviceInfo, fetchOptions, type LoadOptions } from '../options.js';
import { blockBytes, kvBytes } from '../sizes.js';
import type { Checkpoint } from '../types.js';
import { graphTensors, layOutBlocks, MAX_BATCH_SIZE, SLICE_TOKENS, weightTensors } from './layout.js';

/** One task. Its cost is its number of tokens, and its output has the shape of `hidden`. */
export interface BlocksInput {
  /** Sequences × tokens × hidden size. */
  readonly hidden: Float32Array;
  /** Of the first token. Below the session's length it rewinds; above, it is refused. */
  readonly position: number;
  /** Among the loaded blocks, and the same in every task of a session. */
  readonly start: number;
  readonly end: number;
  /** 1 by default, and the same in every task of a session. Each has a cache, and a share of the reservation. */
  readonly sequences?: number | undefined;
  /** For beam search: sequence i goes on from sequence `parents[i]`. Cancelling the task does not undo that. */
  readonly parents?: readonly number[] | undefined;
}

export interface BlocksOptions extends LoadOptions {
  readonly start: number;
  /** Excluded. */
  readonly end: number;
  /** For all sessions' KV caches. */
  readonly budgetBytes: number;
}

export interface BlocksProcessor extends AsyncDisposable {
  /** For `HandlerPool.start`. */
  readonly processor: ProcessorOptions;
  readonly device: DeviceInfo;
  /** Frees the weights. It waits until the pool's processor has exited. */
  readonly dispose: () => Promise<void>;
}

/** A sequence has one for each of its blocks. */
const MAX_CACHE_BUFFERS = 2 ** 18;

/** Fetches and loads a range of blocks. The weights belong to the calling thread, so a new processor needs no reload. */
export async function blocksProcessor(checkpoint: Checkpoint, options: BlocksOptions): Promise<BlocksProcessor> {
  const { config } = checkpoint;
  const { start, end, weights, threads, budgetBytes, signal } = options;
  checkLoadOptions(options);
  checkInteger('start', start, 0, config.blocks - 1);
  checkInteger('end', end, start + 1, config.blocks);
  if (!(budgetBytes > 0)) throw invalid('budgetBytes', 'a number above 0', budgetBytes);
  const count = end - start;

  const { checkFits, NativeModel, openDevice } = await import('../native/model.js');
  const device = await openDevice(options.device);
  const what = `Blocks ${start}:${end} of ${checkpoint.name} in ${weights}`;
  const bytes = count * blockBytes(config, weights);
  checkFits(device, what, bytes, 'Serve fewer blocks, or use a smaller weight type');
  const files = await fetchBlocks(checkpoint, { start, end }, fetchOptions(options, bytes));

  const native = new NativeModel(device, weightTensors(count));
  const dispose = (): Promise<void> => native.dispose();
  try {
    const data = layOutBlocks(native.weights, { config, weights, start }, files);
    await native.weights.load(signal);
    // The sample's session is outside the budget, and a cache that grows holds one buffer more.
    const buffers = Math.min(Math.floor(budgetBytes / kvBytes(config, weights)) + count + 1, MAX_CACHE_BUFFERS);
    const processor: ProcessorOptions<EngineHandles> = {
      module: ownFile('model/blocks/processor.js'),
      data,
      budgetBytes,
      maxBatchSize: MAX_BATCH_SIZE,
      maxSliceCost: SLICE_TOKENS,
      maxBatchCost: SLICE_TOKENS + MAX_BATCH_SIZE,
      beforeStart: () => native.beforeStart({ threads, tensors: graphTensors(count, MAX_BATCH_SIZE), buffers }),
      beforeTerminate: ({ data }) => native.beforeTerminate(data),
      afterExit: ({ data }) => native.afterExit(data),
    };
    return { processor, device: device.info, dispose, [Symbol.asyncDispose]: dispose };
  } catch (error) {
    await dispose();
    throw error;
  }
}
