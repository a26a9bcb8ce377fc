import type { Transferable } from 'node:worker_threads';
import { checkSignal } from '../async.js';
import { usableCpus } from '../cpus.js';
import { invalid } from '../errors.js';
import { MB, type Ranges, resolveLimits } from '../limits.js';
import type { ProcessorOptions } from '../compute/types.js';
import type { Bound } from '../threads/credit.js';
import { MAX_SLOTS } from './leases.js';

/**
 * A time may be Infinity, except for `holdPushMs`. An empty queue or link takes any one payload, even one that is over
 * its own limit in bytes.
 */
export interface PoolLimits {
  /** Handler threads, at most 128. By default the number of CPUs, within a container's quota, from 2 to 8. */
  size: number;
  /** 262,144 by default. Past it, `open` fails with TOO_MANY_SESSIONS. */
  maxSessions: number;
  /**
   * Of a payload, `metadata`, a task's input or a state that moves: 64 MB by default. A value counts with its
   * approximate size, and a view in it with its whole buffer.
   */
  maxPayloadBytes: number;
  /** Of each session's steps, and of its replies: 1,024 by default. A send or a reply then waits; a push is refused. */
  maxQueueEntries: number;
  /** The same in bytes: 16 MB by default. */
  maxQueueBytes: number;
  /**
   * Messages on their way from one thread to another: 1,024 by default. Past it, all is as with a full queue.
   * Unanswered pushes, and those that wait for a move, each have a separate allowance of this size.
   */
  maxLinkEntries: number;
  /** The same in bytes: 16 MB by default. */
  maxLinkBytes: number;
  /** Sends of one session that wait for room: 16,384 by default. Past it, `send` fails with TOO_MANY_SENDS. */
  maxWaitingSends: number;
  /** The same in bytes: 64 MB by default. */
  maxWaitingSendBytes: number;
  /** Pushes on one thread that wait for their session to open: 256 by default. More are `unknown-session`. */
  maxHeldPushes: number;
  /** The same in bytes: 4 MB by default. */
  maxHeldPushBytes: number;
  /** How long a push waits for its session to open: 200 ms by default, and at most 60 s. */
  holdPushMs: number;
  /**
   * Replies that a session with `keepMs` keeps after they were read: 1,024 by default. Asking for older ones fails with
   * REPLIES_GONE, and a reader that falls this far behind the fastest gets READER_BEHIND.
   */
  maxKeptReplies: number;
  /** The same in bytes: 16 MB by default. */
  maxKeptBytes: number;
  /** Of one session with `keepMs`: 256 by default. Past it, `attach` fails with TOO_MANY_READERS. */
  maxReaders: number;
  /** String step ids that one session remembers: 8,192 by default. See `StepId`. */
  maxRememberedStepIds: number;
  /**
   * Ends a session that has been idle for this long. Time in a step or a task is not idle, but waiting for replies to
   * be read is. No limit by default.
   */
  idleTimeoutMs: number;
  /** Ends a session that has been open for this long. No limit by default. */
  lifetimeMs: number;
  /**
   * Ends a closed session whose handler takes no step, gives no reply and has no task for this long: 30 s by default.
   */
  closeGraceMs: number;
  /** A handler that still runs this long after its session ended is a zombie, and causes a warning: 5 s by default. */
  zombieAfterMs: number;
  /** On one thread: 100 by default. Past it, the thread is replaced as in a reload. */
  maxZombies: number;
  /**
   * A thread whose heap and external memory are above this after a collection is replaced as in a reload. Keep it well
   * above what a thread's sessions hold, because that moves with them. No limit by default.
   */
  recycleAboveBytes: number;
  /**
   * How long a thread that is being replaced waits for its sessions to finish, or for the next of them to move: 30 s by
   * default. Those that are left end with THREAD_REPLACED.
   */
  drainTimeoutMs: number;
  /** A thread whose heap passes this dies with OUT_OF_MEMORY. Buffers do not count. Node's own limit by default. */
  maxHeapMb: number;
  /** A thread that neither runs its event loop nor begins a step for this long is terminated: 10 s by default. */
  freezeTimeoutMs: number;
  /** How long a thread may take to start: 30 s by default. Past it, the start fails with START_FAILED. */
  startTimeoutMs: number;
  /**
   * How long `open` waits while every handler is down (NO_HANDLER), or for the last session with its id to end
   * (SESSION_EXISTS): 10 s by default. A later `open` no longer waits for a handler whose session has ended.
   */
  openTimeoutMs: number;
  /** How long `pool.close()` may take, unless it is given a `timeoutMs`: 10 s by default. */
  closeTimeoutMs: number;
}

export interface PoolSettings extends PoolLimits {
  messages: 'bytes' | 'values';
}

export interface PoolOptions extends Partial<PoolLimits> {
  /**
   * The handler module. A path is taken from the working directory. Beside its default export, it may have:
   * - `setup(data, { index, data })`, before each thread takes work. The second `data` is from `handlerData`.
   * - `teardown()`, when the pool closes or the thread is replaced, and before listeners of the process's `exit`. It
   *   does not run after the thread dies, or on `destroy()`.
   * - `identify(frame, pushed)`, `onBroadcast(value)` and `movable`.
   */
  handler: string | URL;
  /**
   * What steps and replies are: bytes, by default, or any values that can be cloned, up to 1,000 levels deep. A Buffer
   * arrives as a Uint8Array.
   */
  messages?: PoolSettings['messages'] | undefined;
  /**
   * Cloned to every handler, for its module's `setup`. Like `metadata`, a broadcast and a task's values, it may be
   * 2,000 levels deep. From about 1,700, the main thread may refuse one that holds a sparse array or a class's
   * instance.
   */
  data?: unknown;
  /** Called before each start of a handler thread, for start-up data of its own that may hold ports. */
  handlerData?: (index: number) => { data: unknown; transfer?: Transferable[] };
  /** Gives up a start that is under way. It has no effect afterwards. */
  signal?: AbortSignal | undefined;
  processor?: ProcessorOptions;
}

const DEFAULTS: PoolLimits = {
  size: Math.max(2, Math.min(8, usableCpus())),
  maxSessions: 262_144,
  maxPayloadBytes: 64 * MB,
  maxQueueEntries: 1024,
  maxQueueBytes: 16 * MB,
  maxLinkEntries: 1024,
  maxLinkBytes: 16 * MB,
  maxWaitingSends: 16_384,
  maxWaitingSendBytes: 64 * MB,
  // A quarter of a link, so that pushes to unknown sessions cannot take all of its room.
  maxHeldPushes: 256,
  maxHeldPushBytes: 4 * MB,
  holdPushMs: 200,
  maxKeptReplies: 1024,
  maxKeptBytes: 16 * MB,
  maxReaders: 256,
  maxRememberedStepIds: 8192,
  idleTimeoutMs: Infinity,
  lifetimeMs: Infinity,
  closeGraceMs: 30_000,
  zombieAfterMs: 5_000,
  maxZombies: 100,
  recycleAboveBytes: Infinity,
  drainTimeoutMs: 30_000,
  maxHeapMb: Infinity,
  freezeTimeoutMs: 10_000,
  startTimeoutMs: 30_000,
  openTimeoutMs: 10_000,
  closeTimeoutMs: 10_000,
};

/** Credit is counted in 32 bits. Two threads that add at once can overfill a queue by one payload, which must fit. */
const CREDIT_RANGE = [1, 1000 * MB] as const;

const RANGES: Ranges<PoolLimits> = {
  size: [1, 128],
  maxSessions: [1, MAX_SLOTS],
  maxPayloadBytes: CREDIT_RANGE,
  maxQueueEntries: CREDIT_RANGE,
  maxQueueBytes: CREDIT_RANGE,
  maxLinkEntries: CREDIT_RANGE,
  maxLinkBytes: CREDIT_RANGE,
  holdPushMs: [0, 60_000],
  maxZombies: [0, Infinity],
  closeTimeoutMs: [0, Infinity],
};

export function poolSettings(options: PoolOptions): PoolSettings {
  if (typeof options !== 'object' || options === null) throw invalid("The pool's options", 'an object', options);
  const { handlerData, messages = 'bytes' } = options;
  checkSignal(options.signal);
  if (handlerData !== undefined && typeof handlerData !== 'function')
    throw invalid('handlerData', 'a function', handlerData);
  if (messages !== 'bytes' && messages !== 'values') throw invalid('messages', `'bytes' or 'values'`, messages);
  const others = ['handler', 'messages', 'data', 'handlerData', 'processor', 'signal'];
  return { ...resolveLimits(options, DEFAULTS, others, RANGES), messages };
}

export const closeTimeout = (timeoutMs: number | undefined, limits: PoolLimits): number =>
  resolveLimits({ timeoutMs }, { timeoutMs: limits.closeTimeoutMs }, [], { timeoutMs: [0, Infinity] }).timeoutMs;

export const linkBound = (limits: PoolLimits): Bound => ({
  entries: limits.maxLinkEntries,
  bytes: limits.maxLinkBytes,
});
