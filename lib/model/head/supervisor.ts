import { deferred, noop } from '../../async.js';
import { SepalError } from '../../errors.js';
import { MB } from '../../limits.js';
import { type Life, Supervisor } from '../../threads/supervisor.js';
import type { Thread } from '../../threads/thread.js';

const START_TIMEOUT_MS = 120_000;

/** A thread that is replaced when it dies. `Client` is how callers talk to one life of it. */
export class Service<Control, Client> {
  readonly supervisor: Supervisor<Control>;
  #client = deferred<Client>();
  #stopped = false;

  constructor(entry: URL, prepare: () => Life<Control>, connect: (thread: Thread<Control>) => Client) {
    this.#client.promise.catch(noop);
    let wasReady = false;
    this.supervisor = new Supervisor({
      kind: 'processor',
      index: 0,
      entry,
      link: { entries: 1024, bytes: 16 * MB },
      startTimeoutMs: START_TIMEOUT_MS,
      freezeTimeoutMs: Infinity,
      maxHeapMb: Infinity,
      observer: {
        ready: noop,
        warn: (reason) => this.#renew(reason),
        exited: (_thread, reason) => {
          if (!wasReady) this.#renew(reason);
          wasReady = false;
        },
      },
      prepare: () => ({
        ...prepare(),
        onReady: (thread) => {
          wasReady = true;
          this.#client.resolve(connect(thread));
        },
        onDown: (reason) => this.#renew(reason),
      }),
    });
  }

  /** Waits for a life that is starting, and rejects if that start fails. */
  get client(): Promise<Client> {
    return this.#client.promise;
  }

  /** Call `stop` even if this rejects. What the thread itself refused, such as a bad file, keeps its code. */
  start(): Promise<void> {
    return this.supervisor.start().catch((error: SepalError) => {
      throw error.cause instanceof SepalError ? error.cause : error;
    });
  }

  stop(reason: SepalError): Promise<void> {
    this.#renew(reason);
    this.#client.reject(reason);
    this.#stopped = true;
    return this.supervisor.stop(reason);
  }

  #renew(reason: SepalError): void {
    if (this.#stopped) return;
    this.#client.reject(reason);
    this.#client = deferred();
    this.#client.promise.catch(noop);
  }
}
