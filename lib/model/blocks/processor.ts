// The processor's module. It must not import libllama until it holds the guard.
import type { PredictContext, PredictTask, ProcessorSample, ProcessorSession } from '../../compute/types.js';
import type { LifeHandles } from '../engine/context.js';
import { Guard } from '../engine/guard.js';
import { kvBytes } from '../sizes.js';
import type { StepSessions } from '../steps/sessions.js';
import type { StepsLife } from '../steps/step.js';
import type { BlocksInput, LoadedBlocks } from './input.js';
import type { BlockSessions } from './sessions.js';

/** Between a decode step and a slice of a prompt in its speed, and quick even on a large model. */
const SAMPLE_TOKENS = 8;

let model: LoadedBlocks;
let guard: Guard;
let sessions: BlockSessions | StepSessions;

export async function setup(data: LoadedBlocks, { data: handles }: { data: LifeHandles | StepsLife }): Promise<void> {
  model = data;
  guard = new Guard(handles.guard);
  await guard.holdAsync(async () => {
    const blocks = new (await import('./sessions.js')).BlockSessions(handles, model);
    const steps =
      'steps' in handles
        ? new (await import('../steps/sessions.js')).StepSessions(blocks, model, handles.steps)
        : undefined;
    sessions = steps ?? blocks;
    const { releaseThread } = await import('../engine/pages.js');
    guard.onClose(() => (steps?.[Symbol.dispose](), blocks[Symbol.dispose](), releaseThread()));
  });
}

export function sample(): ProcessorSample {
  const { config, weights, start, end } = model;
  const tokens = Math.min(SAMPLE_TOKENS, config.contextTokens);
  const hidden = Float32Array.from({ length: tokens * config.hiddenSize }, (_, i) =>
    config.givesLogits ? 0 : Math.sin(i),
  );
  const input: BlocksInput = { hidden, position: 0, start, end };
  return {
    input,
    cost: tokens,
    reservedBytes: (end - start) * (tokens * kvBytes(config, weights) + config.stateBytes),
  };
}

export default (inputs: BlocksInput[], { tasks }: PredictContext): unknown[] =>
  guard.hold(() => sessions.predict(inputs, tasks as PredictTask<never>[]));

export const release = (session: ProcessorSession): void => guard.hold(() => sessions.release(session));
