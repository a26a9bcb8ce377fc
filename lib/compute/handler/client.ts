import { onAbort } from '../../async.js';
import { show } from '../../errors.js';
import type { Bound } from '../../threads/credit.js';
import { Link } from '../../threads/link.js';
import { notCloneable, sendable } from '../../threads/sendable.js';
import { type PlainFailure, timedOut, toError, WAS_CANCELLED } from '../failure.js';
import { sharedNow } from '../memory/clock.js';
import { recordLatency } from '../memory/measures.js';
import { hashId } from '../memory/names.js';
import {
  CANCELLED,
  cancelSlot,
  COUNTS,
  giveRoom,
  hasBegun,
  Phase,
  phaseOf,
  PROFILED,
  STREAMED,
  type TaskTable,
  TIMED_OUT,
  Total,
} from '../memory/table.js';
import type { ClientStart, MainToHandler, ProcessorHold, ProcessorToHandler } from '../protocol.js';
import { Admission, DEFAULT_RETRY_MS } from '../rules/admission.js';
import type { Reservation } from '../rules/budget.js';
import type { ProcessorLimits, RunOptions, TaskOutcome, TaskProfile } from '../types.js';
import { TaskMoves } from './moves.js';
import { ProcessorLink } from './processor-link.js';
import { Reservations } from './reservations.js';
import { Routes } from './routes.js';
import { type AttachedSession, SessionTasks } from './session-tasks.js';
import { TaskSessions } from './sessions.js';
import { Slots } from './slots.js';
import { type OnPart, Task } from './task.js';

const UNREAD: PlainFailure = {
  code: 'QUEUE_FULL',
  message: 'Too many tasks are on their way to the processor or back (maxQueuedTasks, maxQueuedBytes)',
  retryAfterMs: DEFAULT_RETRY_MS,
};

const NEVER_RAN: Omit<TaskProfile, 'outcome'> = {
  queuedMs: 0,
  runningMs: 0,
  slices: 0,
  cpuMs: undefined,
  peakBytes: undefined,
};

/** A handler's tasks: it admits each, sends it straight to a processor, and alone decides its outcome. */
export class TaskClient {
  readonly limits: ProcessorLimits;
  readonly window: Bound;
  readonly reservations: Reservations;
  readonly sessions: TaskSessions;
  readonly moves: TaskMoves;
  readonly #start: ClientStart;
  readonly #table: TaskTable;
  readonly #slots: Slots;
  readonly #admission: Admission;
  readonly #main: Link<never, MainToHandler>;
  /** By slot. */
  readonly #tasks: (Task | undefined)[] = [];
  /** Tasks for which no processor is running, the oldest first. */
  readonly #unsent = new Set<Task>();
  readonly #routes: Routes;
  /** By life: processors that are down, and have not exited. */
  readonly #exiting = new Map<number, ProcessorLink>();
  /** Tasks that were cancelled before they began, and that their processor has not dropped yet. */
  #withdrawnTasks = 0;
  #withdrawnBytes = 0;

  /** Owns `start.main` from here on. The main thread closes it after the last processor has gone down. */
  constructor(start: ClientStart) {
    this.limits = start.limits;
    this.window = start.window;
    this.#start = start;
    this.#table = start.table;
    this.#slots = new Slots(start.table);
    this.#admission = new Admission(start.tables, start.measures, start.limits);
    this.#routes = new Routes(start.limits.count, start.tables);
    this.reservations = new Reservations(start, this.#routes.takesNewSessions);
    this.sessions = new TaskSessions(start.table, this.reservations);
    this.moves = new TaskMoves(this.sessions, this.#routes, this.reservations);
    this.#main = new Link(start.main, (message) => this.#fromMain(message));
    this.#main.drain();
  }

  attach(owner: AttachedSession): SessionTasks {
    return new SessionTasks(this, owner);
  }

  gauges(): Record<string, number> {
    const pendingTasks = this.#table.totals[Total.TASKS]! + this.#withdrawnTasks;
    return { pendingTasks, scheduledSessions: this.sessions.byNumber.size };
  }

  // The rest is for a session's tasks and streams.

  /** Throws if the task is refused. */
  submit(session: SessionTasks, given: unknown, options: RunOptions, onPart?: OnPart): Task {
    const { signal, id, onProfile } = options;
    const input = sendable('An input', given, 'INVALID_ARGUMENT', this.#start.maxInputBytes);
    if (signal?.aborted || session.endReason) {
      onProfile?.({ ...NEVER_RAN, outcome: 'cancelled' });
      throw toError(WAS_CANCELLED, signal?.reason ?? session.endReason);
    }
    // A new handler's table may have the id, and a processor that could not start may have started since.
    if (id !== undefined || this.#routes.failureFor(session)) this.#main.drain();
    if (session.tasks.size === 0) this.sessions.unpinIfEmpty(session);
    const task = new Task(session, options, input.bytes, this.limits.taskTimeoutMs, onPart);
    const nowMs = sharedNow();
    const refusal = this.#refusal(task, nowMs) ?? this.#takeSlot(task, nowMs);
    if (refusal) {
      this.#table.counts[COUNTS.rejected]!++;
      onProfile?.({ ...NEVER_RAN, outcome: 'rejected' });
      throw toError(refusal);
    }
    this.#keepInput(task, input.value, input.isShared);
    this.#table.counts[COUNTS.admitted]!++;
    this.#tasks[task.slot] = task;
    this.sessions.add(session);
    session.tasks.add(task);
    session.outstanding++;
    this.#table.turnaroundMs[task.slot] = nowMs - session.lastEndMs;
    task.unwatch = signal && onAbort(signal, () => this.cancel(task));
    this.#send(task);
    return task;
  }

  cancel(task: Task, failure = WAS_CANCELLED): void {
    if (task.hasOutcome) return;
    // The flag goes up first, so that a caller who has heard of the end knows that the processor can see it.
    const state = cancelSlot(this.#table, task.slot);
    task.processor?.link.send({ kind: 'changed', slot: task.slot });
    task.input = undefined;
    if (hasBegun(state)) task.session.hasState ||= task.processor!.keepsState;
    else {
      task.isWithdrawn = true;
      this.#countWithdrawn(task, 1);
      this.#slots.discount(task.slot, task);
    }
    if (state & TIMED_OUT) this.#settle(task, 'timedOut', timedOut(task.limitMs));
    else if (state & CANCELLED) this.#settle(task, 'cancelled', WAS_CANCELLED);
    else this.#settle(task, failure === WAS_CANCELLED ? 'cancelled' : 'failed', failure);
    if (!task.processor) this.#forget(task);
  }

  makeRoom(task: Task, parts: number, bytes: number): void {
    giveRoom(this.#table, task.slot, parts, bytes);
    task.processor?.link.send({ kind: 'changed', slot: task.slot });
  }

  reserve(session: SessionTasks, reservation: Reservation): void {
    this.#main.drain(); // A new handler's table may hold part of the budget.
    if (session.lost) return reservation.refuse(session.lost);
    this.sessions.add(session);
    this.reservations.request(reservation);
  }

  arrive(session: SessionTasks, hold: ProcessorHold): Promise<void> {
    this.#main.drain(); // Its processor may have started since this handler last looked.
    return new Promise((resolve) => this.moves.arrive(session, hold, resolve));
  }

  end(session: SessionTasks): void {
    this.moves.stopWaiting(session);
    this.#withdrawAll(session, WAS_CANCELLED);
    if (!session.hasState) return this.sessions.sweep(session);
    const { owner, endReason } = session;
    this.#routes.at(session.processor!)!.link.send({
      kind: 'release',
      session: owner.number,
      reason: endReason!.code,
    });
  }

  #refusal({ session, bytes }: Task, nowMs: number): PlainFailure | undefined {
    const { limits, maxInputBytes } = this.#start;
    const isBackedUp = !this.#slots.hasFree || this.#withdrawnBytes > limits.maxQueuedBytes + maxInputBytes;
    return (
      session.lost ??
      this.#routes.failureFor(session) ??
      this.#admission.refusal(bytes, nowMs) ??
      (isBackedUp ? UNREAD : undefined)
    );
  }

  #takeSlot(task: Task, nowMs: number): PlainFailure | undefined {
    const { id } = task.options;
    task.slot = this.#slots.take(task, nowMs);
    if (id === undefined || this.#slots.name(task.slot, hashId(id), this.#start.tables)) return undefined;
    this.#dropSlot(task);
    return { code: 'TASK_EXISTS', message: `Task ${show(id)} has not finished` };
  }

  /** Last, so that the buffers of a task that is refused are never detached. */
  #keepInput(task: Task, value: unknown, isShared = false): void {
    const { transfer } = task.options;
    try {
      if (!transfer?.length) task.input = isShared ? structuredClone(value) : value;
      else
        [task.input, task.transfer] = structuredClone([value, [...transfer]] as const, { transfer: [...transfer] }) as [
          unknown,
          ArrayBuffer[],
        ];
    } catch (error) {
      this.#dropSlot(task);
      throw notCloneable('An input', error);
    }
  }

  #dropSlot(task: Task): void {
    this.#slots.discount(task.slot, task);
    this.#slots.clear(task.slot);
    this.#slots.free(task.slot);
  }

  #send(task: Task): void {
    const { session, slot, options } = task;
    const processor = this.#routes.choose(session);
    if (!processor) return void this.#unsent.add(task);
    if (this.#unsent.size > 0) this.#unsent.delete(task);
    if (processor.keepsState) this.sessions.pin(session, processor.index);
    task.processor = processor;
    this.#countLoad(task, 1);
    const table = this.#table;
    table.life[slot] = processor.life;
    table.session[slot] = session.owner.number;
    table.sessionBytes[slot] = session.reservedBytes;
    table.wants[slot] = (task.onPart ? STREAMED : 0) | (options.onProfile ? PROFILED : 0);
    const message = { kind: 'run', slot, sessionId: session.owner.id, input: task.input, id: options.id } as const;
    if (task.transfer) processor.link.sendMoving(task.transfer, message);
    else processor.link.sendPacked(message);
  }

  #countLoad({ session, processor, cost }: Task, change: 1 | -1): void {
    const { loadTasks, loadCost } = this.#table;
    const { index } = processor!;
    session.sentTasks += change;
    loadTasks[index]! += change;
    loadCost[index] = loadTasks[index] === 0 ? 0 : loadCost[index]! + change * cost;
  }

  #countWithdrawn({ session, bytes }: Task, change: 1 | -1): void {
    session.withdrawnTasks += change;
    this.#withdrawnTasks += change;
    this.#withdrawnBytes += change * bytes;
  }

  #fromProcessor(message: ProcessorToHandler): void {
    if (message.kind === 'completed') {
      return message.slots.forEach((slot, i) => this.#answered(slot, 'completed', message.outputs[i]));
    }
    if (message.kind === 'adopted') {
      return this.moves.onAdopted(this.sessions.byNumber.get(message.session)!, message.found);
    }
    if (message.kind === 'released') {
      const session = this.sessions.byNumber.get(message.session)!;
      session.hasState = false;
      return this.sessions.sweep(session);
    }
    const task = this.#tasks[message.slot]!;
    if (message.kind === 'failed') this.#answered(message.slot, 'failed', message.error);
    else if (message.kind === 'part') {
      if (!task.hasOutcome) task.onPart!(message.part, message.bytes);
    } else {
      this.cancel(task);
      this.#forget(task);
    }
  }

  #answered(slot: number, outcome: TaskOutcome, value: unknown): void {
    const task = this.#tasks[slot]!;
    if (!task.hasOutcome) {
      task.session.hasState ||= task.processor!.keepsState;
      task.session.lastEndMs = this.#table.sinceMs[slot]!;
      this.#settle(task, outcome, value);
    }
    this.#forget(task);
  }

  /** `value` is the output of a task that completed, and a Failure otherwise. */
  #settle(task: Task, outcome: TaskOutcome, value: unknown): void {
    const { session, options, result } = task;
    const { onProfile } = options;
    const profile = this.#slots.profile(task.slot, outcome);
    task.hasOutcome = true;
    task.unwatch?.();
    session.outstanding--;
    this.#table.counts[COUNTS[outcome]]!++;
    if (outcome === 'completed') recordLatency(this.#start.measures, profile.queuedMs, profile.runningMs);
    if (!onProfile) return task.deliver(outcome, value);
    // The user's code may submit or cancel tasks, so it must not run in the middle of a change.
    queueMicrotask(() => {
      try {
        onProfile(profile);
        task.deliver(outcome, value);
      } catch (error) {
        result.reject(error);
      }
    });
  }

  /**
   * For a task that has its outcome, and that its processor has answered or never will. With `exiting`, its slot is
   * not used again until that processor has exited.
   */
  #forget(task: Task, exiting?: ProcessorLink): void {
    const { session, slot } = task;
    if (task.processor) this.#countLoad(task, -1);
    else this.#unsent.delete(task);
    if (task.isWithdrawn) this.#countWithdrawn(task, -1);
    else this.#slots.discount(slot, task);
    this.#tasks[slot] = task.input = undefined;
    this.#slots.clear(slot);
    if (exiting) exiting.heldSlots.push(slot);
    else this.#slots.free(slot);
    session.tasks.delete(task);
    this.sessions.sweep(session);
  }

  #withdrawAll(session: SessionTasks, failure: PlainFailure): void {
    for (const reservation of session.reservations) this.reservations.refuse(reservation, failure);
    for (const task of session.tasks) this.cancel(task, failure);
  }

  #fromMain(message: MainToHandler): void {
    switch (message.kind) {
      case 'table':
        return void this.#start.tables.push(message.table);
      case 'up':
        this.#routes.add(new ProcessorLink(message, (answer) => this.#fromProcessor(answer)));
        for (const task of this.#unsent) this.#send(task);
        return this.reservations.serve();
      case 'down':
        this.#recover(this.#routes.at(message.index)!, message.failure, message.blameInputs);
        return this.reservations.serve();
      case 'exited': {
        const processor = this.#exiting.get(message.life);
        if (!processor) return; // It was down before this handler began.
        this.#exiting.delete(message.life);
        for (const slot of processor.heldSlots) this.#slots.free(slot);
        return this.reservations.giveBack(processor.index, processor.heldBytes);
      }
      case 'unavailable':
        this.#routes.giveUp(message.index, message.failure);
        for (const task of this.#unsent) if (this.#routes.failureFor(task.session)) this.cancel(task, message.failure);
        return;
      case 'cancelled': {
        const task = this.#tasks[message.slot];
        // The slot may have gone to another task meanwhile.
        if (task && Atomics.load(this.#table.state, message.slot) & CANCELLED) this.cancel(task);
      }
    }
  }

  /** Fails what had begun on a processor that went down, ends the sessions with state there, and sends the rest on. */
  #recover(processor: ProcessorLink, failure: PlainFailure, blameInputs: boolean): void {
    processor.link.drain(); // What it answered before still counts.
    processor.link.close();
    const spared: Task[] = [];
    for (const task of this.#tasks) {
      if (task?.processor !== processor) continue;
      const state = this.#slots.takeBack(task.slot);
      if (hasBegun(state) || state & CANCELLED || task.transfer || (blameInputs && task.isSuspect)) {
        this.cancel(task, failure);
        // The processor writes only to the slots of a call that is running.
        this.#forget(task, phaseOf(state) === Phase.RUNNING ? processor : undefined);
        continue;
      }
      this.#countLoad(task, -1);
      task.processor = undefined;
      task.isSuspect ||= blameInputs;
      spared.push(task);
    }
    this.#routes.remove(processor);
    this.#exiting.set(processor.life, processor);
    for (const session of this.sessions.byNumber.values()) {
      if (session.processor !== processor.index) continue;
      if (session.hasState) this.#lose(session, processor, failure);
      else this.sessions.unpinIfEmpty(session);
    }
    // In the order in which they were submitted, together with those that were waiting already.
    const { submittedAtMs } = this.#table;
    const waiting = [...spared, ...this.#unsent].filter((task) => !task.hasOutcome);
    this.#unsent.clear();
    for (const task of waiting.sort((a, b) => submittedAtMs[a.slot]! - submittedAtMs[b.slot]!)) this.#send(task);
  }

  #lose(session: SessionTasks, processor: ProcessorLink, { code, message, cause }: PlainFailure): void {
    processor.heldBytes += session.reservedBytes;
    session.reservedBytes = 0;
    session.hasState = false;
    if (session.endReason) return this.sessions.sweep(session);
    const status = code === 'OUT_OF_MEMORY' ? 507 : undefined;
    const lost: PlainFailure = {
      code: 'STATE_LOST',
      message: `The session's state was lost. ${message}`,
      status,
      cause,
    };
    this.#withdrawAll(session, lost);
    session.lose(lost);
  }
}
