import { MessageChannel, type MessagePort, type Transferable, type Worker } from 'node:worker_threads';
import type { Piscina } from 'piscina';
import { deferred } from '../async.js';
import { type ErrorCode, fieldOf, messageOf, SepalError } from '../errors.js';
import { unpackThrown } from './clone.js';
import { type ControlCalls, ControlPort } from './control.js';
import type { Bound } from './credit.js';
import { type ExitMessage, unreadable } from './fatal.js';
import { createLink, type LinkEnd } from './link.js';
import { START_GRACE_MS } from './piscina.js';
import type { ThreadTask } from './serve.js';
import { allowStdioPipes } from './stdio.js';
import { SafeStop } from './stop/main.js';

export interface ThreadInfo {
  readonly kind: 'handler' | 'processor';
  /** Among the threads of its kind, from 0. A replacement keeps it. */
  readonly index: number;
}

export interface ThreadOptions extends ThreadInfo {
  /** A file whose default export was made by `serveThread`. */
  readonly entry: URL;
  readonly link: Bound;
  readonly startTimeoutMs: number;
  /** Infinity for a thread that may compute for any length of time. */
  readonly freezeTimeoutMs: number;
  /** The user's module that it loads, for messages. */
  readonly module?: string;
  /** Awaited before the thread is terminated. It must not reject. */
  readonly beforeTerminate?: (() => Promise<void>) | undefined;
}

/** What the soak harness needs of a thread to measure it. */
export type Probeable = Pick<Thread, 'threadId' | 'exited' | 'probe' | 'unwatched'>;

/** The watchdog counts timer ticks, not clock time, so a blocked main thread does not make a worker look frozen. */
const CHECKS_PER_TIMEOUT = 4;

/** One life of one worker thread, seen from the main thread. `Control` is what its `serveThread` returns. */
export class Thread<Control = object> {
  readonly info: ThreadInfo;
  /** The main thread's end of the thread's link. The supervisor closes it after the thread has exited. */
  readonly link: LinkEnd;
  /** Rejects with START_FAILED. */
  readonly ready: Promise<void>;
  readonly #down = deferred<SepalError>();
  readonly #exited = deferred();
  readonly #ended = deferred<'exited' | 'set-aside'>();
  readonly #safeStop = new SafeStop();
  readonly #options: ThreadOptions;
  readonly #abort = new AbortController();
  readonly #port: ControlPort<Control>;
  readonly #worker: Worker;
  readonly #started = new Int32Array(new SharedArrayBuffer(4));
  readonly #graceEndsAtMs = performance.now() + START_GRACE_MS;
  #watchdog: NodeJS.Timeout | undefined;
  /** While there are any, the watchdog counts no missed check. */
  #unwatchedCalls = 0;
  #reason: SepalError | undefined;

  /** `piscina` must have no thread. It starts one for this task, and terminates it when the task is aborted. */
  constructor(piscina: Piscina, options: ThreadOptions, data: unknown, transfer: readonly Transferable[]) {
    this.info = { kind: options.kind, index: options.index };
    this.#options = options;
    const [near, far] = createLink(options.link);
    const { port1, port2 } = new MessageChannel();
    this.link = near;
    this.#port = new ControlPort(port1);

    const pulse = new Int32Array(new SharedArrayBuffer(4));
    const pulseMs = options.freezeTimeoutMs / CHECKS_PER_TIMEOUT / 2;
    const [entry, started, stopCells] = [options.entry.href, this.#started, this.#safeStop.cells];
    const task: ThreadTask<unknown> = { entry, data, link: far, control: port2, pulse, pulseMs, started, stopCells };
    const transferList = [far.port, port2, ...transfer] as MessagePort[];
    const ended = piscina.run(task, { transferList, signal: this.#abort.signal });
    const worker = (this.#worker = piscina.threads[0]!);
    allowStdioPipes(worker);
    // Both are needed: piscina keeps the thread if its task fails unrun, and never fails the task if the boot fails.
    ended.catch((error: unknown) => {
      this.#died(error);
      void worker.terminate();
    });
    worker.once('error', (error) => this.#died(error));
    let last: ExitMessage | undefined;
    worker.on('message', (message?: ExitMessage) => message?.sepalExitCause && (last ??= message));
    // If an answer cannot be read, its call would never settle. So that counts as the thread's death.
    const lost = (error: Error): void => void this.terminate(this.#deathBy(unreadable(error)));
    worker.on('messageerror', lost);
    port1.on('messageerror', lost);
    worker.once('exit', (code) => {
      this.#died(last ? unpackThrown(last.sepalExitCause) : new Error(`it exited with code ${code}`), last?.note);
      this.#abort.abort();
      Atomics.notify(this.#started, 0); // Releases a `terminate` that waits for the start.
      this.#safeStop.exited();
      // A task that never reached its thread leaves its ports here.
      for (const port of transferList) port.close?.();
      this.#exited.resolve();
      this.#ended.resolve('exited');
    });
    this.ready = this.#start(pulse);
  }

  get name(): string {
    const { kind, index } = this.info;
    return { handler: `Handler ${index}`, processor: `Processor ${index}` }[kind];
  }

  get threadId(): number {
    return this.#worker.threadId;
  }

  /** Resolves with the reason as soon as the thread takes no more work. Its last messages may still be unread. */
  get down(): Promise<SepalError> {
    return this.#down.promise;
  }

  get isDown(): boolean {
    return this.#reason !== undefined;
  }

  /** After this, the thread touches no shared or native memory. */
  get exited(): Promise<void> {
    return this.#exited.promise;
  }

  /** A thread that may be inside a native addon is set aside: it runs on, and exits when it has left the addon. */
  get ended(): Promise<'exited' | 'set-aside'> {
    return this.#ended.promise;
  }

  /** Calls the thread's methods. A call rejects if the thread goes down first, or an argument cannot be sent. */
  get control(): ControlCalls<Control> {
    return this.#port.calls;
  }

  /** Control calls that have no answer yet. */
  get pendingCalls(): number {
    return this.#port.pending;
  }

  /** Calls an export of any module on the thread. This is how its memory is sampled. */
  probe<Result>(module: URL, name: string, ...args: unknown[]): Promise<Result> {
    return this.#port.ask((api) => api.probe(module.href, name, args));
  }

  /** Until `work` settles, the thread does not count as frozen. This is for heap snapshots, which block it. */
  unwatched<Result>(work: Promise<Result>): Promise<Result> {
    this.#unwatchedCalls++;
    return work.finally(() => this.#unwatchedCalls--);
  }

  /** The first reason wins. Resolves once the thread has exited, or has been set aside. */
  async terminate(reason: SepalError): Promise<void> {
    if (this.#goDown(reason)) void this.#terminateWhenSafe();
    await this.ended;
  }

  async #terminateWhenSafe(): Promise<void> {
    const hook = this.#options.beforeTerminate?.();
    const started = Atomics.waitAsync(this.#started, 0, 0, this.#graceEndsAtMs - performance.now()).value;
    await Promise.all([hook, started]);
    const setAside = (): void => this.#ended.resolve('set-aside');
    await this.#safeStop.stop(this.threadId, () => this.#abort.abort(), setAside);
  }

  async #start(pulse: Int32Array): Promise<void> {
    const { startTimeoutMs, freezeTimeoutMs, module } = this.#options;
    const failed = (why: string, cause?: unknown): SepalError =>
      new SepalError('START_FAILED', `${this.name} could not start${module ? ` with ${module}` : ''}: ${why}`, {
        cause,
      });
    this.#watch(
      startTimeoutMs,
      () => 0,
      () => failed(`it was not ready within ${startTimeoutMs} ms (startTimeoutMs)`),
    );
    try {
      await this.#port.ask((api) => api.start());
    } catch (thrown) {
      const { code, message, cause } = thrown as SepalError;
      const error = code === 'START_FAILED' ? thrown : failed(message, code === 'HOOK_FAILED' ? cause : thrown);
      void this.terminate(error as SepalError);
      throw error;
    }
    const frozen = `${this.name} did not answer for ${freezeTimeoutMs} ms (freezeTimeoutMs), and was terminated`;
    this.#watch(
      freezeTimeoutMs,
      () => Atomics.load(pulse, 0),
      () => new SepalError('THREAD_FROZEN', frozen),
    );
  }

  /** Terminates the thread if `progress` does not change for `timeoutMs`. */
  #watch(timeoutMs: number, progress: () => number, reason: () => SepalError): void {
    clearInterval(this.#watchdog);
    if (timeoutMs === Infinity || this.#reason) return;
    let last = progress();
    let missed = 0;
    this.#watchdog = setInterval(() => {
      const now = progress();
      missed = now === last && this.#unwatchedCalls === 0 ? missed + 1 : 0;
      last = now;
      if (missed >= CHECKS_PER_TIMEOUT) void this.terminate(reason());
    }, timeoutMs / CHECKS_PER_TIMEOUT);
  }

  #died(cause: unknown, note?: string): void {
    this.#goDown(this.#deathBy(cause, note));
  }

  #deathBy(cause: unknown, note = ''): SepalError {
    const code: ErrorCode = fieldOf(cause, 'code') === 'ERR_WORKER_OUT_OF_MEMORY' ? 'OUT_OF_MEMORY' : 'THREAD_DIED';
    return new SepalError(code, `${this.name} died: ${messageOf(cause)}${note}`, { cause });
  }

  #goDown(reason: SepalError): boolean {
    if (this.#reason) return false;
    this.#reason = reason;
    clearInterval(this.#watchdog);
    this.#down.resolve(reason);
    this.#port.close(reason);
    return true;
  }
}
