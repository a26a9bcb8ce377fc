import { onAbort } from '../../async.js';

/** The ids whose last session has ended while its handler may still be running, and the opens that wait for those. */
export class Endings {
  /** By id: the lease of that session. */
  readonly #leases = new Map<string, number>();
  readonly #waiters = new Map<string, Set<() => void>>();
  waitingOpens = 0;

  get size(): number {
    return this.#leases.size;
  }

  has(id: string): boolean {
    return this.#leases.has(id);
  }

  add(id: string, lease: number): void {
    this.#leases.set(id, lease);
  }

  /** The handler of this session has returned, or never will. */
  remove(id: string, lease: number): void {
    if (this.#leases.get(id) === lease) this.#leases.delete(id);
    for (const wake of this.#waiters.get(id) ?? []) wake();
  }

  /** Its handler may never return, and must not keep the id for ever. */
  giveUp(id: string): void {
    this.#leases.delete(id);
  }

  /** Resolves at the next `remove` of this id, or when `signal` fires. False if the time ran out first. */
  wait(id: string, timeoutMs: number, signal: AbortSignal | undefined): Promise<boolean> {
    return new Promise((resolve) => {
      const waiters = this.#waiters.get(id) ?? new Set();
      const wake = (inTime = true): void => {
        clearTimeout(timer);
        unwatch?.();
        waiters.delete(wake);
        if (waiters.size === 0) this.#waiters.delete(id);
        this.waitingOpens--;
        resolve(inTime);
      };
      const timer = timeoutMs === Infinity ? undefined : setTimeout(wake, Math.max(0, timeoutMs), false);
      const unwatch = signal && onAbort(signal, wake);
      this.#waiters.set(id, waiters.add(wake));
      this.waitingOpens++;
    });
  }
}
