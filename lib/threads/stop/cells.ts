// Node can abort the process when it terminates a thread that is inside a native addon, or awaits one. So the main
// thread and each worker agree, through these cells of shared memory, on the moment at which the worker is terminated.

export const Cell = {
  /** One of `State`. */
  STATE: 0,
  /** 1 once the main thread wants the worker to stop. */
  ASKED: 1,
  /** Rises while the event loop of a worker that was asked still turns. */
  TURNS: 2,
} as const;

export const State = {
  SAFE: 0,
  /** Only the worker sets this, and ends it. */
  MAY_BE_NATIVE: 1,
  /** Only the main thread sets this, in place of SAFE. The worker enters no addon afterwards. */
  TERMINATING: 2,
} as const;

export const createCells = (): Int32Array => new Int32Array(new SharedArrayBuffer(4 * Object.keys(Cell).length));

/** For `Symbol.for`: the key of the global function that the main thread calls on a worker that it has paused. */
export const ON_PAUSE = 'sepal.onPause';
