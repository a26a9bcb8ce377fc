import { deferred, noop } from '../../async.js';
import { SepalError } from '../../errors.js';
import { ownFile } from '../../own-file.js';
import { type Life, Supervisor } from '../../threads/supervisor.js';
import type { Probeable } from '../../threads/thread.js';
import { HeadConnection } from './connection.js';
import { type HeadControl, START_TIMEOUT_MS } from './protocol.js';

/** Keeps the head's thread running, and gives callers the connection to its current life. */
export class HeadSupervisor {
  readonly #supervisor: Supervisor<HeadControl>;
  #connection = deferred<HeadConnection>();
  #thread: Probeable | undefined;
  #stopped = false;

  constructor(prepare: () => Life<HeadControl>) {
    this.#connection.promise.catch(noop);
    this.#supervisor = new Supervisor({
      kind: 'processor',
      index: 0,
      entry: ownFile('model/head/head-thread.js'),
      link: { entries: 1, bytes: 1 }, // The head makes only control calls.
      startTimeoutMs: START_TIMEOUT_MS,
      freezeTimeoutMs: Infinity,
      maxHeapMb: Infinity,
      observer: {
        ready: noop,
        // If `prepare` throws, this is the only report.
        warn: (reason) => void (reason.code === 'START_FAILED' && this.#failWaiters(reason)),
        exited: noop,
      },
      prepare: () => {
        const life = prepare();
        let wasReady = false;
        return {
          ...life,
          onReady: (thread) => {
            wasReady = true;
            this.#thread = thread;
            this.#connection.resolve(new HeadConnection(thread));
          },
          onDown: (reason) => this.#failWaiters(reason),
          afterExit: async (reason) => {
            await life.afterExit?.(reason);
            if (!wasReady) this.#failWaiters(reason);
          },
        };
      },
    });
  }

  /** Waits for a life that is starting, and rejects if that start fails. */
  get connection(): Promise<HeadConnection> {
    return this.#connection.promise;
  }

  /** Undefined unless it is ready. */
  get thread(): Probeable | undefined {
    return this.#thread;
  }

  /** Call `stop` even if this rejects. What the thread itself refused, such as a bad file, keeps its code. */
  start(): Promise<void> {
    return this.#supervisor.start().catch((error: SepalError) => {
      throw error.cause instanceof SepalError ? error.cause : error;
    });
  }

  stop(reason: SepalError): Promise<void> {
    this.#failWaiters(reason);
    this.#connection.reject(reason);
    this.#stopped = true;
    return this.#supervisor.stop(reason);
  }

  /** Rejects those who wait for a connection. Later callers wait for the next life. */
  #failWaiters(reason: SepalError): void {
    if (this.#stopped) return;
    this.#thread = undefined;
    this.#connection.reject(reason);
    this.#connection = deferred();
    this.#connection.promise.catch(noop);
  }
}
