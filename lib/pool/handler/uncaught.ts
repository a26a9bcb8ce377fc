// Finds the session whose code an uncaught error came from.
import { AsyncLocalStorage } from 'node:async_hooks';
import { show } from '../../errors.js';

/** Not the session itself: a timer or a socket that its code made holds on to this. */
export interface Origin {
  readonly id: string;
  readonly lease: number;
}

/** From Node 24 on, V8 carries the origin along. Before that it takes a hook on every promise, which slows every step. */
const IS_CHEAP = Number.parseInt(process.versions.node) >= 24;
const MAX_SUSPECTS = 3;

export class Tracer {
  readonly #origins = new AsyncLocalStorage<Origin>();
  readonly #tracing: Int32Array;
  #listenersOf: Origin | undefined;

  /** `tracing` is shared by the pool's handlers. */
  constructor(tracing: Int32Array) {
    this.#tracing = tracing;
  }

  /** Of the code that is running now, if that is known. */
  get origin(): Origin | undefined {
    return this.#listenersOf ?? this.#origins.getStore();
  }

  run<Result>({ id, lease }: Origin, work: () => Result): Result {
    return IS_CHEAP || Atomics.load(this.#tracing, 0) === 1 ? this.#origins.run({ id, lease }, work) : work();
  }

  /** For work that fires a session's signals. Node throws a listener's error in the next tick, so ticks mark it out. */
  runListeners({ id, lease }: Origin, work: () => void): void {
    const origin = { id, lease };
    process.nextTick(() => (this.#listenersOf = origin));
    this.run(origin, work);
    process.nextTick(() => (this.#listenersOf = undefined));
  }

  /** An error had no origin. From here on the whole pool traces the sessions that it opens, whatever that costs. */
  traceAll(): void {
    Atomics.store(this.#tracing, 0, 1);
  }
}

/** For an error with no origin: the sessions that were active last. */
export function suspectsAmong(sessions: Iterable<{ readonly id: string; readonly activeAtMs: number }>): string {
  const latest = [...sessions].sort((a, b) => b.activeAtMs - a.activeAtMs).slice(0, MAX_SUSPECTS);
  return latest.length === 0
    ? ''
    : ` (the sessions that ran last, latest first: ${latest.map(({ id }) => show(id)).join(', ')})`;
}
