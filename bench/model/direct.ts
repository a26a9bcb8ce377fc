import type { PredictContext } from 'sepal';
import { blocksProcessor, type Checkpoint, type WeightType } from 'sepal/model';
import type { ProcessorModule } from '../../lib/compute/types.js';

export interface Direct extends AsyncDisposable {
  /** Runs one token, and writes the output over it. */
  step(hidden: Float32Array, position: number): void;
}

/** A model's blocks called on this thread, with no pool: what a step costs inside the model. One for each process. */
export async function startDirect(checkpoint: Checkpoint, weights: WeightType): Promise<Direct> {
  const range = { start: 0, end: checkpoint.config.blocks };
  const options = { ...range, weights, threads: 1, budgetBytes: Infinity, device: 'cpu' } as const;
  const { processor, dispose } = await blocksProcessor(checkpoint, options);
  const life = { index: 0, data: await processor.beforeStart!({ index: 0, signal: new AbortController().signal }) };
  const module = (await import(String(processor.module))) as ProcessorModule;
  await module.setup!(processor.data, life);
  const session = { number: 1, reservedBytes: Infinity };
  const fail = (error: unknown): never => {
    throw error;
  };
  return {
    step(hidden, position) {
      const context = { tasks: [{ session, sliceCost: 1, fail }] } as unknown as PredictContext;
      module.default([{ hidden, position, ...range }], context);
    },
    async [Symbol.asyncDispose]() {
      await processor.afterExit!(life as never);
      await dispose();
    },
  };
}
