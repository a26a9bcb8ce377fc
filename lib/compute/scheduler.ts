import { type ErrorCode, show } from '../errors.js';
import { Dispatcher } from './dispatcher.js';
import { CANCELLED, type PlainFailure } from './failure.js';
import { type Decisions, Ledger } from './ledger.js';
import type { TaskRequest } from './protocol.js';
import { SessionRecord, Task } from './records.js';
import type { CancelResult, ProcessorLimits } from './types.js';

/**
 * The scheduler's rules, on the callers' side. It has no I/O and no clock: a driver reports events here and to
 * `dispatcher`, calls `dispatcher.next`, and carries out the decisions.
 */
export class Scheduler {
  readonly ledger: Ledger;
  readonly dispatcher: Dispatcher;
  readonly #limits: ProcessorLimits;
  readonly #decisions: Decisions;
  #tasks = 0;

  constructor(limits: ProcessorLimits, decisions: Decisions) {
    this.#limits = limits;
    this.#decisions = decisions;
    this.ledger = new Ledger(limits, decisions);
    this.dispatcher = new Dispatcher(limits, this.ledger, decisions);
  }

  /** Finds or makes the record. Nothing may be asked for a session after `end`. */
  session(owner: unknown, number: number, id: string): SessionRecord {
    let session = this.ledger.sessions.get(number);
    if (!session) this.ledger.sessions.set(number, (session = new SessionRecord(owner, number, id)));
    return session;
  }

  submit(session: SessionRecord, ticket: number, request: TaskRequest, nowMs: number): void {
    const { ledger } = this;
    const task = new Task(this.#tasks++, session, ticket, request, this.#limits.taskTimeoutMs, nowMs);
    const refusal = this.#refusal(task);
    if (refusal) return ledger.settle(task, 'rejected', refusal, nowMs);
    ledger.tally.counts.admitted++;
    ledger.admission.count(1, task.cost);
    session.pending.set(ticket, task);
    if (task.id !== undefined) ledger.named.set(task.id, task);
    ledger.enqueue(task, nowMs);
  }

  reserve(session: SessionRecord, ticket: number, bytes: number, timeoutMs: number | undefined, nowMs: number): void {
    const reservation = { session, ticket, bytes, untilMs: nowMs + (timeoutMs ?? this.#limits.reserveTimeoutMs) };
    if (session.lost) return this.#decisions.answer(reservation, session.lost);
    session.pending.set(ticket, reservation);
    this.ledger.budget.request(reservation, nowMs);
  }

  /** The caller's signal fired. An outcome that is already on its way stands. */
  withdraw(session: number, ticket: number, nowMs: number): void {
    const pending = this.ledger.sessions.get(session)?.pending.get(ticket);
    if (pending) this.ledger.abandon(pending, 'cancelled', CANCELLED, nowMs);
  }

  cancel(id: string, force: boolean, nowMs: number): CancelResult {
    const task = this.ledger.named.get(id);
    if (!task) return 'not-found';
    if (task.call && !task.outcome && !force) return 'failed';
    this.ledger.abandon(task, 'cancelled', CANCELLED, nowMs);
    if (task.call && force) this.dispatcher.replace(task.call.processor, `task ${show(id)} was cancelled by force`);
    return 'cancelled';
  }

  end(session: SessionRecord, reason: ErrorCode, nowMs: number): void {
    if (session.ended) return;
    session.ended = true;
    for (const pending of session.pending.values()) this.ledger.abandon(pending, 'cancelled', CANCELLED, nowMs);
    if (session.hasState) this.#decisions.release(session, session.processor!, reason);
    this.ledger.sweep(session);
  }

  #refusal({ session, id, bytes }: Task): PlainFailure | undefined {
    const { named, admission, queue } = this.ledger;
    const namesake = id === undefined ? undefined : named.get(id);
    if (namesake && !namesake.outcome) return { code: 'TASK_EXISTS', message: `Task ${show(id)} has not finished` };
    return (
      session.lost ??
      this.dispatcher.unavailableFor(session) ??
      admission.refusal(queue.tasks.length, queue.bytes, bytes)
    );
  }
}
