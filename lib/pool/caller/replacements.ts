import { setTimeout as sleep } from 'node:timers/promises';
import PQueue from 'p-queue';
import { deferred } from '../../async.js';
import { SepalError } from '../../errors.js';
import type { Supervisor } from '../../threads/supervisor.js';
import type { HandlerThread } from '../handler/thread.js';
import type { PoolLimits } from '../options.js';
import type { HandlerProxy } from './handler-proxy.js';

/** How many threads of one index may drain at once. */
const MAX_DRAINING = 4;
const READY_CHECK_MS = 10;

export interface Replaceable {
  readonly supervisors: readonly Supervisor<HandlerThread>[];
  /** How many handler threads have begun to start. */
  readonly starts: number;
  readonly isClosing: boolean;
  /** The handler of this index that takes new sessions. */
  readyAt(index: number): HandlerProxy | undefined;
}

/** A new thread that dies during its reload has failed to start, even if its module had loaded. */
function startFailure(cause: SepalError): SepalError {
  if (cause.code === 'START_FAILED') return cause;
  return new SepalError('START_FAILED', `The reload stopped, because a new thread went down: ${cause.message}`, {
    cause,
  });
}

/** Replaces handlers that still run. The replacement starts beside the old thread, whose sessions move or finish. */
export class Replacements {
  readonly #handlers: Replaceable;
  readonly #limits: PoolLimits;
  /** By index. */
  readonly #draining: PQueue[];
  readonly #reloads = new PQueue({ concurrency: 1 });
  readonly #retirements = new WeakMap<HandlerProxy, Promise<void>>();

  constructor(handlers: Replaceable, limits: PoolLimits) {
    this.#handlers = handlers;
    this.#limits = limits;
    this.#draining = Array.from({ length: limits.size }, () => new PQueue({ concurrency: MAX_DRAINING }));
  }

  /** Its replacement starts at once, unless MAX_DRAINING of its index are draining. */
  recycle(handler: HandlerProxy, reason: SepalError): void {
    const { index, thread } = handler;
    void this.#draining[index]!.add(async () => {
      if (thread.isDown || this.#handlers.isClosing) return;
      this.#handlers.supervisors[index]!.retire(thread);
      // Sessions that can move must not run out of time while they have nowhere to go.
      if (handler.isMovable) await handler.succeeded.promise;
      await this.#retire(handler, reason);
    });
  }

  /** Resolves when no handler that takes new sessions is older than this call, and movable sessions have moved. */
  reload(indexes: Iterable<number> = this.#handlers.supervisors.keys()): Promise<void> {
    const { starts } = this.#handlers;
    return this.#reloads.add(async () => {
      for (const index of indexes) {
        for (let old; (old = await this.#whenReady(index)).serial <= starts;) await this.#tryToReplace(old);
      }
    });
  }

  async #whenReady(index: number): Promise<HandlerProxy> {
    const { startTimeoutMs } = this.#limits;
    for (const untilMs = performance.now() + startTimeoutMs; ; await sleep(READY_CHECK_MS)) {
      if (this.#handlers.isClosing) throw new SepalError('POOL_CLOSED', 'The pool closed during the reload');
      const handler = this.#handlers.readyAt(index);
      if (handler && this.#handlers.supervisors[index]!.canReplace(handler.thread)) return handler;
      if (performance.now() < untilMs) continue;
      throw new SepalError('START_FAILED', `Handler ${index} was down for ${startTimeoutMs} ms (startTimeoutMs)`);
    }
  }

  /** Rejects if the new thread cannot start, or dies first. It does not wait for sessions that cannot move. */
  #tryToReplace(old: HandlerProxy): Promise<void> {
    const { index, thread } = old;
    const replaced = deferred();
    const fail = (reason: SepalError): void => replaced.reject(startFailure(reason));
    const replace = async (): Promise<void> => {
      const next = await this.#handlers.supervisors[index]!.tryToRetire(thread);
      if (!next) return;
      void next.down.then((reason) => {
        if (reason.code !== 'THREAD_REPLACED' && !this.#handlers.isClosing) fail(reason);
      });
      await old.succeeded.promise;
      if (!old.isMovable) replaced.resolve();
      await this.#retire(old, new SepalError('THREAD_REPLACED', `${thread.name} was replaced by a reload`));
    };
    this.#draining[index]!.add(replace).then(replaced.resolve, fail);
    return replaced.promise;
  }

  /** A thread can ask to be recycled in the middle of a reload, and is still retired only once. */
  #retire(handler: HandlerProxy, reason: SepalError): Promise<void> {
    const { drainTimeoutMs, closeTimeoutMs } = this.#limits;
    if (!this.#retirements.has(handler)) {
      this.#retirements.set(
        handler,
        handler.drain(drainTimeoutMs).then(() => handler.shutDown(closeTimeoutMs, reason)),
      );
    }
    return this.#retirements.get(handler)!;
  }
}
