import { type ErrorCode, invalid, SepalError, show } from '../../errors.js';
import { packAnswer, type PackedAnswer } from '../../threads/broadcast.js';
import { whenHeapAbove } from '../../threads/heap.js';
import { loadModule } from '../../threads/module.js';
import { userCall } from '../../threads/serve.js';
import { flushOutput } from '../../threads/stdio.js';
import { checkAmount } from '../options.js';
import type { ProcessorStart } from '../protocol.js';
import type { ProcessorModule, ProcessorSample } from '../types.js';
import { type Call, CallView } from './call.js';
import { startMeter } from './meter.js';
import type { ProcessorTask, SessionRecord } from './task.js';

/** The user's module as a processor calls it, on its own thread or in a child process. */
export interface LoadedModule {
  readonly keepsState: boolean;
  /** One output for each task. It is a promise only if `predict` gave one. */
  predict(call: Call): unknown[] | Promise<unknown[]>;
  release(session: SessionRecord, reason: ErrorCode): unknown;
  discard(task: ProcessorTask): unknown;
  sample(): Promise<Required<ProcessorSample> | undefined>;
  broadcast(value: unknown): Promise<PackedAnswer>;
  teardown(): unknown;
  /** Calls back once, when it holds more than `recycleAboveBytes`. */
  whenTooLarge(callback: () => void): void;
}

export type ModuleStart = Pick<ProcessorStart, 'index' | 'module' | 'data' | 'lifeData' | 'limits'>;

function checkOutputs(outputs: unknown, { tasks }: Call): unknown[] {
  if (!Array.isArray(outputs)) throw new SepalError('BAD_OUTPUT', `predict returned ${show(outputs)}, not a list`);
  // A copy, made here because reading the list can throw too.
  if (outputs.length === tasks.length) return tasks.map((_, i) => outputs[i] as unknown);
  const message = `predict returned a list of the wrong length: ${outputs.length} outputs for ${tasks.length} inputs`;
  throw new SepalError('BAD_OUTPUT', message);
}

const isThenable = (value: unknown): value is PromiseLike<unknown> =>
  typeof (value as PromiseLike<unknown> | undefined)?.then === 'function';

/** Imports the module on this thread, and runs its `setup`. */
export async function loadHere({ index, module: url, data, lifeData, limits }: ModuleStart): Promise<LoadedModule> {
  const module = await loadModule<ProcessorModule>(url);
  for (const name of ['release', 'discard'] as const) {
    if (module[name] !== undefined && typeof module[name] !== 'function') {
      throw invalid(`Its export ${name}`, 'a function', module[name]);
    }
  }
  await module.setup?.(data, { index, data: lifeData });
  let calls = 0;

  function predict(call: Call): unknown[] | Promise<unknown[]> {
    calls++;
    const inputs = call.tasks.map(({ request }) => request.input);
    const result = module.default(inputs, new CallView(call, index));
    if (!isThenable(result)) return checkOutputs(result, call);
    return Promise.resolve(result).then((outputs) => checkOutputs(outputs, call));
  }

  async function predictMetered(call: Call): Promise<unknown[]> {
    const stop = startMeter();
    try {
      return await predict(call);
    } finally {
      call.usage = stop();
    }
  }

  return {
    keepsState: module.release !== undefined,
    predict: (call) => userCall(() => (call.isProfiled ? predictMetered(call) : predict(call))),
    release: (session, reason) => userCall(() => module.release!(session.view, reason)),
    discard: (task) => userCall(() => module.discard?.(task.view)),
    async sample() {
      if (module.sample === undefined) return undefined;
      const sample = typeof module.sample === 'function' ? await module.sample() : module.sample;
      if (!Object.hasOwn(Object(sample) as object, 'input')) throw invalid('sample', 'an object with an input', sample);
      const { input, cost = 1, reservedBytes = 0 } = sample;
      checkAmount('sample.cost', cost);
      return { input, cost, reservedBytes };
    },
    broadcast: async (value) => packAnswer(await module.onBroadcast?.(value)),
    async teardown() {
      await module.teardown?.();
      await flushOutput();
    },
    whenTooLarge: (callback) => whenHeapAbove(limits.recycleAboveBytes, () => calls, callback),
  };
}
