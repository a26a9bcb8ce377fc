import { setTimeout as sleep } from 'node:timers/promises';

const FREE = 0;
const HELD = 1;
const CLOSED = 2;

/**
 * Terminating a worker that is inside koffi can crash the process, and one that is between an allocation and its
 * record leaks. So a worker does native work only while it holds its guard, and its owner closes the guard first.
 */
export class Guard {
  /** The lock, and whether the owner is waiting for it. */
  readonly cells: Int32Array;

  constructor(cells: Int32Array = new Int32Array(new SharedArrayBuffer(8))) {
    this.cells = cells;
  }

  /** On the worker. It does not nest. */
  hold<Result>(work: () => Result): Result {
    this.#enter();
    try {
      return work();
    } finally {
      this.release();
    }
  }

  async holdAsync<Result>(work: () => Promise<Result>): Promise<Result> {
    this.#enter();
    try {
      return await work();
    } finally {
      this.release();
    }
  }

  /** The owner calls this too, for a worker that has exited: it may have died holding the guard. */
  release(): void {
    Atomics.store(this.cells, 0, FREE);
  }

  /** On the owner. Once this resolves, the worker does no more native work. */
  async close(): Promise<void> {
    Atomics.store(this.cells, 1, 1);
    while (Atomics.compareExchange(this.cells, 0, FREE, CLOSED) === HELD) await sleep(1);
  }

  #enter(): void {
    const closing = Atomics.load(this.cells, 1) === 1;
    if (!closing && Atomics.compareExchange(this.cells, 0, FREE, HELD) === FREE) return;
    Atomics.wait(this.cells, 1, 1); // Until it is terminated.
  }
}
