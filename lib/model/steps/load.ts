import type { ProcessorOptions } from '../../compute/types.js';
import { type BlocksOptions, type BlocksProcessor, blocksProcessor } from '../blocks/index.js';
import type { LifeHandles } from '../engine/context.js';
import type { NativeModel } from '../engine/model.js';
import { fetchEmbeddings, loadOutputHead } from '../head/load.js';
import type { Checkpoint } from '../types.js';
import type { StepsLife } from './step.js';

/** As `blocksProcessor`, with the embeddings if the range has the first block, and the head if it has the last. */
export async function stepsProcessor(checkpoint: Checkpoint, options: BlocksOptions): Promise<BlocksProcessor> {
  const { config } = checkpoint;
  const blocks = await blocksProcessor(checkpoint, options);
  let head: NativeModel | undefined;
  const dispose = async (): Promise<void> => void (await Promise.all([blocks.dispose(), head?.dispose()]));
  try {
    const hasEnds = !config.givesLogits;
    if (hasEnds && options.end === config.blocks) head = await loadOutputHead(checkpoint, options);
    const embeddings = hasEnds && options.start === 0 ? await fetchEmbeddings(checkpoint, options) : undefined;
    const own = blocks.processor as Required<ProcessorOptions<LifeHandles>>;
    const processor: ProcessorOptions<StepsLife> = {
      ...own,
      async beforeStart(context) {
        const handles = await own.beforeStart(context);
        // The head computes on the blocks' threads, and under their guard.
        return {
          ...handles,
          steps: { embeddings, head: head?.beforeStart(options.threads, handles), blocks: handles },
        };
      },
      beforeTerminate: ({ index, data }) => own.beforeTerminate({ index, data: data.steps.blocks }),
      afterExit({ index, data: { steps }, reason }) {
        if (steps.head) head!.afterExit(steps.head);
        return own.afterExit({ index, data: steps.blocks, reason });
      },
    };
    return { processor, device: blocks.device, dispose, [Symbol.asyncDispose]: dispose };
  } catch (error) {
    await dispose();
    throw error;
  }
}
