// The processor behind the harness's own handler. It keeps state, so a release that never comes shows as a leak.
import type { PredictContext, PredictTask, ProcessorSession } from '../../../compute/types.js';

interface Input {
  payload?: Uint8Array;
  /** Emits the payload in this many parts. */
  parts?: number;
  slices?: number;
  fail?: boolean;
}

const states = new Map<number, number[]>();

async function answer(input: Input | null | undefined, task: PredictTask): Promise<unknown> {
  if (!states.has(task.session.number)) states.set(task.session.number, Array<number>(32).fill(0));
  const { payload, parts = 0, slices = 1, fail } = input ?? {};
  if (!payload) return input; // From a handler of the user's.
  if (fail) return task.fail(new Error('This task was told to fail'));
  if (task.slice + 1 < slices) return task.suspend(slices - task.slice - 1);
  const size = Math.ceil(payload.length / parts);
  for (let part = 0; part < parts; part++) await task.emit(payload.slice(part * size, (part + 1) * size));
  return payload;
}

export default (inputs: Input[], { tasks }: PredictContext): Promise<unknown[]> =>
  Promise.all(tasks.map((task, i) => answer(inputs[i], task)));

export function release({ number }: ProcessorSession): void {
  states.delete(number);
}
