// The thread of a processor's child process that runs the module, with the same task objects as a processor's thread.
import { parentPort, workerData } from 'node:worker_threads';
import { expose } from 'comlink';
import { noop } from '../../async.js';
import { isSepalError } from '../../errors.js';
import { type PackedError, packError } from '../../threads/clone.js';
import { type Answer, anyMethods } from '../../threads/control.js';
import type { Bound } from '../../threads/credit.js';
import { notCloneable, sendable } from '../../threads/sendable.js';
import { answer } from '../../threads/serve.js';
import { classify } from '../failure.js';
import type { TaskTable } from '../memory/table.js';
import { Call } from '../processor/call.js';
import { type LoadedModule, loadHere } from '../processor/module.js';
import { ProcessorTask, SessionRecord, type TaskSource } from '../processor/task.js';
import { forParent } from './errors.js';
import {
  type CallEntry,
  type ChildControl,
  ControlEndpoint,
  deserialize,
  type FromChild,
  isKept,
  serialize,
  type ToWorker,
} from './protocol.js';

const send = (message: FromChild): void => parentPort!.postMessage(message);
const source: TaskSource = {
  table: workerData as TaskTable,
  tasks: [],
  sessions: new Map(),
  send: (message) => message.kind === 'part' && send({ ...message, part: serialize(message.part) }),
  flush: noop,
};
let module: LoadedModule;
let window: Bound;

function taskOf({
  request,
  session: { number, id, reservedBytes },
  input,
  cost,
  sliceCost,
  slice,
}: CallEntry): ProcessorTask {
  if (input) {
    const session = source.sessions.get(number) ?? new SessionRecord(source, number, id);
    if (module.keepsState) source.sessions.set(number, session);
    source.tasks[request.slot] = new ProcessorTask(session, { ...request, input: deserialize(input) }, 0, window);
  }
  const task = Object.assign(source.tasks[request.slot]!, {
    cost,
    sliceCost,
    slice,
    remainingCost: undefined,
    doneCost: undefined,
  });
  task.session.view.reservedBytes = reservedBytes;
  return task;
}

function outputOf(task: ProcessorTask, output: unknown): Uint8Array | undefined {
  if (task.error || task.remainingCost !== undefined) return undefined;
  try {
    return serialize(sendable('An output', output, 'BAD_OUTPUT').value);
  } catch (error) {
    task.error = packError(isSepalError(error) ? error : notCloneable('An output', error, 'BAD_OUTPUT'));
    return undefined;
  }
}

const control: ChildControl = {
  async load(start, streamWindow) {
    window = streamWindow;
    module = await loadHere(start);
    module.whenTooLarge(() => send({ kind: 'tooLarge' }));
    return module.keepsState;
  },
  async predict(entries) {
    const call = new Call(0, entries.map(taskOf), 0, noop);
    let outputs: unknown[] = [];
    let thrown: PackedError | undefined;
    try {
      outputs = await module.predict(call);
    } catch (error) {
      thrown = forParent(packError(classify(error)));
    }
    const tasks = call.tasks.map((task, i) => {
      const output = thrown ? undefined : outputOf(task, outputs[i]);
      task.call = undefined;
      if (!isKept(task, thrown !== undefined)) source.tasks[task.request.slot] = undefined;
      const { remainingCost, doneCost, error } = task;
      return { output, remainingCost, doneCost, error: error && forParent(error) };
    });
    return { tasks, thrown, usage: call.usage };
  },
  async release(number, reason) {
    const session = source.sessions.get(number);
    source.sessions.delete(number);
    // None of its inputs may have reached this process.
    if (session) await module.release(session, reason);
  },
  async discard(slot) {
    const task = source.tasks[slot]!;
    source.tasks[slot] = undefined;
    task.interrupt();
    await module.discard(task);
  },
  sample: () => module.sample(),
  broadcast: (value) => module.broadcast(value),
  teardown: async () => void (await module.teardown()),
};

const endpoint = new ControlEndpoint(send);
const methods = control as unknown as Record<string, (...args: unknown[]) => unknown>;
const methodOf =
  (name: string) =>
  async (...args: unknown[]): Promise<Answer> => {
    const result = await answer(() => methods[name]!(...args));
    return 'error' in result ? { error: forParent(result.error) } : result;
  };
expose({ control: anyMethods(methodOf) }, endpoint);
parentPort!.on('message', (message: ToWorker) => {
  if (message.kind === 'control') return endpoint.receive(message.bytes);
  const task = source.tasks[message.slot];
  if (task?.isCancelled) task.interrupt();
  else task?.checkRoom();
});
