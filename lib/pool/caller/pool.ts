import { channel } from 'node:diagnostics_channel';
import { EventEmitter } from 'node:events';
import { onAbort, settlesWithin } from '../../async.js';
import { invalid, SepalError } from '../../errors.js';
import { checkOptions } from '../../limits.js';
import type { PushOutcome } from '../mesh/events.js';
import { Processors } from '../../compute/main/processors.js';
import type { CancelResult } from '../../compute/types.js';
import { sendable } from '../../threads/sendable.js';
import type { Supervisor, ThreadHealth, ThreadObserver } from '../../threads/supervisor.js';
import type { ThreadInfo } from '../../threads/thread.js';
import { checkId, stepIdOf, toBytes, toPayload } from '../arguments.js';
import { Handlers } from './handlers.js';
import { closeTimeout, linkBound, type PoolLimits, poolLimits, type PoolOptions } from '../options.js';
import { Pushes } from './pushes.js';
import { Sessions } from './sessions.js';
import { collectStats, type PoolStats } from './stats.js';
import type { OpenOptions, SendOptions, Session } from '../types.js';

export interface PoolEvents {
  threadReady: [thread: ThreadInfo];
  threadExit: [thread: ThreadInfo, reason: SepalError];
  /** A session broke for a reason that its caller did not ask for. */
  sessionError: [error: SepalError, sessionId: string];
  warning: [warning: SepalError];
}

export interface PoolHealth {
  /** The pool is open, every thread is ready, and none keeps dying. */
  healthy: boolean;
  threads: ThreadHealth[];
}

/** For leak checks, which cannot otherwise find a pool that somebody forgot to close. */
const started = channel('sepal:pool');

/** Of the time that `close` has, this much is for sessions to finish. The rest is for `finally` and `teardown`. */
const DRAIN_SHARE = 0.8;

const OPEN_OPTIONS = ['id', 'metadata', 'signal'];

/** A pool of handler threads, each owning its sessions' queues. */
export class HandlerPool extends EventEmitter<PoolEvents> implements AsyncDisposable {
  readonly limits: Readonly<PoolLimits>;
  readonly #sessions: Sessions;
  readonly #processors: Processors | undefined;
  readonly #handlers: Handlers;
  readonly #pushes: Pushes;
  #closed: Promise<void> | undefined;

  /** Resolves when every thread is ready. If one cannot start, it rejects and leaves nothing running. */
  static async start(options: PoolOptions): Promise<HandlerPool> {
    const pool = new HandlerPool(options);
    const unwatch = options.signal && onAbort(options.signal, () => void pool.destroy());
    const checkWanted = (): void => {
      if (!options.signal?.aborted) return;
      throw new SepalError('CALL_ABORTED', "The pool's start was aborted", { cause: options.signal.reason });
    };
    try {
      checkWanted();
      await pool.#processors?.start();
      checkWanted();
      await Promise.all(pool.#handlers.supervisors.map((supervisor) => supervisor.start()));
      checkWanted();
    } catch (error) {
      await pool.destroy();
      checkWanted();
      throw error;
    } finally {
      unwatch?.();
    }
    started.publish({ pool, openSessions: () => [...pool.#sessions.byId.keys()] });
    return pool;
  }

  private constructor(options: PoolOptions) {
    super();
    const limits = (this.limits = Object.freeze(poolLimits(options)));
    // Listeners run in a microtask of their own, so one that throws cannot leave the pool half-way through a change.
    const observer: ThreadObserver = {
      ready: (thread) => queueMicrotask(() => this.emit('threadReady', thread)),
      exited: (thread, reason) => queueMicrotask(() => this.emit('threadExit', thread, reason)),
      warn: (warning) => queueMicrotask(() => this.emit('warning', warning)),
    };
    const { startTimeoutMs, maxPayloadBytes } = limits;
    const shared = { link: linkBound(limits), startTimeoutMs, maxPayloadBytes, observer };
    this.#sessions = new Sessions(limits, (error, id) => queueMicrotask(() => this.emit('sessionError', error, id)));
    this.#processors = options.processor === undefined ? undefined : new Processors(options.processor, shared);
    this.#handlers = new Handlers(options, this.#sessions, this.#processors, observer);
    this.#pushes = new Pushes(this.#sessions, this.#handlers);
  }

  /** Resolves when a handler has taken the session. */
  async open(options: OpenOptions = {}): Promise<Session> {
    this.#checkOpen();
    checkOptions(options, OPEN_OPTIONS);
    const metadata = sendable('metadata', options.metadata, 'INVALID_ARGUMENT', this.limits.maxPayloadBytes);
    const session = this.#sessions.create(options);
    const { opened } = session;
    this.#handlers.place(session, metadata.value, metadata.bytes);
    await opened;
    return session;
  }

  /** Offers a step to a session. It waits for the owner's answer, and never for room. */
  async push(sessionId: string, payload: Uint8Array | string, options?: SendOptions): Promise<PushOutcome> {
    this.#checkOpen();
    const id = checkId('The session id', sessionId);
    const stepId = stepIdOf(options);
    const bytes = toBytes('A payload', payload, this.limits.maxPayloadBytes);
    return this.#pushes.push(id, stepId, toPayload(bytes, options?.transfer));
  }

  /**
   * Gives a frame to a handler unread. There the module's `identify` names its session and step.
   * Frames with the same `lane` land on the same handler, and so keep their order.
   */
  async pushFrame(frame: Uint8Array, options?: { lane?: number; transfer?: boolean }): Promise<PushOutcome> {
    this.#checkOpen();
    const lane = options?.lane ?? 0;
    if (!Number.isSafeInteger(lane) || lane < 0) throw invalid('lane', 'an integer from 0', lane);
    const bytes = toBytes('A frame', frame, this.limits.maxPayloadBytes);
    return this.#pushes.pushFrame(toPayload(bytes, options?.transfer), lane);
  }

  /** Cancels the task that was given this `id` in `session.run` or `session.stream`. */
  async cancel(id: string, options?: { force?: boolean }): Promise<CancelResult> {
    if (!this.#processors) throw new SepalError('NO_PROCESSOR', 'This pool was started without a `processor`');
    return this.#processors.cancel(id, options);
  }

  /** Calls `onBroadcast(value)` in the module of every running handler and processor, and waits for them all. */
  async broadcast(value: unknown): Promise<void> {
    this.#checkOpen();
    const copy = sendable('The value', value).value;
    const calls = [...this.#handlers.running].map(({ thread }) => thread.control.broadcast(copy));
    const results = await Promise.allSettled([...calls, this.#processors?.broadcast(copy)]);
    for (const result of results) if (result.status === 'rejected') throw result.reason;
  }

  /** Terminates one thread now, and resolves when it has exited. It is replaced as after any other death. */
  async restart(thread: ThreadInfo): Promise<void> {
    this.#checkOpen();
    const supervisor = this.supervisors().find((candidate) => {
      const { kind, index } = candidate.health();
      return kind === thread?.kind && index === thread.index;
    });
    if (!supervisor) throw invalid('The thread', 'one that health() lists', thread);
    await supervisor.restart();
  }

  stats(): Promise<PoolStats> {
    return collectStats(this.#sessions, this.#handlers, this.#pushes.counters, this.#processors);
  }

  health(): PoolHealth {
    const threads = this.supervisors().map((supervisor) => supervisor.health());
    return { healthy: !this.#closed && threads.every(({ state, failing }) => state === 'ready' && !failing), threads };
  }

  /** Closes every session, lets queued steps run, and tears the modules down. It ends by its deadline. */
  async close(options?: { timeoutMs?: number }): Promise<void> {
    checkOptions(options, ['timeoutMs']);
    const timeoutMs = closeTimeout(options?.timeoutMs, this.limits);
    return (this.#closed ??= this.#stop(timeoutMs));
  }

  /** Terminates every thread now, also during `close`. No `finally` and no `teardown` runs. */
  async destroy(): Promise<void> {
    const stopped = this.#stop(0);
    await Promise.all([stopped, (this.#closed ??= stopped)]);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** @internal Every supervised thread, for the soak harness. */
  supervisors(): Supervisor[] {
    return [...(this.#handlers.supervisors as Supervisor[]), ...(this.#processors?.supervisors() ?? [])];
  }

  #checkOpen(): void {
    if (this.#closed) throw new SepalError('POOL_CLOSED', 'The pool is closed');
  }

  async #stop(timeoutMs: number): Promise<void> {
    const deadlineMs = performance.now() + timeoutMs;
    const leftMs = (): number => Math.max(0, deadlineMs - performance.now());
    this.#handlers.stopReplacing();
    this.#processors?.stopReplacing();
    if (timeoutMs > 0) await settlesWithin(this.#sessions.drain(), timeoutMs * DRAIN_SHARE);
    for (const session of this.#sessions.byId.values()) session.cancel('POOL_CLOSED');
    const handlersMs = this.#processors ? leftMs() / 2 : leftMs();
    await this.#handlers.stop(handlersMs, new SepalError('POOL_CLOSED', 'The pool closed'));
    await this.#processors?.close(leftMs());
  }
}
