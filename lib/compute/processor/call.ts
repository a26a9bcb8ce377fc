import { toError, WAS_CANCELLED } from '../failure.js';
import { sharedNow } from '../memory/clock.js';
import type { PredictContext, PredictTask } from '../types.js';
import type { Usage } from './meter.js';
import type { ProcessorTask } from './task.js';

/** One call of `predict`. It keeps the call's clock in its tasks' slots, where the main thread can read it. */
export class Call {
  readonly tasks: readonly ProcessorTask[];
  readonly startMs: number;
  /** Set by whoever runs the module, if some task has `onProfile`. */
  usage: Usage | undefined;
  /** The shortest of its tasks' time limits. */
  readonly #limitMs: number;
  readonly #onDeadline: (atMs: number) => void;
  #fullStreams = 0;
  #pausedMs = 0;
  #pausedAtMs = 0;
  #abort: AbortController | undefined;

  /** `onDeadline` is called whenever the clock starts, if there is a limit. */
  constructor(number: number, tasks: readonly ProcessorTask[], nowMs: number, onDeadline: (atMs: number) => void) {
    this.tasks = tasks;
    this.startMs = nowMs;
    this.#onDeadline = onDeadline;
    let limitMs = Infinity;
    for (const task of tasks) {
      const { table, request } = task;
      task.call = this;
      table.call[request.slot] = number;
      table.pausedMs[request.slot] = table.pausedAtMs[request.slot] = 0;
      table.sinceMs[request.slot] = nowMs;
      limitMs = Math.min(limitMs, table.limitMs[request.slot]!);
    }
    this.#limitMs = limitMs;
    if (limitMs < Infinity) onDeadline(nowMs + limitMs);
  }

  get isProfiled(): boolean {
    return this.tasks.some(({ request }) => request.profiled);
  }

  get signal(): AbortSignal {
    this.#abort ??= new AbortController();
    this.checkSignal();
    return this.#abort.signal;
  }

  checkSignal(): void {
    if (this.#abort && this.tasks.every((task) => task.isCancelled)) this.#abort.abort(toError(WAS_CANCELLED));
  }

  /** The clock stands while any of its streams is full. */
  countFullStreams(change: 1 | -1): void {
    const nowMs = sharedNow();
    this.#pausedMs = this.pausedMs(nowMs);
    this.#fullStreams += change;
    this.#pausedAtMs = this.#fullStreams > 0 ? nowMs : 0;
    if (this.#limitMs === Infinity) return;
    // In this order, a reader in between counts a pause twice, and never too little.
    for (const { table, request } of this.tasks) {
      table.pausedMs[request.slot] = this.#pausedMs;
      table.pausedAtMs[request.slot] = this.#pausedAtMs;
    }
    if (this.#fullStreams === 0) this.#onDeadline(this.startMs + this.#pausedMs + this.#limitMs);
  }

  pausedMs(nowMs: number): number {
    return this.#pausedMs + (this.#fullStreams > 0 ? nowMs - this.#pausedAtMs : 0);
  }
}

/** All that a module sees of a call. */
export class CallView implements PredictContext {
  readonly tasks: PredictTask[];
  readonly processorIndex: number;
  readonly #call: Call;

  constructor(call: Call, processorIndex: number) {
    this.tasks = call.tasks.map((task) => task.view);
    this.processorIndex = processorIndex;
    this.#call = call;
  }

  get signal(): AbortSignal {
    return this.#call.signal;
  }
}
