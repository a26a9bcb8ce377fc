import { channel } from 'node:diagnostics_channel';
import { EventEmitter } from 'node:events';
import { checkSignal, onAbort, settlesWithin } from '../../async.js';
import { invalid, SepalError } from '../../errors.js';
import { checkOptions } from '../../limits.js';
import type { PushOutcome } from '../mesh/events.js';
import { Processors } from '../../compute/main/processors.js';
import type { CancelResult } from '../../compute/types.js';
import { type BroadcastAnswer, broadcastTo } from '../../threads/broadcast.js';
import { sendable } from '../../threads/sendable.js';
import type { Supervisor, ThreadHealth, ThreadObserver } from '../../threads/supervisor.js';
import type { ThreadInfo } from '../../threads/thread.js';
import { checkId, stepIdOf, toContent, toPayload } from '../arguments.js';
import { Handlers } from './handlers.js';
import { closeTimeout, linkBound, poolSettings, type PoolOptions, type PoolSettings } from '../options.js';
import { Pushes } from './pushes.js';
import { Sessions } from './sessions.js';
import { collectStats, type PoolStats } from './stats.js';
import type { AttachOptions, Bytes, OpenArguments, OpenOptions, Read, SendOptions, Sent, Session } from '../types.js';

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

const OPEN_OPTIONS = ['id', 'metadata', 'signal', 'keepMs'];

/** A pool of handler threads, each owning its sessions' queues. Steps are of the type `In`, and replies `Out`. */
export class HandlerPool<In = Bytes, Out = Bytes, Metadata = unknown>
  extends EventEmitter<PoolEvents>
  implements AsyncDisposable
{
  readonly limits: Readonly<PoolSettings>;
  readonly #sessions: Sessions;
  readonly #processors: Processors | undefined;
  readonly #handlers: Handlers;
  readonly #pushes: Pushes;
  #closed: Promise<void> | undefined;

  /** Resolves when every thread is ready. If one cannot start, it rejects and leaves nothing running. */
  static start<In = unknown, Out = unknown, Metadata = unknown>(
    options: PoolOptions & { messages: 'values' },
  ): Promise<HandlerPool<In, Out, Metadata>>;
  static start<In extends Bytes = Bytes, Out extends Bytes = Bytes, Metadata = unknown>(
    options: PoolOptions,
  ): Promise<HandlerPool<In, Out, Metadata>>;
  static async start(options: PoolOptions): Promise<HandlerPool<unknown, unknown>> {
    const pool = new HandlerPool<unknown, unknown>(options);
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
    const limits = (this.limits = Object.freeze(poolSettings(options)));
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
    this.#pushes = new Pushes(this.#sessions, (lane) => this.#handlers.anyFrom(lane));
  }

  /** Resolves when a handler has taken the session. If the last session with its id is ending, it waits for that. */
  open(...options: OpenArguments<Metadata>): Promise<Session<In, Out>>;
  async open(options: OpenOptions = {}): Promise<unknown> {
    this.#checkOpen();
    checkOptions(options, OPEN_OPTIONS);
    const { id, signal } = options;
    checkSignal(signal);
    const checked = sendable('metadata', options.metadata, 'INVALID_ARGUMENT', this.limits.maxPayloadBytes);
    // It is posted later, with its batch, so it must share nothing that the caller could change meanwhile.
    const metadata = checked.isShared ? structuredClone(checked.value) : checked.value;
    const untilMs = performance.now() + this.limits.openTimeoutMs;
    while (id !== undefined && this.#sessions.isEnding(id) && !signal?.aborted) {
      await this.#sessions.waitForEnd(id, signal, untilMs);
      this.#checkOpen();
    }
    const session = this.#sessions.create(options);
    const { opened } = session;
    const reader = session.readers?.first(signal);
    // If its caller leaves before it has the session, nobody will come back for it.
    const unwatch = reader && signal && onAbort(signal, () => session.abort(signal.reason));
    this.#handlers.place(session, metadata, checked.bytes);
    try {
      await opened;
    } finally {
      unwatch?.();
    }
    return reader ?? session;
  }

  /** Gives a session that was opened with `keepMs` to one more reader, whose loop begins after reply number `after`. */
  async attach(id: string, options: AttachOptions = {}): Promise<Session<In, Out>> {
    this.#checkOpen();
    checkOptions(options, ['after', 'signal']);
    return (await this.#sessions.attach(id, options)) as Session<unknown, unknown> as Session<In, Out>;
  }

  /** Offers a step to a session. It waits for the owner's answer, and never for room. */
  async push(sessionId: string, payload: Sent<In>, options?: SendOptions): Promise<PushOutcome> {
    this.#checkOpen();
    const id = checkId('The session id', sessionId);
    const stepId = stepIdOf(options);
    const content = toContent('A payload', payload, this.limits);
    return this.#pushes.push(id, stepId, toPayload(content, options?.transfer));
  }

  /**
   * Gives a frame to a handler unread. There the module's `identify` names its session and step; if that throws, this
   * rejects with INVALID_ARGUMENT. Frames with the same `lane` (0 by default) land on the same handler, and keep their
   * order.
   */
  async pushFrame(frame: Read<In>, options?: { lane?: number; transfer?: boolean }): Promise<PushOutcome> {
    this.#checkOpen();
    const lane = options?.lane ?? 0;
    if (!Number.isSafeInteger(lane) || lane < 0) throw invalid('lane', 'an integer from 0', lane);
    const content = toContent('A frame', frame, this.limits);
    return this.#pushes.pushFrame(toPayload(content, options?.transfer), lane);
  }

  /**
   * Cancels the task that was given this `id` in `session.run` or `session.stream`. `force` replaces the processor of a
   * running task, even of one that was cancelled before, which fails the other tasks and ends the sessions with state
   * there.
   */
  async cancel(id: string, options?: { force?: boolean }): Promise<CancelResult> {
    if (!this.#processors) throw new SepalError('NO_PROCESSOR', 'This pool was started without a `processor`');
    return this.#processors.cancel(id, options);
  }

  /** Calls `onBroadcast(value)` in the module of every running handler and processor, and resolves to their answers. */
  async broadcast<Answer = unknown>(value: unknown): Promise<BroadcastAnswer<Answer>[]> {
    this.#checkOpen();
    const handlers = [...this.#handlers.running].sort((a, b) => a.index - b.index).map(({ thread }) => thread);
    const threads = [...handlers, ...(this.#processors?.threads() ?? [])];
    return (await broadcastTo(threads, sendable('The value', value).value)) as BroadcastAnswer<Answer>[];
  }

  /**
   * Replaces the handler threads one at a time, so that each loads the module afresh. Movable sessions move, and others
   * finish on their old thread. If a new thread cannot start, this rejects, and the old one goes on serving.
   */
  async reload(): Promise<void> {
    this.#checkOpen();
    await this.#handlers.replacements.reload();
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
    return collectStats(this.#sessions, this.#handlers, this.#pushes, this.#processors);
  }

  health(): PoolHealth {
    const threads = this.supervisors().map((supervisor) => supervisor.health());
    return { healthy: !this.#closed && threads.every(({ state, failing }) => state === 'ready' && !failing), threads };
  }

  /**
   * Closes every session, and gives them four fifths of the time to finish. Then it aborts the rest, and tears the
   * modules down. It ends by its deadline, or up to 2 s later if it waits for a processor's hooks or exit.
   */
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

  /** @internal Whether the handler module exports `movable`, for the soak harness. */
  get isMovable(): boolean {
    return [...this.#handlers.running].some(({ isMovable }) => isMovable);
  }

  /** @internal As `reload`, for one thread. The soak harness needs the others to keep their heaps. */
  reloadHandler(index: number): Promise<void> {
    return this.#handlers.replacements.reload([index]);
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
    this.#sessions.forgetAll();
    await this.#processors?.close(leftMs());
  }
}
