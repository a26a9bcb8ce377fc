import { deferred, onAbort } from '../../async.js';
import type { SepalError } from '../../errors.js';
import { type PlainFailure, toError, WAS_CANCELLED } from '../failure.js';
import { sharedNow } from '../memory/clock.js';
import { checkReservation, checkRunOptions } from '../options.js';
import type { ProcessorHold } from '../protocol.js';
import type { BudgetHolder, Reservation } from '../rules/budget.js';
import type { ReserveOptions, RunOptions } from '../types.js';
import type { TaskClient } from './client.js';
import { readStream } from './stream.js';
import type { Task } from './task.js';

export interface AttachedSession {
  /** Unique in the pool, for ever. */
  readonly number: number;
  readonly id: string;
  /** Called when its state died with a processor. */
  end(error: SepalError): void;
}

const NO_OPTIONS = {};

/** One session's tasks, and what it holds of a processor. It lasts until that processor has let go of it. */
export class SessionTasks implements BudgetHolder {
  readonly owner: AttachedSession;
  /** Those that their processor has not answered. */
  readonly tasks = new Set<Task>();
  /** How many of those were cancelled before they began, and how many have been sent to a processor. */
  withdrawnTasks = 0;
  sentTasks = 0;
  readonly reservations = new Set<Reservation>();
  /** Its tasks and reservations that have no outcome. */
  outstanding = 0;
  /** Where its state and its reserved bytes are. */
  processor: number | undefined;
  reservedBytes = 0;
  hasState = false;
  /** It has been added to its handler's TaskSessions. */
  isListed = false;
  /** When its processor last finished one of its tasks. */
  lastEndMs = -Infinity;
  endReason: SepalError | undefined;
  /** Set when its state died. */
  lost: PlainFailure | undefined;
  readonly #client: TaskClient;

  constructor(client: TaskClient, owner: AttachedSession) {
    this.#client = client;
    this.owner = owner;
  }

  get busy(): boolean {
    return this.outstanding > 0;
  }

  run<T>(input: unknown, options: RunOptions = NO_OPTIONS): Promise<T> {
    try {
      const checked = options === NO_OPTIONS ? options : checkRunOptions(options);
      return this.#client.submit(this, input, checked).result.promise as Promise<T>;
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** The task is submitted by the first read. */
  stream<T>(input: unknown, options: RunOptions = NO_OPTIONS): AsyncIterable<T> {
    const client = this.#client;
    return readStream<T>(client, (onPart) => client.submit(this, input, checkRunOptions(options), onPart));
  }

  /** `bytes` more of the processor's budget, until the session ends. */
  async reserve(bytes: number, options: ReserveOptions = NO_OPTIONS): Promise<void> {
    const client = this.#client;
    const { signal, timeoutMs = client.limits.reserveTimeoutMs } = checkReservation(bytes, options);
    if (signal?.aborted || this.endReason) throw toError(WAS_CANCELLED, signal?.reason ?? this.endReason);
    if (bytes === 0) return;
    const { promise, resolve, reject } = deferred();
    const answered = (): void => {
      this.reservations.delete(reservation);
      this.outstanding--;
      unwatch?.();
    };
    const reservation: Reservation = {
      session: this,
      bytes,
      untilMs: sharedNow() + timeoutMs,
      grant: (processor) => {
        answered();
        client.sessions.pin(this, processor);
        this.reservedBytes += bytes;
        resolve();
      },
      refuse: (failure) => {
        answered();
        reject(toError(failure, failure === WAS_CANCELLED ? (signal?.reason ?? this.endReason) : undefined));
      },
    };
    const unwatch = signal && onAbort(signal, () => client.reservations.refuse(reservation, WAS_CANCELLED));
    this.reservations.add(reservation);
    this.outstanding++;
    client.reserve(this, reservation);
    await promise;
  }

  /** Ends its session later, because that runs the user's listeners. Until then its tasks are refused. */
  lose(failure: PlainFailure): void {
    this.lost = failure;
    queueMicrotask(() => this.owner.end(toError(failure)));
  }

  /** A session that moves must wait for this. A task that was cancelled counts until its processor has dropped it. */
  get isAtRest(): boolean {
    return this.outstanding === 0 && this.tasks.size === 0;
  }

  /** What the session's next handler must take over. */
  get hold(): ProcessorHold | undefined {
    return this.#client.moves.holdOf(this);
  }

  /** Resolves when this handler has taken `hold` over, or the session has ended. */
  arrive(hold: ProcessorHold): Promise<void> {
    return this.#client.arrive(this, hold);
  }

  /** As `end`, after the session has moved: its state is no longer this handler's to release. */
  leave(reason: SepalError): void {
    this.hasState = false;
    this.end(reason);
  }

  /** The first reason wins. */
  end(reason: SepalError): void {
    if (this.endReason) return;
    this.endReason = reason;
    this.#client.end(this);
  }
}
