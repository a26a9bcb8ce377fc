import { fits } from '../../threads/credit.js';
import type { PlainFailure } from '../failure.js';
import type { ProcessorLimits } from '../types.js';

/** Measurements fade with this much later busy time. */
const MEMORY_MS = 5_000;
/** The advice when nothing is known about speed. */
export const DEFAULT_RETRY_MS = 1_000;

/** Knows how much work is unfinished and how fast it gets done, and so when to say no. */
export class Admission {
  readonly #limits: ProcessorLimits;
  #tasks = 0;
  #cost = 0;
  #doneCost = 0;
  #busyMs = 0;
  /** Busy time of slices that reported no progress. It is counted with the progress that follows. */
  #carriedMs = 0;

  constructor(limits: ProcessorLimits) {
    this.#limits = limits;
  }

  get unfinishedCost(): number {
    return this.#cost;
  }

  /** Cost per second of all processors together. */
  get throughput(): number | undefined {
    return this.#busyMs > 0 ? (1000 * this.#limits.count * this.#doneCost) / this.#busyMs : undefined;
  }

  get estimatedWaitMs(): number {
    return (1000 * this.#cost) / (this.throughput ?? Infinity);
  }

  /** One processor got `cost` done in `ms` of being busy, with however many calls at once. */
  learn(cost: number, ms: number): void {
    this.#carriedMs += ms;
    if (cost <= 0) return;
    const kept = Math.exp(-this.#carriedMs / MEMORY_MS);
    this.#doneCost = this.#doneCost * kept + cost;
    this.#busyMs = this.#busyMs * kept + this.#carriedMs;
    this.#carriedMs = 0;
  }

  count(tasks: number, cost: number): void {
    this.#tasks += tasks;
    // Sums of fractions leave a remainder.
    this.#cost = this.#tasks === 0 ? 0 : Math.max(0, this.#cost + cost);
  }

  refusal(queuedTasks: number, queuedBytes: number, bytes: number): PlainFailure | undefined {
    const { maxQueuedTasks, maxQueuedBytes, maxWaitMs } = this.#limits;
    const waitMs = this.estimatedWaitMs;
    if (waitMs > maxWaitMs) {
      const message = `The estimated wait is ${Math.ceil(waitMs)} ms, above ${maxWaitMs} ms (maxWaitMs)`;
      return { code: 'OVERLOADED', message, retryAfterMs: Math.ceil(waitMs - maxWaitMs) };
    }
    // Suspended tasks hold no bytes here, so they alone do not keep a large input out.
    const bound = { entries: maxQueuedTasks, bytes: queuedBytes === 0 ? Infinity : maxQueuedBytes };
    if (fits(bound, queuedTasks, queuedBytes, bytes)) return undefined;
    const limit =
      queuedTasks >= maxQueuedTasks
        ? `${maxQueuedTasks} tasks (maxQueuedTasks)`
        : `${maxQueuedBytes} bytes (maxQueuedBytes)`;
    const retryAfterMs = Math.ceil(waitMs / 2) || DEFAULT_RETRY_MS;
    return { code: 'QUEUE_FULL', message: `The scheduler's queue is at its limit of ${limit}`, retryAfterMs };
  }
}
