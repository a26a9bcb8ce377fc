import type { Transferable } from 'node:worker_threads';
import { checkSignal } from '../async.js';
import { usableCpus } from '../cpus.js';
import { invalid } from '../errors.js';
import { MB, type Ranges, resolveLimits } from '../limits.js';
import type { ProcessorOptions } from '../compute/types.js';
import type { Bound } from '../threads/credit.js';
import { MAX_SLOTS } from './leases.js';

/** docs/pool.md says what happens at each of them. */
export interface PoolLimits {
  /** Handler threads. */
  size: number;
  maxSessions: number;
  maxPayloadBytes: number;
  /** Each session's steps, and each session's replies. */
  maxQueueEntries: number;
  maxQueueBytes: number;
  /** Each direction of each link between two threads. */
  maxLinkEntries: number;
  maxLinkBytes: number;
  /** Sends of one session that wait for room. */
  maxWaitingSends: number;
  maxWaitingSendBytes: number;
  /** Pushes on one handler that wait for their session's NEW_SESSION. */
  maxHeldPushes: number;
  maxHeldPushBytes: number;
  holdPushMs: number;
  /** Replies that a session with `keepMs` keeps after they were read. */
  maxKeptReplies: number;
  maxKeptBytes: number;
  /** Of one session with `keepMs`. */
  maxReaders: number;
  /** String step ids that one session remembers. */
  maxRememberedStepIds: number;
  idleTimeoutMs: number;
  lifetimeMs: number;
  /** How long the handler of a closed session may go without taking a step or giving a reply. */
  closeGraceMs: number;
  zombieAfterMs: number;
  /** On one handler. Past it, the thread is drained and replaced. */
  maxZombies: number;
  /** A handler's heap plus external memory, after a collection. Past it, the thread is drained and replaced. */
  recycleAboveBytes: number;
  /** How long the sessions of a handler that is being replaced have to finish. */
  drainTimeoutMs: number;
  maxHeapMb: number;
  freezeTimeoutMs: number;
  startTimeoutMs: number;
  /** How long `open` waits while every handler is down, or for the last session with its id to end. */
  openTimeoutMs: number;
  closeTimeoutMs: number;
}

export interface PoolSettings extends PoolLimits {
  messages: 'bytes' | 'values';
}

export interface PoolOptions extends Partial<PoolLimits> {
  /** The handler module. A path is taken from the working directory. */
  handler: string | URL;
  /** What steps and replies are: bytes, by default, or any values that can be cloned. */
  messages?: PoolSettings['messages'] | undefined;
  /** Cloned to every handler, for its module's `setup`. */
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
