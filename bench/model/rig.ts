import { deserialize, serialize } from 'node:v8';
import { HandlerPool } from 'sepal';
import { blocksProcessor, type Checkpoint, kvBytes, openCheckpoint, type WeightType } from 'sepal/model';
import { chosenModels, MODELS } from '../settings.js';
import type { Order } from './handler.js';

export const openModel = (): Promise<Checkpoint> => openCheckpoint(chosenModels(MODELS['135m'])[0]!);

/** Runs tokens at a position of one session. */
export type Step = (hidden: Float32Array, position: number) => Promise<Float32Array>;

export interface Rig extends AsyncDisposable {
  open(maxTokens: number): Promise<Step>;
  /** Inputs whose values do not matter. */
  filler(tokens: number): Float32Array;
}

/** All of a model's blocks on one thread, behind a pool. Each step goes from this thread to a handler and back. */
export async function startRig(checkpoint: Checkpoint, weights: WeightType): Promise<Rig> {
  const { config } = checkpoint;
  const range = { start: 0, end: config.blocks };
  const model = await blocksProcessor(checkpoint, {
    ...range,
    weights,
    threads: 1,
    budgetBytes: Infinity,
    device: 'cpu',
  });
  const handler = new URL('./handler.js', import.meta.url);
  const pool = await HandlerPool.start({ handler, size: 2, processor: { ...model.processor, maxWaitMs: Infinity } });
  return {
    async open(maxTokens) {
      const session = await pool.open();
      const replies = session[Symbol.asyncIterator]();
      let reserveBytes = maxTokens * config.blocks * kvBytes(config, weights);
      return async (hidden, position) => {
        const tokens = hidden.length / config.hiddenSize;
        await session.send(serialize({ reserveBytes, input: { hidden, position, ...range }, tokens } satisfies Order));
        reserveBytes = 0;
        return deserialize((await replies.next()).value as Uint8Array) as Float32Array;
      };
    },
    filler: (tokens) => Float32Array.from({ length: tokens * config.hiddenSize }, (_, i) => Math.sin(i * i) / 8),
    [Symbol.asyncDispose]: () => pool.destroy().then(model.dispose),
  };
}
