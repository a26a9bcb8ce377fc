import PQueue from 'p-queue';
import { noop, onAbort } from '../async.js';
import { SepalError } from '../errors.js';
import type { GatewayLimits } from './options.js';

type Limits = Pick<GatewayLimits, 'maxRunningRequests' | 'maxQueuedRequests' | 'maxWaitMs'>;

interface Ticket {
  /** A request that has had a turn waits ahead of those that have not. */
  readonly again: boolean;
  readonly signal: AbortSignal;
  /** Called while it waits, at each change. The next to run is 1. */
  readonly onPlace: (place: number) => void;
}

/** How much the latest turn counts in the mean. */
const SMOOTHING = 0.2;

/** Why a new request may not wait, if it would have to. Until a turn has ended, `turnMs` is 0. */
export function refusal(limits: Limits, running: number, queued: number, turnMs: number): SepalError | undefined {
  if (running < limits.maxRunningRequests) return undefined;
  const placeMs = turnMs / limits.maxRunningRequests;
  const waitMs = (queued + 1) * placeMs;
  if (queued >= limits.maxQueuedRequests) {
    return new SepalError('QUEUE_FULL', `${running} requests are running and ${queued} are waiting`, {
      retryAfterMs: placeMs,
    });
  }
  if (waitMs <= limits.maxWaitMs) return undefined;
  const message = `The wait would be about ${Math.ceil(waitMs / 1000)} s, and the limit is ${limits.maxWaitMs / 1000} s`;
  return new SepalError('OVERLOADED', message, { retryAfterMs: waitMs - limits.maxWaitMs });
}

export const waitedTooLong = (maxWaitMs: number): SepalError =>
  new SepalError('QUEUE_TIMEOUT', `The request waited ${maxWaitMs / 1000} s, and its turn did not come`);

/** The one queue in front of the swarm. */
export class RequestQueue {
  readonly #limits: Limits;
  readonly #queue: PQueue;
  /** In p-queue's order, each with the place that it was last told. */
  readonly #waiting = new Map<Ticket, number>();
  #turnMs = 0;

  constructor(limits: Limits) {
    this.#limits = limits;
    this.#queue = new PQueue({ concurrency: limits.maxRunningRequests });
  }

  get running(): number {
    return this.#queue.pending;
  }

  get queued(): number {
    return this.#waiting.size;
  }

  checkRoom(): void {
    const error = refusal(this.#limits, this.running, this.queued, this.#turnMs);
    if (error) throw error;
  }

  /** The ticket's signal ends only the wait. After that `work` must watch it, and keeps its turn until it settles. */
  async run<T>(ticket: Ticket, work: () => Promise<T>): Promise<T> {
    const { maxWaitMs } = this.#limits;
    const { signal, again } = ticket;
    signal.throwIfAborted();
    const wait = new AbortController();
    const unwatch = onAbort(signal, () => wait.abort(signal.reason));
    const timer = setTimeout(() => wait.abort(waitedTooLong(maxWaitMs)), maxWaitMs);
    let leave = (): void => {
      leave = noop;
      unwatch();
      clearTimeout(timer);
      this.#waiting.delete(ticket);
      this.#tellPlaces();
    };
    const turn = async (): Promise<T> => {
      leave();
      const startMs = performance.now();
      return work().finally(() => {
        const ms = performance.now() - startMs;
        this.#turnMs = this.#turnMs === 0 ? ms : this.#turnMs + SMOOTHING * (ms - this.#turnMs);
      });
    };
    this.#waiting.set(ticket, 0);
    const done = this.#queue.add(turn, { signal: wait.signal, priority: Number(again) });
    this.#tellPlaces();
    return done.finally(() => leave());
  }

  #tellPlaces(): void {
    const ordered = [...this.#waiting].sort(([a], [b]) => Number(b.again) - Number(a.again));
    ordered.forEach(([ticket, told], i) => {
      if (told === i + 1) return;
      this.#waiting.set(ticket, i + 1);
      ticket.onPlace(i + 1);
    });
  }
}
