import { type ErrorCode, messageOf, SepalError, show } from '../../errors.js';
import { yieldIfDue } from '../../threads/yield.js';
import { packError } from '../../threads/clone.js';
import type { Bound } from '../../threads/credit.js';
import { classify } from '../failure.js';
import { sharedNow } from '../memory/clock.js';
import { type Measures, recordWork } from '../memory/measures.js';
import { hasStatus, type ProcessorStatus, Status } from '../memory/status.js';
import { CANCELLED, changeState, Phase, PROFILED, serialOf, setPhase, STREAMED, TIMED_OUT } from '../memory/table.js';
import type { HandlerToProcessor, RunMessage } from '../protocol.js';
import { TaskQueue } from '../rules/queue.js';
import type { ProcessorLimits } from '../types.js';
import { Call } from './call.js';
import type { LoadedModule } from './module.js';
import { type Completed, sendOutputs } from './outputs.js';
import { ProcessorTask, SessionRecord, type TaskSource } from './task.js';

export interface LoopSettings {
  readonly index: number;
  readonly limits: ProcessorLimits;
  readonly window: Bound;
  readonly measures: Measures;
  readonly status: ProcessorStatus;
}

/** What the loop needs of its thread. */
export interface LoopHost {
  /** Passes every message that has arrived to `receive`. */
  poll(): void;
  /** A call will be past its time limit then. */
  readonly onDeadline: (atMs: number) => void;
  /** It has let go of one of the source's sessions. */
  onForget(source: TaskSource): void;
  warn(warning: SepalError): void;
}

/** A processor's loop: take what has arrived, choose a batch, run it, reply. */
export class ProcessorLoop {
  readonly #module: LoadedModule;
  readonly #settings: LoopSettings;
  readonly #host: LoopHost;
  readonly #queue: TaskQueue<ProcessorTask>;
  #arrivals = 0;
  #calls = 0;
  #runningCalls = 0;
  #isScheduled = false;
  #timer: NodeJS.Timeout | undefined;
  /** From when its busy time is not yet counted in the throughput, and earlier time that has shown no progress yet. */
  #busySinceMs = 0;
  #carriedMs = 0;

  constructor(module: LoadedModule, settings: LoopSettings, host: LoopHost) {
    this.#module = module;
    this.#settings = settings;
    this.#host = host;
    this.#queue = new TaskQueue(settings.limits, module.keepsState);
  }

  receive(source: TaskSource, message: Exclude<HandlerToProcessor, { kind: 'adopt' }>): void {
    if (this.#isStopped()) return;
    if (message.kind === 'run') this.#add(source, message);
    else if (message.kind === 'release') this.#endByNumber(source, message.session, message.reason);
    else if (source.tasks[message.slot]) this.#check(source.tasks[message.slot]!);
    this.#schedule();
  }

  /** Gives `source` the state of a session that has left one of the `others`, and has no task here. */
  adopt(source: TaskSource, number: number, others: Iterable<TaskSource>): void {
    if (this.#isStopped()) return;
    const session = [...others].find(({ sessions }) => sessions.has(number))?.sessions.get(number);
    const found = session !== undefined && !session.endReason;
    if (found) {
      session.source.sessions.delete(number);
      session.source = source;
      source.sessions.set(number, session);
    }
    source.send({ kind: 'adopted', session: number, found });
    source.flush(); // The batch that runs next may never yield.
  }

  /** Cancels a source's tasks, and ends its sessions. It sends nothing after this. */
  endAll(source: TaskSource, reason: ErrorCode): void {
    if (this.#isStopped()) return;
    for (const task of source.tasks) if (task) this.#cancel(task);
    for (const session of source.sessions.values()) this.#end(session, reason);
    this.#schedule();
  }

  #isStopped(): boolean {
    return hasStatus(this.#settings.status, Status.STOPPED);
  }

  #schedule(): void {
    if (this.#isScheduled) return;
    this.#isScheduled = true;
    // The event loop gets a turn every few milliseconds, for timers and control calls.
    void (yieldIfDue() ?? Promise.resolve()).then(this.#turn);
  }

  readonly #turn = (): void => {
    const isFree = this.#runningCalls < this.#settings.limits.concurrency;
    if (isFree) this.#host.poll();
    this.#isScheduled = false;
    if (!isFree || this.#queue.size === 0 || this.#isStopped()) return;
    const nowMs = sharedNow();
    const batch = this.#queue.next(nowMs);
    if (this.#timer) this.#timer = void clearTimeout(this.#timer);
    if (typeof batch !== 'number') {
      this.#run(batch, nowMs);
      this.#schedule();
    } else if (batch < Infinity) this.#timer = setTimeout(() => this.#schedule(), Math.ceil(batch - nowMs)).unref();
  };

  #add(source: TaskSource, { slot, sessionId, input, id }: RunMessage): void {
    const { table, sessions } = source;
    const number = table.session[slot]!;
    let session = sessions.get(number);
    if (!session) sessions.set(number, (session = new SessionRecord(source, number, sessionId)));
    session.view.reservedBytes = table.sessionBytes[slot]!;
    const streamed = (table.wants[slot]! & STREAMED) > 0;
    const profiled = (table.wants[slot]! & PROFILED) > 0;
    // The serial changes only once this processor has stopped, and then the task never begins.
    const request = { slot, sessionId, input, id, serial: serialOf(table.state[slot]!), streamed, profiled };
    const task = new ProcessorTask(session, request, this.#arrivals++, this.#settings.window);
    source.tasks[request.slot] = task;
    this.#queue.add(task, task.submittedAtMs);
  }

  #check(task: ProcessorTask): void {
    if (Atomics.load(task.table.state, task.request.slot) & CANCELLED) return this.#cancel(task);
    task.checkRoom();
    task.onChange?.();
  }

  /** A running task is told, and keeps its place until its call returns. */
  #cancel(task: ProcessorTask): void {
    if (!task.call) {
      this.#queue.remove(task);
      return this.#drop(task);
    }
    task.interrupt();
    task.onChange?.();
  }

  /** For a task that is in no call and no queue, and is not wanted. */
  #drop(task: ProcessorTask): void {
    task.session.source.send({ kind: 'dropped', slot: task.request.slot });
    task.interrupt();
    if (task.wasSuspended) this.#discard(task);
    this.#forget(task);
  }

  #run(batch: readonly ProcessorTask[], nowMs: number): void {
    const { index, measures, status } = this.#settings;
    const tasks = batch.filter((task) => task.begin() && ++task.session.runningTasks);
    if (tasks.length < batch.length) for (const task of batch) if (!tasks.includes(task)) this.#drop(task);
    if (tasks.length === 0) return;
    for (const { session, slice } of tasks) {
      if (slice === 0) measures.startedTasks[index]!++;
      if (session.hasState || !this.#module.keepsState) continue;
      session.hasState = true;
      status.cells[Status.SESSIONS_WITH_STATE]!++;
    }
    measures.batches[index]!++;
    if (this.#runningCalls === 0) this.#busySinceMs = nowMs;
    status.cells[Status.RUNNING_CALLS] = ++this.#runningCalls;

    const call = new Call(++this.#calls, tasks, nowMs, this.#host.onDeadline);
    let result: unknown[] | Promise<unknown[]>;
    try {
      result = this.#module.predict(call);
    } catch (thrown) {
      return this.#fail(call, thrown);
    }
    if (Array.isArray(result)) return this.#finish(call, result);
    result.then(
      (outputs) => this.#finish(call, outputs),
      (thrown: unknown) => this.#fail(call, thrown),
    );
  }

  #fail(call: Call, thrown: unknown): void {
    if (this.#isStopped()) return;
    const error = packError(classify(thrown));
    for (const task of call.tasks) {
      if (task.error) continue;
      task.error = error;
      if (task.wasSuspended || task.remainingCost !== undefined) this.#discard(task);
    }
    this.#finish(call, []);
  }

  #finish(call: Call, outputs: unknown[]): void {
    if (this.#isStopped()) return;
    const nowMs = sharedNow();
    const replies = new Map<TaskSource, Completed>();
    const ended: ProcessorTask[] = [];
    let doneCost: number | undefined;
    for (let i = 0; i < call.tasks.length; i++) {
      const task = call.tasks[i]!;
      const { session, request, cost } = task;
      const goesOn = !task.error && task.remainingCost !== undefined;
      const isWanted = this.#leave(task, call, goesOn, nowMs);
      // Work that failed or was cut short says nothing about speed.
      if (isWanted && !task.error)
        doneCost = (doneCost ?? 0) + (task.doneCost ?? Math.max(0, cost - (task.remainingCost ?? 0)));
      if (isWanted && goesOn) {
        this.#queue.add(task, nowMs);
        continue;
      }
      ended.push(task);
      const { source } = session;
      let reply = replies.get(source);
      if (!reply) replies.set(source, (reply = { kind: 'completed', slots: [], outputs: [] }));
      if (!isWanted) source.send({ kind: 'dropped', slot: request.slot });
      else if (task.error) source.send({ kind: 'failed', slot: request.slot, error: task.error });
      else {
        reply.slots.push(request.slot);
        reply.outputs.push(outputs[i]);
      }
    }
    if (doneCost !== undefined) this.#countWork(doneCost, nowMs);
    this.#settings.status.cells[Status.RUNNING_CALLS] = --this.#runningCalls;
    // Before any more of the module's code, which may change an output's buffer or never yield.
    for (const [source, reply] of replies) sendOutputs(source, reply);
    this.#queue.awaitSessions(call.tasks, nowMs - call.startMs, nowMs);
    for (const task of ended) {
      if (task.error || task.remainingCost === undefined) continue;
      task.interrupt();
      this.#discard(task);
    }
    for (const task of ended) this.#forget(task);
    this.#schedule();
  }

  /** Books a task's time, and moves its slot on. Returns whether it is still wanted. */
  #leave(task: ProcessorTask, call: Call, goesOn: boolean, nowMs: number): boolean {
    const { table, request } = task;
    const { slot, serial } = request;
    const wasCancelled = task.isCancelled;
    task.call = undefined;
    task.session.runningTasks--;
    task.chargedMs += nowMs - call.startMs - call.pausedMs(nowMs);
    table.sinceMs[slot] = goesOn ? Infinity : nowMs;
    table.runningMs[slot]! += nowMs - call.startMs;
    if (call.usage) {
      const { cpuMs, peakBytes } = call.usage;
      if (cpuMs !== undefined) table.cpuMs[slot] = (table.cpuMs[slot] || 0) + cpuMs;
      table.peakBytes[slot] = Math.max(table.peakBytes[slot] || 0, peakBytes);
    }
    if (goesOn) {
      task.wasSuspended = true;
      table.cost[slot] = task.cost = task.remainingCost!;
      // Between slices, a task can be stopped without harm to its processor.
      const running = serial | Phase.RUNNING;
      if (task.chargedMs >= table.limitMs[slot]!) changeState(table, slot, running, running | CANCELLED | TIMED_OUT);
    }
    const state = setPhase(table, slot, serial, goesOn ? Phase.SUSPENDED : Phase.DONE);
    return !wasCancelled && serialOf(state) === serial && !(state & CANCELLED);
  }

  #countWork(cost: number, nowMs: number): void {
    this.#carriedMs += nowMs - this.#busySinceMs;
    this.#busySinceMs = nowMs;
    if (cost === 0) return;
    recordWork(this.#settings.measures, this.#settings.index, cost, this.#carriedMs);
    this.#carriedMs = 0;
  }

  #forget({ session, request }: ProcessorTask): void {
    session.source.tasks[request.slot] = undefined;
    this.#sweep(session);
  }

  #endByNumber(source: TaskSource, number: number, reason: ErrorCode): void {
    const session = source.sessions.get(number);
    if (session) this.#end(session, reason); // Otherwise it ended before it heard that `adopt` had found nothing.
  }

  #end(session: SessionRecord, reason: ErrorCode): void {
    session.endReason ??= reason;
    this.#queue.stopAwaiting(session.number);
    this.#sweep(session);
  }

  /** Lets go of a session that has no task here, unless it is open and has state. */
  #sweep(session: SessionRecord): void {
    if (session.waitingTasks + session.runningTasks > 0 || session.isReleasing) return;
    if (!session.hasState) {
      if (session.source.sessions.delete(session.number)) this.#host.onForget(session.source);
    } else if (session.endReason) void this.#release(session, session.endReason);
  }

  async #release(session: SessionRecord, reason: ErrorCode): Promise<void> {
    session.isReleasing = true;
    try {
      const released = this.#module.release(session, reason);
      if (released) await Promise.resolve(released);
    } catch (cause) {
      this.#warn('release', session, cause);
    }
    this.#settings.status.cells[Status.SESSIONS_WITH_STATE]!--;
    session.source.send({ kind: 'released', session: session.number });
    session.source.flush();
    session.source.sessions.delete(session.number);
    this.#host.onForget(session.source);
  }

  #discard(task: ProcessorTask): void {
    const discard = async (): Promise<unknown> => this.#module.discard(task);
    discard().catch((cause: unknown) => this.#warn('discard', task.session, cause));
  }

  #warn(name: string, { view }: SessionRecord, cause: unknown): void {
    const message = `${name} failed on processor ${this.#settings.index} for session ${show(view.id)}: ${messageOf(cause)}`;
    this.#host.warn(new SepalError('HOOK_FAILED', message, { cause }));
  }
}
