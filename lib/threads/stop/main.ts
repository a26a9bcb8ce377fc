// The main thread's side of a stop: it waits until the worker may be terminated.
import { Cell, createCells, State } from './cells.js';
import { WorkerDebugger } from './debugger.js';

const CHECK_MS = 50;
/** Time enough for the two pauses that show a thread to be stuck in JavaScript. */
const CHECKS_BEFORE_SET_ASIDE = 6;
const SET_ASIDE_CHECK_MS = 500;

/** Terminates one worker at a moment when it is outside every addon. */
export class SafeStop {
  /** For the worker's `watchAddons`. */
  readonly cells = createCells();
  #debugger: WorkerDebugger | undefined;
  #turns = 0;

  /** Calls `terminate` as soon as that is safe. If that is not soon, it calls `onSetAside` and goes on waiting. */
  async stop(threadId: number, terminate: () => void, onSetAside: () => void): Promise<void> {
    const { cells } = this;
    Atomics.store(cells, Cell.ASKED, 1);
    Atomics.notify(cells, Cell.ASKED);
    for (let checks = 0; !this.#claim();) {
      const timeoutMs = checks < CHECKS_BEFORE_SET_ASIDE ? CHECK_MS : SET_ASIDE_CHECK_MS;
      await Atomics.waitAsync(cells, Cell.STATE, State.MAY_BE_NATIVE, timeoutMs).value;
      if (this.#claim()) break;
      if (this.#isBlocked()) (this.#debugger ??= WorkerDebugger.attach(threadId))?.pause();
      if (++checks === CHECKS_BEFORE_SET_ASIDE) onSetAside();
    }
    await this.#debugger?.answered;
    terminate();
    this.#debugger?.terminated();
  }

  /** Call it when the worker has exited. It ends a `stop`. */
  exited(): void {
    this.#debugger?.close();
    Atomics.store(this.cells, Cell.STATE, State.SAFE);
    Atomics.notify(this.cells, Cell.STATE);
  }

  #claim(): boolean {
    return Atomics.compareExchange(this.cells, Cell.STATE, State.SAFE, State.TERMINATING) !== State.MAY_BE_NATIVE;
  }

  /** Whether the worker's event loop has stood still since the last call. */
  #isBlocked(): boolean {
    const before = this.#turns;
    this.#turns = Atomics.load(this.cells, Cell.TURNS);
    return this.#turns === before;
  }
}
