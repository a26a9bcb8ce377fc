import { type ChildProcess, fork } from 'node:child_process';
import type { MessagePort } from 'node:worker_threads';
import { noop } from '../../async.js';
import { SepalError } from '../../errors.js';
import { Fifo } from '../../fifo.js';
import { ownFile } from '../../own-file.js';
import { packError, unpackError, unpackThrown } from '../../threads/clone.js';
import { ControlPort } from '../../threads/control.js';
import { die } from '../../threads/fatal.js';
import { notCloneable } from '../../threads/sendable.js';
import {
  type CallEntry,
  type ChildControl,
  ControlEndpoint,
  deserialize,
  type FromChild,
  isKept,
  serialize,
  type ToChild,
} from '../child/protocol.js';
import { Child, type ProcessorStatus, Status } from '../memory/status.js';
import { slotCount } from '../memory/table.js';
import type { ProcessorStart } from '../protocol.js';
import type { Call } from './call.js';
import type { LoadedModule } from './module.js';
import type { ProcessorTask } from './task.js';

/** Flags that would make the child run the parent's program, or take its debugger's port. */
const OWN_FLAG = /^(-e|-p|-pe|--eval|--print|--input-type|--inspect|--test|--watch)/;

function childFlags(flags: readonly string[]): string[] {
  let isOwn = false;
  // A word that is not a flag is the value of the flag before it.
  return flags.filter((word) => !(isOwn = word.startsWith('-') ? OWN_FLAG.test(word) : isOwn));
}

/** The thread and its child end together, whichever goes first. */
function startChild({ cells }: ProcessorStatus): ChildProcess {
  const entry = ownFile('compute/child/main.js');
  if (Atomics.compareExchange(cells, Status.CHILD, Child.NONE, Child.RUNNING) !== Child.NONE) {
    throw new SepalError('START_FAILED', 'it was stopped');
  }
  const child = fork(entry, { execArgv: childFlags(process.execArgv), serialization: 'advanced' });
  void Promise.resolve(Atomics.waitAsync(cells, Status.CHILD, Child.RUNNING).value).then(() => child.kill('SIGKILL'));
  let cause: unknown;
  child.on('error', (error) => (cause ??= error));
  child.on('message', (message: FromChild) => message.kind === 'died' && (cause ??= unpackThrown(message.thrown)));
  // Not `exit`, which may come before its last messages.
  child.on('close', (code, signal) => {
    const wasWanted = Atomics.exchange(cells, Status.CHILD, Child.NONE) === Child.RUNNING;
    Atomics.notify(cells, Status.CHILD);
    if (wasWanted) die(cause ?? new Error(`its process ${signal ? `got ${signal}` : `exited with code ${code}`}`));
  });
  return child;
}

/** A task that the child has. */
interface SentTask {
  readonly task: ProcessorTask;
  readonly slot: number;
  /** The sizes of its parts that the child takes for unread. */
  readonly unread: Fifo<number>;
}

/** Runs the module in a child process. This thread keeps the loop, and passes on each batch and each cancellation. */
export async function loadInChild(start: ProcessorStart): Promise<LoadedModule> {
  const { index, module, data, lifeData, limits, window } = start;
  const child = startChild(start.status);
  const send = (message: ToChild): void => void child.send(message, noop); // A failure is followed by `close`.
  const endpoint = new ControlEndpoint(send);
  const control = new ControlPort<ChildControl>(endpoint as unknown as MessagePort).calls;
  /** By the child's slot, and by task. */
  const bySlot: (SentTask | undefined)[] = [];
  const sent = new Map<ProcessorTask, SentTask>();
  const freeSlots: number[] = [];
  let onTooLarge = noop;

  child.on('message', (message: FromChild) => {
    if (message.kind === 'control') endpoint.receive(message.bytes);
    else if (message.kind === 'tooLarge') onTooLarge();
    else if (message.kind === 'part') {
      const { task, unread } = bySlot[message.slot]!;
      unread.push(message.bytes);
      void task.emit(deserialize(message.part)); // The child has waited for room.
    }
  });

  function passChange({ task, slot, unread }: SentTask): void {
    if (task.isCancelled) return send({ kind: 'cancel', slot });
    const parts = unread.size - Atomics.load(task.table.unreadParts, task.request.slot);
    let bytes = 0;
    for (let i = 0; i < parts; i++) bytes += unread.shift()!;
    send({ kind: 'room', slot, parts, bytes });
  }

  function entryOf(task: ProcessorTask): CallEntry[] {
    const { cost, sliceCost, slice, session } = task;
    const { input: given, ...request } = task.request;
    let input: Uint8Array | undefined;
    if (slice === 0) {
      try {
        input = serialize(given);
      } catch (error) {
        task.error = packError(notCloneable('An input', error));
        return [];
      }
      const added = { task, slot: freeSlots.pop() ?? bySlot.length, unread: new Fifo<number>() };
      sent.set(task, (bySlot[added.slot] = added));
      task.onChange = (): void => passChange(added);
    }
    const own = { slot: sent.get(task)!.slot, serial: 0 };
    return [{ request: { ...request, ...own }, session: session.view, input, cost, sliceCost, slice }];
  }

  /** Returns the slot that it had. */
  function forget(task: ProcessorTask): number {
    const { slot } = sent.get(task)!;
    sent.delete(task);
    bySlot[slot] = task.onChange = undefined;
    freeSlots.push(slot);
    return slot;
  }

  async function predict(call: Call): Promise<unknown[]> {
    const entries = call.tasks.flatMap(entryOf);
    const tasks = call.tasks.filter((task) => sent.has(task));
    if (tasks.length === 0) return [];
    const slots = entries.filter(({ input }) => input).map(({ request }) => request.slot);
    if (slots.length > 0) send({ kind: 'clear', slots });
    const result = await control.predict(entries);
    const outputs = new Map<ProcessorTask, unknown>();
    call.usage = result.usage;
    for (const [i, task] of tasks.entries()) {
      const { output, ...answer } = result.tasks[i]!;
      Object.assign(task, answer);
      if (output) outputs.set(task, deserialize(output));
      if (!isKept(task, result.thrown !== undefined)) forget(task);
    }
    if (result.thrown) throw unpackError(result.thrown);
    return call.tasks.map((task) => outputs.get(task));
  }

  send({ kind: 'start', slots: slotCount(limits), maxHeapMb: limits.maxHeapMb });
  return {
    keepsState: await control.load({ index, module, data, lifeData, limits }, window),
    predict,
    release: ({ number }, reason) => control.release(number, reason),
    discard: (task) => control.discard(forget(task)),
    sample: () => control.sample(),
    broadcast: (value) => control.broadcast(value),
    teardown: () => control.teardown(),
    whenTooLarge: (callback) => void (onTooLarge = callback),
  };
}
