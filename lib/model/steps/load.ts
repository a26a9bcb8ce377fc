import type { ProcessorOptions } from '../../compute/types.js';
import { type BlocksOptions, type BlocksProcessor, blocksProcessor } from '../blocks/index.js';
import { describeWhole } from '../checkpoint/parts.js';
import type { LifeHandles } from '../engine/context.js';
import type { NativeModel } from '../engine/model.js';
import { fetchEmbeddings, loadOutputHead } from '../head/load.js';
import type { LoadOptions } from '../options.js';
import type { Checkpoint } from '../types.js';
import type { Draft } from './draft-model/sizes.js';
import type { StepsLife } from './step.js';
import { loadTokenBytes } from './token-bytes.js';

export interface StepsOptions extends BlocksOptions {
  /** It is loaded only with the last block. */
  readonly draft?: Draft | undefined;
  /** False allows no drafts in any answer that passes through these blocks. */
  readonly drafts?: boolean | undefined;
}

export interface StepsProcessor extends BlocksProcessor {
  /** How many tokens the draft model's cache holds now. */
  readonly draftCacheTokens: () => number;
  /** How many positions the answers' grammars remember now. */
  readonly grammarPositions: () => number;
}

async function loadDraftModel({ checkpoint, weights }: Draft, options: LoadOptions): Promise<NativeModel> {
  const { NativeModel } = await import('../engine/model.js');
  return NativeModel.load(describeWhole(checkpoint, weights), options);
}

/** As `blocksProcessor`, with the embeddings if the range has the first block, and the head if it has the last. */
export async function stepsProcessor(checkpoint: Checkpoint, options: StepsOptions): Promise<StepsProcessor> {
  const { config } = checkpoint;
  const { start, end, threads, draft, drafts = true } = options;
  const blocks = await blocksProcessor(checkpoint, options);
  let head: NativeModel | undefined;
  let draftModel: NativeModel | undefined;
  const dispose = async (): Promise<void> => {
    await Promise.all([blocks.dispose(), head?.dispose(), draftModel?.dispose()]);
  };
  try {
    const embeddings = start === 0 && !config.givesLogits ? await fetchEmbeddings(checkpoint, options) : undefined;
    if (end === config.blocks && !config.givesLogits) head = await loadOutputHead(checkpoint, options);
    if (end === config.blocks && draft) draftModel = await loadDraftModel(draft, options);
    const tokenBytes = end === config.blocks ? await loadTokenBytes(checkpoint, options) : undefined;
    const cachedTokens = new Int32Array(new SharedArrayBuffer(4));
    const positions = new Int32Array(new SharedArrayBuffer(4));
    const own = blocks.processor as Required<ProcessorOptions<LifeHandles>>;
    const processor: ProcessorOptions<StepsLife> = {
      ...own,
      async beforeStart(context) {
        const handles = await own.beforeStart(context);
        // The head and the draft model compute on the blocks' threads, and under their guard.
        const steps = {
          blocks: handles,
          embeddings,
          head: head?.beforeStart(threads, handles),
          tokenBytes,
          grammarPositions: positions,
          draft: draftModel && {
            handles: draftModel.beforeStart(threads, handles),
            config: draft!.checkpoint.config,
            weights: draft!.weights,
            cachedTokens,
          },
          drafts,
        };
        return { ...handles, steps };
      },
      beforeTerminate: ({ index, data }) => own.beforeTerminate({ index, data: data.steps.blocks }),
      afterExit({ index, data: { steps }, reason }) {
        if (steps.head) head!.afterExit(steps.head);
        if (steps.draft) draftModel!.afterExit(steps.draft.handles);
        Atomics.store(cachedTokens, 0, 0);
        Atomics.store(positions, 0, 0);
        return own.afterExit({ index, data: steps.blocks, reason });
      },
    };
    const draftCacheTokens = (): number => Atomics.load(cachedTokens, 0);
    const grammarPositions = (): number => Atomics.load(positions, 0);
    return {
      processor,
      device: blocks.device,
      draftCacheTokens,
      grammarPositions,
      dispose,
      [Symbol.asyncDispose]: dispose,
    };
  } catch (error) {
    await dispose();
    throw error;
  }
}
