import { setTimeout as sleep } from 'node:timers/promises';
import { enterGuardedCode, leaveGuardedCode, waitForTermination } from '../../threads/stop/worker.js';

const FREE = 0;
const HELD = 1;
const CLOSED = 2;

const [LOCK, IS_CLOSING, HAS_CLEANUP] = [0, 1, 2];
/** How long `close` waits for the cleanup, in polls of 1 ms. A worker that is stuck in other code never runs it. */
const MAX_CLEANUP_POLLS = 200;

/**
 * Terminating a worker that is inside koffi can crash the process, and one that has allocated memory but not yet
 * recorded it leaks. So a worker does native work only while it holds this lock, and the thread that owns the worker
 * closes the lock before terminating it.
 */
export class Guard {
  readonly cells: Int32Array;
  #cleanup: (() => void) | undefined;

  constructor(cells: Int32Array = new Int32Array(new SharedArrayBuffer(12))) {
    this.cells = cells;
  }

  /** On the worker. It does not nest. */
  hold<Result>(work: () => Result): Result {
    this.#enter();
    try {
      return work();
    } finally {
      this.#release();
    }
  }

  async holdAsync<Result>(work: () => Promise<Result>): Promise<Result> {
    this.#enter();
    try {
      return await work();
    } finally {
      this.#release();
    }
  }

  /** On the owner, for a worker that has exited: it may have died holding the guard. */
  abandon(): void {
    Atomics.store(this.cells, HAS_CLEANUP, 0);
    Atomics.store(this.cells, LOCK, FREE);
  }

  #take(): boolean {
    if (Atomics.compareExchange(this.cells, LOCK, FREE, HELD) !== FREE) return false;
    enterGuardedCode();
    return true;
  }

  #release(): void {
    leaveGuardedCode(); // First, so that an owner who gets the guard finds the thread safe to terminate.
    Atomics.store(this.cells, LOCK, FREE);
  }

  /** On the worker. `cleanup` runs there when the guard is closed, to release what no other thread can. */
  onClose(cleanup: () => void): void {
    this.#cleanup = cleanup;
    Atomics.store(this.cells, HAS_CLEANUP, 1);
    void Promise.resolve(Atomics.waitAsync(this.cells, IS_CLOSING, 0).value).then(() => this.#cleanUp());
  }

  #cleanUp(): void {
    if (!this.#cleanup || !this.#take()) return;
    this.#cleanup();
    this.#cleanup = undefined;
    Atomics.store(this.cells, HAS_CLEANUP, 0);
    this.#release();
  }

  /** On the owner. Once this resolves, the worker does no more native work. */
  async close(): Promise<void> {
    const { cells } = this;
    Atomics.store(cells, IS_CLOSING, 1);
    Atomics.notify(cells, IS_CLOSING);
    for (let polls = 0; ; await sleep(1)) {
      if (Atomics.load(cells, LOCK) === HELD) continue;
      if (Atomics.load(cells, HAS_CLEANUP) === 1 && polls++ < MAX_CLEANUP_POLLS) continue;
      if (Atomics.compareExchange(cells, LOCK, FREE, CLOSED) !== HELD) return;
    }
  }

  #enter(): void {
    const isClosing = Atomics.load(this.cells, IS_CLOSING) === 1;
    if (!isClosing && this.#take()) return;
    this.#cleanUp();
    waitForTermination();
  }
}
