import { type ErrorCode, isSepalError, messageOf, SepalError, show } from '../../errors.js';
import { packError } from '../../threads/clone.js';
import { notCloneable, sendable } from '../../threads/sendable.js';
import { CallContext, type Outlet, RunningTask } from './task.js';
import { classify } from '../failure.js';
import { startMeter } from './meter.js';
import { Answer, type CallEntry, type CallResult } from '../protocol.js';
import type { ProcessorModule, ProcessorSession } from '../types.js';

export interface RunnerOutlet extends Outlet {
  /** Throws if a value cannot be cloned. */
  returned(slot: number, result: CallResult): void;
  released(session: number): void;
  warn(warning: SepalError): void;
}

interface HeldSession {
  readonly session: { -readonly [Key in keyof ProcessorSession]: ProcessorSession[Key] };
  calls: number;
  /** Why it ended, once it has. */
  reason: ErrorCode | undefined;
}

function checkOutputs(outputs: unknown, inputs: number): asserts outputs is unknown[] {
  if (!Array.isArray(outputs)) throw new SepalError('BAD_OUTPUT', `predict returned ${show(outputs)}, not a list`);
  if (outputs.length === inputs) return;
  const message = `predict returned a list of the wrong length: ${outputs.length} outputs for ${inputs} inputs`;
  throw new SepalError('BAD_OUTPUT', message);
}

/**
 * Runs a processor's module, and keeps what it may have state for: sessions, and suspended tasks.
 * The module's functions are called in the order of the events, but in microtasks, because `emit` may read events
 * in the middle of `predict`.
 */
export class Runner {
  readonly #module: ProcessorModule;
  readonly #index: number;
  readonly #outlet: RunnerOutlet;
  readonly #tasks = new Map<number, RunningTask>();
  readonly #sessions = new Map<number, HeldSession>();
  /** Calls and releases in flight, and who waits for there to be none. */
  #busy = 0;
  readonly #onIdle: (() => void)[] = [];

  constructor(module: ProcessorModule, index: number, outlet: RunnerOutlet) {
    this.#module = module;
    this.#index = index;
    this.#outlet = outlet;
  }

  read(task: number, parts: number, bytes: number): void {
    this.#tasks.get(task)?.read(parts, bytes);
  }

  async call(slot: number, profiled: boolean, entries: CallEntry[]): Promise<void> {
    const context = new CallContext(this.#index);
    const tasks = entries.map((entry, i) => this.#enter(entry, context, this.#outlet.flags.flagOf(slot, i)));
    context.tasks.push(...tasks); // A copy, so that a module that sorts its list does no harm.
    this.#busy++;
    await Promise.resolve();

    const stopMeter = profiled ? startMeter() : undefined;
    let outputs: unknown[] = [];
    try {
      const inputs = tasks.map((task) => task.input);
      const returned = await this.#module.default(inputs, context);
      checkOutputs(returned, tasks.length);
      outputs = tasks.map((_, i) => returned[i]); // Here, because reading the list can throw too.
    } catch (thrown) {
      const failure = packError(classify(thrown));
      for (const task of tasks) {
        if (task.answer === Answer.ERROR) continue;
        task.answer = Answer.ERROR;
        task.value = failure;
        if (task.wasSuspended) this.#tellDiscarded(task);
      }
    }
    const answers = tasks.map((task) => task.answer);
    const values = tasks.map((task, i) => (task.answer === Answer.OUTPUT ? outputs[i] : task.value));
    for (const task of tasks) task.leave();
    this.#return(slot, [answers, values, stopMeter?.()]);

    for (const [i, task] of tasks.entries()) {
      const held = this.#sessions.get(task.session.number);
      if (answers[i] !== Answer.MORE) this.#tasks.delete(task.number);
      // The scheduler will say the same, but by then the session may have been released.
      else if (task.cancelled) this.cancel(task.number);
      if (held && --held.calls === 0 && held.reason) void this.#release(held, held.reason);
    }
    this.#done();
  }

  /** A running task is told. A suspended one is discarded. */
  cancel(number: number): void {
    const task = this.#tasks.get(number);
    if (!task) return;
    if (task.isRunning) return task.interrupt();
    this.#tasks.delete(number);
    queueMicrotask(() => {
      task.interrupt();
      this.#tellDiscarded(task);
    });
  }

  /** The first reason wins. */
  end(session: number, reason: ErrorCode): void {
    const held = this.#sessions.get(session);
    if (!held || held.reason) return;
    held.reason = reason;
    if (held.calls === 0) void this.#release(held, reason);
  }

  /** Cancels every task and ends every session. No call may follow. */
  endAll(reason: ErrorCode): void {
    for (const task of this.#tasks.keys()) this.cancel(task);
    for (const session of this.#sessions.keys()) this.end(session, reason);
  }

  idle(): Promise<void> {
    return this.#busy === 0 ? Promise.resolve() : new Promise((resolve) => this.#onIdle.push(resolve));
  }

  #enter([number, cost, sliceCost, reservedBytes, first]: CallEntry, context: CallContext, flag: number): RunningTask {
    if (first) this.#tasks.set(number, new RunningTask(number, this.#session(first[0], first[1]), first, this.#outlet));
    const task = this.#tasks.get(number)!;
    (task.session as HeldSession['session']).reservedBytes = reservedBytes;
    const held = this.#sessions.get(task.session.number);
    if (held) held.calls++;
    task.enter(context, flag, cost, sliceCost);
    return task;
  }

  #session(number: number, id: string): ProcessorSession {
    const held = this.#sessions.get(number);
    if (held) return held.session;
    const session = { id, number, reservedBytes: 0 };
    if (this.#module.release) this.#sessions.set(number, { session, calls: 0, reason: undefined });
    return session;
  }

  #return(slot: number, [answers, values, usage]: CallResult): void {
    const replaceOutputs = (replace: (output: unknown) => unknown): void => {
      for (let i = 0; i < values.length; i++) {
        try {
          if (answers[i] === Answer.OUTPUT) values[i] = replace(values[i]);
        } catch (error) {
          answers[i] = Answer.ERROR;
          values[i] = packError(isSepalError(error) ? error : notCloneable('An output', error, 'BAD_OUTPUT'));
        }
      }
    };
    replaceOutputs((output) => sendable('An output', output, 'BAD_OUTPUT').value);
    try {
      this.#outlet.returned(slot, [answers, values, usage]);
    } catch {
      // Only the port refuses some buffers, and it does not say whose.
      replaceOutputs((output) => structuredClone(output));
      this.#outlet.returned(slot, [answers, values, usage]);
    }
  }

  async #release({ session }: HeldSession, reason: ErrorCode): Promise<void> {
    this.#sessions.delete(session.number);
    this.#busy++;
    await Promise.resolve();
    try {
      await this.#module.release!(session, reason);
    } catch (cause) {
      this.#warn('release', session, cause);
    }
    this.#outlet.released(session.number);
    this.#done();
  }

  #tellDiscarded(task: RunningTask): void {
    const tell = async (): Promise<void> => this.#module.discard?.(task);
    tell().catch((cause: unknown) => this.#warn('discard', task.session, cause));
  }

  #warn(name: string, session: ProcessorSession, cause: unknown): void {
    const message = `${name} failed on processor ${this.#index} for session ${show(session.id)}: ${messageOf(cause)}`;
    this.#outlet.warn(new SepalError('HOOK_FAILED', message, { cause }));
  }

  #done(): void {
    if (--this.#busy === 0) while (this.#onIdle.length > 0) this.#onIdle.pop()!();
  }
}
