// The processor's module. It must not import ggml until it holds the guard.
import type { PredictContext, ProcessorSample, ProcessorSession } from '../../scheduler/types.js';
import { Guard } from '../native/guard.js';
import type { EngineHandles } from '../native/runner.js';
import { kvBytes } from '../sizes.js';
import type { BlocksInput } from './index.js';
import type { LoadedBlocks } from './layout.js';
import type { BlockSessions, BlocksTask } from './sessions.js';

/** Between a decode step and a slice of a prompt in its speed, and quick even on a large model. */
const SAMPLE_TOKENS = 8;

let model: LoadedBlocks;
let guard: Guard;
let sessions: BlockSessions;

export async function setup(data: LoadedBlocks, { data: handles }: { data: EngineHandles }): Promise<void> {
  model = data;
  guard = new Guard(handles.guard);
  const { BlockSessions } = await guard.holdAsync(() => import('./sessions.js'));
  sessions = new BlockSessions(handles, model);
}

export function sample(): ProcessorSample {
  const { config, weights, start, blocks } = model;
  const tokens = Math.min(SAMPLE_TOKENS, config.contextTokens);
  const hidden = Float32Array.from({ length: tokens * config.hiddenSize }, (_, i) => Math.sin(i));
  const input: BlocksInput = { hidden, position: 0, start, end: start + blocks.length };
  return { input, cost: tokens, reservedBytes: tokens * blocks.length * kvBytes(config, weights) };
}

export default (inputs: BlocksInput[], { tasks }: PredictContext): unknown[] =>
  guard.hold(() => sessions.predict(inputs, tasks as BlocksTask[]));

export const discard = (task: BlocksTask): void => sessions.discard(task);

export const release = (session: ProcessorSession): void => guard.hold(() => sessions.release(session));
