// What happened to each task, by its serial number. It is in shared memory, so it outlives the threads that write it.
const MAX_TASKS = 2 ** 21;

const shared = (Type, length) => new Type(new SharedArrayBuffer(length * Type.BYTES_PER_ELEMENT));

export const createLedger = (handlers, processors) => ({
  /** One cell: how many serial numbers have been given out. */
  taskCount: shared(Int32Array, 1),
  /** The thread id of the handler that submitted it. */
  submitter: shared(Int32Array, MAX_TASKS),
  /** How often `predict` got its first slice. */
  starts: shared(Uint8Array, MAX_TASKS),
  /** 1 once its promise has settled or its stream has ended. */
  settled: shared(Uint8Array, MAX_TASKS),
  /** How often its `onProfile` was called, which is once for each outcome. */
  profiles: shared(Uint8Array, MAX_TASKS),
  /** By index: the thread id of each handler, and the number of sessions that each processor has state for. */
  handlerThreads: shared(Int32Array, handlers),
  sessionsWithState: shared(Int32Array, processors),
});

/** A profile makes the processor measure its calls, so only half of the tasks ask for one. */
export const hasProfile = (serial) => serial % 2 === 0;

export const taskName = (serial) => `task ${serial}`;

/** What each slice of a task adds to its output, and emits. */
export const partOf = (serial, slice) => `${serial}.${slice}`;
