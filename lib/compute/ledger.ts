import type { ErrorCode } from '../errors.js';
import { Admission } from './rules/admission.js';
import { Budget } from './rules/budget.js';
import type { Failure, PlainFailure } from './failure.js';
import { TaskQueue } from './rules/queue.js';
import { type Call, ProcessorRecord, type Reservation, type SessionRecord, Task } from './records.js';
import { Tally } from './tally.js';
import type { ProcessorLimits, SchedulerStats, TaskOutcome } from './types.js';

/** What the scheduler decides. A driver carries it out, and never calls back from within. */
export interface Decisions {
  /** Once for each task. `value` is its output if it completed, and a Failure if not. */
  settle(task: Task, value: unknown): void;
  /** Once for each reservation. */
  answer(reservation: Reservation, failure: Failure | undefined): void;
  run(call: Call): void;
  /** A running task got its outcome early. */
  interrupt(task: Task, call: Call): void;
  /** A task that this processor keeps will not run again. */
  discard(task: Task, processor: ProcessorRecord): void;
  /** The processor holds this back until no call has the session. */
  release(session: SessionRecord, processor: ProcessorRecord, reason: ErrorCode): void;
  lose(session: SessionRecord, failure: PlainFailure): void;
  replace(processor: ProcessorRecord, why: string): void;
}

/** Everything that the scheduler holds, and the only ways in which a task or a session leaves. */
export class Ledger {
  readonly processors: readonly ProcessorRecord[];
  readonly sessions = new Map<number, SessionRecord>();
  /** A cancelled task stays here while it runs, so that `force` can still reach its call. */
  readonly named = new Map<string, Task>();
  readonly queue: TaskQueue;
  readonly admission: Admission;
  readonly budget: Budget;
  readonly tally = new Tally();
  readonly #decisions: Decisions;

  constructor(limits: ProcessorLimits, decisions: Decisions) {
    this.#decisions = decisions;
    this.processors = Array.from({ length: limits.count }, (_, i) => new ProcessorRecord(i, limits.concurrency));
    this.queue = new TaskQueue(limits);
    this.admission = new Admission(limits);
    this.budget = new Budget(limits, this.processors, (reservation, failure) => {
      reservation.session.pending.delete(reservation.ticket);
      if (failure?.code === 'BUDGET_FULL' || failure?.code === 'BUDGET_EXCEEDED') {
        this.tally.counts.refusedReservations++;
      }
      decisions.answer(reservation, failure);
    });
  }

  enqueue(task: Task, nowMs: number): void {
    this.queue.add(task, nowMs);
    if (task.home) task.home.suspendedTasks++;
  }

  dequeue(task: Task): void {
    this.queue.remove(task);
    if (task.home) task.home.suspendedTasks--;
  }

  /** Gives the task its outcome, unless it has one. */
  settle(task: Task, outcome: TaskOutcome, value: unknown, nowMs: number): void {
    if (task.outcome) return;
    task.outcome = outcome;
    task.book(nowMs);
    task.session.pending.delete(task.ticket);
    this.tally.record(task);
    this.#decisions.settle(task, value);
  }

  /** Ends a task or a reservation early, wherever it is. A running task keeps its place until its call returns. */
  abandon(pending: Task | Reservation, outcome: TaskOutcome, failure: PlainFailure, nowMs: number): void {
    if (!(pending instanceof Task)) return this.budget.refuse(pending, failure);
    if (pending.outcome) return;
    // The flag goes up first, so that a caller who has heard of the end knows that the processor can see it.
    if (pending.call) this.#decisions.interrupt(pending, pending.call);
    this.settle(pending, outcome, failure, nowMs);
    if (pending.call) return this.stall(pending, false, nowMs);
    this.dequeue(pending);
    if (pending.home) this.#decisions.discard(pending, pending.home);
    this.forget(pending);
  }

  stall(task: Task, stalled: boolean, nowMs: number): void {
    if (task.stalled === stalled) return;
    task.stalled = stalled;
    task.call?.stall(stalled, nowMs);
  }

  /** For an admitted task that has its outcome and is in no call. */
  forget(task: Task): void {
    this.admission.count(-1, -task.cost);
    if (task.id !== undefined && this.named.get(task.id) === task) this.named.delete(task.id);
    this.sweep(task.session);
  }

  setState(session: SessionRecord, hasState: boolean): void {
    if (session.hasState !== hasState) session.processor!.sessionsWithState += hasState ? 1 : -1;
    session.hasState = hasState;
  }

  /** Drops a session that has ended, once no processor can be using its bytes. */
  sweep(session: SessionRecord): void {
    if (!session.ended || session.hasState || session.runningTasks > 0) return;
    this.budget.free(session);
    this.sessions.delete(session.number);
  }

  stats(): SchedulerStats {
    const sum = (of: (processor: ProcessorRecord) => number): number => this.processors.reduce((n, p) => n + of(p), 0);
    const suspendedTasks = sum((processor) => processor.suspendedTasks);
    return {
      gauges: {
        sessions: this.sessions.size,
        sessionsWithState: sum((processor) => processor.sessionsWithState),
        queuedTasks: this.queue.tasks.length - suspendedTasks,
        queuedBytes: this.queue.bytes,
        suspendedTasks,
        runningTasks: sum(({ calls }) => [...calls.values()].reduce((n, call) => n + call.tasks.length, 0)),
        runningCalls: sum(({ calls }) => calls.size),
        namedTasks: this.named.size,
        unfinishedCost: this.admission.unfinishedCost,
        reservedBytes: sum((processor) => processor.reservedBytes),
        waitingReservations: this.budget.waiting,
      },
      counts: { ...this.tally.counts },
      latencyMs: this.tally.latencyMs(),
      throughput: this.admission.throughput,
      estimatedWaitMs: this.admission.estimatedWaitMs,
    };
  }
}
