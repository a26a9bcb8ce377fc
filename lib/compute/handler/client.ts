import { type Deferred, deferred, noop, onAbort } from '../../async.js';
import type { SepalError } from '../../errors.js';
import { Fifo } from '../../fifo.js';
import { needsCloning } from '../../threads/link.js';
import { Link } from '../tuple-link.js';
import { notCloneable, sendable } from '../../threads/sendable.js';
import { DEFAULT_RETRY_MS } from '../rules/admission.js';
import { CANCELLED, type Failure, toError } from '../failure.js';
import { checkReservation, checkRunOptions } from '../options.js';
import {
  Event,
  type HandlerToScheduler,
  isFull,
  type SchedulerEnd,
  type SchedulerToHandler,
  type TaskRequest,
} from '../protocol.js';
import type { ReserveOptions, RunOptions, TaskOutcome, TaskProfile } from '../types.js';

export type { SchedulerEnd };

export interface AttachedSession {
  /** Unique in the pool, for ever. */
  readonly number: number;
  readonly id: string;
  /** Called when its state died with a processor. */
  end(error: SepalError): void;
}

export interface SessionTasks {
  run<T>(input: unknown, options?: RunOptions): Promise<T>;
  /** The task is submitted by the first read. */
  stream<T>(input: unknown, options?: RunOptions): AsyncIterable<T>;
  /** `bytes` more of the processor's budget, until the session ends. */
  reserve(bytes: number, options?: ReserveOptions): Promise<void>;
  /** A task or a reservation is outstanding. */
  readonly busy: boolean;
  /** Once, when the session ends. */
  end(reason: SepalError): void;
}

/** A task or a reservation that the scheduler has not answered. Only the scheduler decides its outcome. */
interface Pending {
  readonly tasks: Tasks;
  readonly result: Deferred<unknown>;
  readonly options: RunOptions;
  readonly onPart: ((part: unknown, bytes: number) => void) | undefined;
  readonly unwatch: (() => void) | undefined;
  profile: TaskProfile | undefined;
}

const NO_OPTIONS = {};
const DIED: Failure = { code: 'SCHEDULER_DIED', message: "The scheduler's thread is gone" };
const LINK_FULL: Failure = {
  code: 'QUEUE_FULL',
  message: "The scheduler's queue is full (maxQueuedTasks, maxQueuedBytes)",
  retryAfterMs: DEFAULT_RETRY_MS,
};

/** For a task whose outcome did not come from the scheduler. */
const emptyProfile = (outcome: TaskOutcome): TaskProfile => ({
  outcome,
  queuedMs: 0,
  runningMs: 0,
  slices: 0,
  cpuMs: undefined,
  peakBytes: undefined,
});

/** One handler's link to the scheduler, and what is outstanding on it. */
class Connection {
  readonly end: SchedulerEnd;
  readonly link: Link<HandlerToScheduler, SchedulerToHandler>;
  readonly pending = new Map<number, Pending>();
  /** The open sessions of which the scheduler has a record. */
  readonly sessions = new Map<number, AttachedSession>();
  tickets = 0;
  unreadParts = 0;
  dead = false;

  constructor(end: SchedulerEnd) {
    this.end = end;
    this.link = new Link(
      end.link,
      (...event) => this.#receive(event as SchedulerToHandler),
      () => {
        this.dead = true;
        for (const ticket of this.pending.keys()) this.#settle(ticket, DIED);
      },
    );
  }

  #receive([kind, ticket, bytes, value]: SchedulerToHandler): void {
    switch (kind) {
      case Event.DONE:
        return this.#settle(ticket, undefined, value);
      case Event.FAILED:
        return this.#settle(ticket, value);
      case Event.PART:
        return this.pending.get(ticket)!.onPart!(value, bytes);
      case Event.PROFILE:
        this.pending.get(ticket)!.profile = value;
        return;
      case Event.STATE_LOST:
        return this.sessions.get(ticket)?.end(toError(value));
    }
  }

  #settle(ticket: number, failure: Failure | undefined, output?: unknown): void {
    const { tasks, result, options, unwatch, profile } = this.pending.get(ticket)!;
    this.pending.delete(ticket);
    tasks.outstanding--;
    unwatch?.();
    try {
      options.onProfile?.(profile ?? emptyProfile('failed'));
    } catch (error) {
      return result.reject(error);
    }
    if (!failure) return result.resolve(output);
    if (tasks.endReason) result.promise.catch(noop); // Its handler may never reach the `await` now.
    const cancelled = 'code' in failure && failure.code === 'TASK_CANCELLED';
    result.reject(toError(failure, cancelled ? (options.signal?.reason ?? tasks.endReason) : undefined));
  }
}

class Tasks implements SessionTasks {
  outstanding = 0;
  endReason: SepalError | undefined;
  readonly #connection: Connection;
  readonly #session: AttachedSession;

  constructor(connection: Connection, session: AttachedSession) {
    this.#connection = connection;
    this.#session = session;
  }

  get busy(): boolean {
    return this.outstanding > 0;
  }

  run<T>(input: unknown, options: RunOptions = NO_OPTIONS): Promise<T> {
    try {
      return this.#submit(this.#connection.tickets++, input, options) as Promise<T>;
    } catch (error) {
      return Promise.reject(error);
    }
  }

  async *stream<T>(input: unknown, options: RunOptions = NO_OPTIONS): AsyncGenerator<T, unknown> {
    const connection = this.#connection;
    const { window } = connection.end;
    const ticket = connection.tickets++;
    const parts = new Fifo<[part: unknown, bytes: number]>();
    let arrival = deferred();
    let ended = false;
    const result = this.#submit(ticket, input, options, (part, bytes) => {
      parts.push([part, bytes]);
      connection.unreadParts++;
      arrival.resolve();
    });
    // From here on the parts are the reader's own, and go with it if it is dropped.
    const onEnd = (): void => {
      ended = true;
      connection.unreadParts -= parts.size;
      arrival.resolve();
    };
    result.then(onEnd, onEnd);

    let readParts = 0;
    let readBytes = 0;
    try {
      while (parts.size > 0 || !ended) {
        const next = parts.shift();
        if (!next) {
          await (arrival = deferred()).promise;
          continue;
        }
        if (!ended) connection.unreadParts--;
        if (options.signal?.aborted || this.endReason) {
          await result; // A cancelled stream throws at once. One that had completed is read to its end.
        } else if (!ended && isFull(window, 2 * ++readParts, 2 * (readBytes += next[1]))) {
          connection.link.sendPacked(Event.READ, ticket, this.#session.number, [readParts, readBytes], undefined);
          readParts = readBytes = 0;
        }
        yield next[0] as T;
      }
      return await result;
    } finally {
      if (!ended) this.#cancel(ticket);
    }
  }

  async reserve(bytes: number, options: ReserveOptions = NO_OPTIONS): Promise<void> {
    const { signal, timeoutMs } = checkReservation(bytes, options);
    const { link } = this.#connection;
    const { number, id } = this.#session;
    const refusal = this.#refusal(signal, 0);
    if (refusal) throw refusal;
    const ticket = this.#connection.tickets++;
    link.sendPackedCharged(0, Event.RESERVE, ticket, number, [id, bytes, timeoutMs], undefined);
    await this.#track(ticket, { signal });
  }

  end(reason: SepalError): void {
    const { link, sessions } = this.#connection;
    const { number } = this.#session;
    this.endReason ??= reason;
    if (sessions.delete(number)) link.send(Event.END, undefined, number, reason.code, undefined);
  }

  #submit(ticket: number, given: unknown, asked: RunOptions, onPart?: Pending['onPart']): Promise<unknown> {
    const options = asked === NO_OPTIONS ? asked : checkRunOptions(asked);
    const { priority = 0, cost = 1, id, timeoutMs, signal, onProfile } = options;
    const { link, end } = this.#connection;
    const session = this.#session;
    const { value: input, bytes } = sendable('An input', given, 'INVALID_ARGUMENT', end.maxInputBytes);
    const refusal = this.#refusal(signal, bytes);
    if (refusal) {
      if (refusal.code === 'QUEUE_FULL') Atomics.add(end.rejected, 0, 1n);
      onProfile?.(emptyProfile(refusal.code === 'TASK_CANCELLED' ? 'cancelled' : 'rejected'));
      throw refusal;
    }
    const request: TaskRequest = [session.id, input, bytes, priority, cost, id, timeoutMs, !!onPart, !!onProfile];
    try {
      if (needsCloning(input)) link.sendCharged(bytes, Event.RUN, ticket, session.number, request, undefined);
      else link.sendPackedCharged(bytes, Event.RUN, ticket, session.number, request, undefined);
    } catch (error) {
      throw notCloneable('An input', error);
    }
    return this.#track(ticket, options, onPart);
  }

  #refusal(signal: AbortSignal | undefined, bytes: number): SepalError | undefined {
    if (signal?.aborted || this.endReason) return toError(CANCELLED, signal?.reason ?? this.endReason);
    if (this.#connection.dead) return toError(DIED);
    return this.#connection.link.hasRoom(bytes) ? undefined : toError(LINK_FULL);
  }

  #track(ticket: number, options: RunOptions, onPart?: Pending['onPart']): Promise<unknown> {
    const { pending, sessions } = this.#connection;
    const result = deferred<unknown>();
    const unwatch = options.signal && onAbort(options.signal, () => this.#cancel(ticket));
    pending.set(ticket, { tasks: this, result, options, onPart, unwatch, profile: undefined });
    sessions.set(this.#session.number, this.#session);
    this.outstanding++;
    return result.promise;
  }

  #cancel(ticket: number): void {
    this.#connection.link.send(Event.CANCEL, ticket, this.#session.number, undefined, undefined);
  }
}

/** A handler thread's side of the scheduler. */
export class SchedulerClient {
  readonly #connection: Connection;

  /** Owns the end from here on. It closes with the thread. */
  constructor(end: SchedulerEnd) {
    this.#connection = new Connection(end);
  }

  attach(session: AttachedSession): SessionTasks {
    return new Tasks(this.#connection, session);
  }

  gauges(): Record<string, number> {
    const { pending, sessions, unreadParts } = this.#connection;
    return { pendingTasks: pending.size, scheduledSessions: sessions.size, unreadParts };
  }
}
