import type { Bound } from '../../threads/credit.js';
import type { ProcessorLimits } from '../types.js';
import { sharedBigInts, sharedFloats, sharedInts } from './arrays.js';
import { sharedNow } from './clock.js';

/**
 * One handler's tasks, in shared memory, so that any thread can see or cancel one while `predict` computes.
 * A task has a slot, which is its index in each column.
 *
 * A thread may die between any two statements, so nothing is locked, and no total has two writers.
 */
export interface TaskTable {
  /** A phase and flags, under a serial number that changes whenever the slot is used again. */
  readonly state: Int32Array;
  /** What a stream's reader has not taken. The processor adds, and the handler subtracts. */
  readonly unreadParts: Int32Array;
  readonly unreadBytes: Int32Array;
  /** When a stream last got room. */
  readonly roomAtMs: Float64Array;

  // The handler writes these before it queues the task.
  /** The life of a processor that the task was sent to, or 0. */
  readonly life: Int32Array;
  readonly bytes: Float64Array;
  readonly priority: Float64Array;
  readonly limitMs: Float64Array;
  readonly submittedAtMs: Float64Array;
  /** Its session's number, what that has reserved, and how long it took to send this after its last task had ended. */
  readonly session: Float64Array;
  readonly sessionBytes: Float64Array;
  readonly turnaroundMs: Float64Array;
  /** STREAMED and PROFILED. */
  readonly wants: Int32Array;
  /** The hash of its id, or 0 if it has none. */
  readonly idHash: Float64Array;

  // The processor writes these from the task's first call on.
  /** What is left to do. */
  readonly cost: Float64Array;
  /** The number of its call, the same for all tasks of a batch. */
  readonly call: Float64Array;
  /** When its call began. Infinity while it waits, and the time of its end once it is done. */
  readonly sinceMs: Float64Array;
  /** Of the calls that have ended. */
  readonly runningMs: Float64Array;
  readonly slices: Float64Array;
  /** NaN until measured. */
  readonly cpuMs: Float64Array;
  readonly peakBytes: Float64Array;
  /** How long its call has waited for readers, and since when it does so now, or 0. */
  readonly pausedMs: Float64Array;
  readonly pausedAtMs: Float64Array;

  // The handler's own figures.
  /** Finds a slot by `idHash`. See names.ts. */
  readonly idIndex: Int32Array;
  /** By `Total`. */
  readonly totals: Float64Array;
  /** By `COUNTS`. They go on from one handler that has this table to the next. */
  readonly counts: Float64Array;
  /** By processor: the cost and the number of unanswered tasks, and the sessions that must stay there. */
  readonly loadCost: Float64Array;
  readonly loadTasks: Float64Array;
  readonly loadSessions: Float64Array;
  /** By processor: bytes of its budget, and the number of the oldest reservation that waits for more, or 0. */
  readonly reservedBytes: BigInt64Array;
  readonly firstWaiting: BigInt64Array;
}

/** `TASKS`, `BYTES` and `COST` are of unanswered tasks, those that run included, but not those cancelled in the queue. */
export enum Total {
  USED_SLOTS,
  TASKS,
  BYTES,
  COST,
  NAMED_TASKS,
  /** How far an entry of `idIndex` may be from the place that its hash gives. */
  LONGEST_PROBE,
  SESSIONS,
  WAITING_RESERVATIONS,
}
const TOTALS = 8;

export const COUNTS = {
  admitted: 0,
  rejected: 1,
  completed: 2,
  failed: 3,
  cancelled: 4,
  timedOut: 5,
  refusedReservations: 6,
} as const;

export enum Phase {
  FREE,
  QUEUED,
  RUNNING,
  SUSPENDED,
  /** It ran, and will not run again. */
  DONE,
}

const PHASE = 7;
export const CANCELLED = 8;
/** Always together with CANCELLED. */
export const TIMED_OUT = 16;
const SERIAL = 32;

export const STREAMED = 1;
export const PROFILED = 2;

const MAX_RUNNING_TASKS = 2 ** 20;

export const phaseOf = (state: number): Phase => state & PHASE;
export const serialOf = (state: number): number => state & -SERIAL;
export const nextSerial = (state: number): number => (serialOf(state) + SERIAL) | 0;
export const hasBegun = (state: number): boolean => phaseOf(state) >= Phase.RUNNING;

/** Queued or suspended, and still wanted. */
export function isWaiting(state: number): boolean {
  const own = state & (SERIAL - 1);
  return own === Phase.QUEUED || own === Phase.SUSPENDED;
}

/** As many again as the queue holds, because a cancelled task keeps its slot until its processor has dropped it. */
export const slotCount = ({ maxQueuedTasks, count, concurrency, maxBatchSize }: ProcessorLimits): number =>
  2 * maxQueuedTasks + Math.min(count * concurrency * maxBatchSize, MAX_RUNNING_TASKS);

export function createTable(slots: number, processors: number): TaskTable {
  const column = (): Float64Array => sharedFloats(slots);
  return {
    state: sharedInts(slots),
    unreadParts: sharedInts(slots),
    unreadBytes: sharedInts(slots),
    roomAtMs: column(),
    life: sharedInts(slots),
    bytes: column(),
    priority: column(),
    limitMs: column(),
    submittedAtMs: column(),
    session: column(),
    sessionBytes: column(),
    turnaroundMs: column(),
    wants: sharedInts(slots),
    idHash: column(),
    cost: column(),
    call: column(),
    sinceMs: column(),
    runningMs: column(),
    slices: column(),
    cpuMs: column(),
    peakBytes: column(),
    pausedMs: column(),
    pausedAtMs: column(),
    idIndex: sharedInts(2 * slots),
    totals: sharedFloats(TOTALS),
    counts: sharedFloats(Object.keys(COUNTS).length),
    loadCost: sharedFloats(processors),
    loadTasks: sharedFloats(processors),
    loadSessions: sharedFloats(processors),
    reservedBytes: sharedBigInts(processors),
    firstWaiting: sharedBigInts(processors),
  };
}

export function total(tables: readonly TaskTable[], which: Total): number {
  let sum = 0;
  for (const table of tables) sum += table.totals[which]!;
  return sum;
}

export function forEachTask(
  tables: readonly TaskTable[],
  visit: (table: TaskTable, slot: number, state: number) => void,
): void {
  for (const table of tables) {
    for (let slot = 0, used = table.totals[Total.USED_SLOTS]!; slot < used; slot++) {
      const state = Atomics.load(table.state, slot);
      if (phaseOf(state) !== Phase.FREE) visit(table, slot, state);
    }
  }
}

/** False if the state is no longer `from`. */
export const changeState = (table: TaskTable, slot: number, from: number, to: number): boolean =>
  Atomics.compareExchange(table.state, slot, from, to) === from;

/** Moves the task that has `serial` to a phase, and keeps its flags. Returns its state before. */
export function setPhase(table: TaskTable, slot: number, serial: number, phase: Phase): number {
  for (;;) {
    const state = Atomics.load(table.state, slot);
    if (serialOf(state) !== serial || changeState(table, slot, state, (state & ~PHASE) | phase)) return state;
  }
}

/**
 * From here on the task never begins, `task.cancelled` is true, and its stream has room. Only for the slot's owner:
 * its handler, or the main thread once that is gone. Returns the state before.
 */
export function cancelSlot(table: TaskTable, slot: number): number {
  table.roomAtMs[slot] = sharedNow();
  const state = Atomics.or(table.state, slot, CANCELLED);
  giveRoom(table, slot, Atomics.load(table.unreadParts, slot), Atomics.load(table.unreadBytes, slot));
  return state;
}

export const isFull = (window: Bound, parts: number, bytes: number): boolean =>
  parts >= window.entries || bytes >= window.bytes;

export const isStreamFull = (table: TaskTable, slot: number, window: Bound): boolean =>
  isFull(window, Atomics.load(table.unreadParts, slot), Atomics.load(table.unreadBytes, slot));

/** Also wakes a processor that is blocked in `emit`. */
export function giveRoom(table: TaskTable, slot: number, parts: number, bytes: number): void {
  table.roomAtMs[slot] = sharedNow();
  Atomics.sub(table.unreadBytes, slot, bytes);
  Atomics.sub(table.unreadParts, slot, parts);
  Atomics.notify(table.unreadParts, slot);
}

export interface FoundTask {
  readonly table: TaskTable;
  readonly slot: number;
  readonly state: number;
}
