import { MessagePort, type Transferable } from 'node:worker_threads';
import type { Piscina } from 'piscina';
import { settlesWithin } from '../async.js';
import { type Backoff, backoffMs } from '../backoff.js';
import { messageOf, SepalError } from '../errors.js';
import { createPiscina } from './piscina.js';
import { sendableStart } from './sendable.js';
import { Thread, type ThreadInfo, type ThreadOptions } from './thread.js';

/** Where supervised threads are reported. The pool turns these into its events. */
export interface ThreadObserver {
  ready(thread: ThreadInfo): void;
  exited(thread: ThreadInfo, reason: SepalError): void;
  warn(warning: SepalError): void;
}

/** What the owner gives to one life of a thread, from its start to its exit. None of the callbacks may throw. */
export interface Life<Control> {
  readonly data: unknown;
  readonly transfer?: readonly Transferable[] | undefined;
  readonly onReady?: (thread: Thread<Control>) => void;
  /** Only for a thread that was ready. It may still be running. */
  readonly onDown?: (reason: SepalError) => void;
  readonly beforeTerminate?: () => Promise<void>;
  /** `afterExit` frees what the replacement needs, so the replacement waits even for a thread that was set aside. */
  readonly ownsMemory?: boolean;
  /** Once, after the thread has exited. A replacement waits for it, unless the thread was set aside. */
  readonly afterExit?: (reason: SepalError) => void | Promise<void>;
}

export interface SupervisorOptions<Control> extends Omit<ThreadOptions, 'beforeTerminate'> {
  readonly maxHeapMb: number;
  readonly observer: ThreadObserver;
  /** Called before each start. A throw counts as a failed start. */
  readonly prepare: () => Life<Control> | Promise<Life<Control>>;
}

export interface ThreadHealth extends ThreadInfo {
  readonly state: 'starting' | 'ready' | 'down' | 'stopped';
  readonly restarts: number;
  /** It has died several times in a row, each soon after it started. */
  readonly failing: boolean;
  /** Earlier threads of this index that have not exited, because they may be inside a native addon. */
  readonly setAside: number;
}

const BACKOFF: Backoff = { firstMs: 25, maxMs: 5_000 };
/** A thread that lived this long was healthy, so its death starts the backoff afresh. */
const STABLE_MS = 10_000;
const FAILING_AFTER = 3;
/** How long a thread must live before it replaces one that works. What its module began, and did not await, can fail. */
const TRIAL_MS = 100;
/** Each keeps its memory and perhaps a core. With this many, the replacement waits until one has exited. */
const MAX_SET_ASIDE = 4;

interface LifeEnd {
  readonly reason: SepalError;
  /** Its replacement is running already. */
  readonly retired: boolean;
  /** What its replacement must wait for. */
  readonly blocker?: Promise<void> | undefined;
}

/** Keeps one thread running: starts it, and replaces it with backoff whenever it goes down. */
export class Supervisor<Control = object> {
  readonly #options: SupervisorOptions<Control>;
  /** Each settles when its thread is cleaned up after, or set aside. There are two while one is being retired. */
  readonly #lives = new Set<Promise<void>>();
  readonly #threads = new Set<Thread<Control>>();
  #setAside = 0;
  /** A launch is put off until a thread that is set aside has exited. */
  #launchIsDue = false;
  #current: Thread<Control> | undefined;
  #state: ThreadHealth['state'] = 'down';
  #backoff: NodeJS.Timeout | undefined;
  #readyAtMs = 0;
  #failures = 0;
  #restarts = 0;
  #replacing = false;
  #stopped: SepalError | undefined;

  constructor(options: SupervisorOptions<Control>) {
    this.#options = options;
  }

  /** Every thread that is starting, ready or being retired. */
  get threads(): Thread<Control>[] {
    return [...this.#threads].filter((thread) => !thread.isDown);
  }

  /** Rejects if the first start fails. Call `stop` either way. */
  start(): Promise<void> {
    return new Promise((resolve, reject) => this.#launch({ resolve, reject }));
  }

  /** Terminates the thread, also while it is loading. Its replacement starts without backoff. */
  async restart(): Promise<void> {
    const thread = this.#current;
    await thread?.terminate(new SepalError('THREAD_REPLACED', `${thread.name} was restarted`));
  }

  /** Starts a replacement beside `thread`, unless it has one. The caller drains `thread`, then terminates it. */
  retire(thread: Thread<Control>): void {
    if (!this.canReplace(thread)) return;
    this.#current = undefined;
    this.#restarts++;
    this.#launch();
  }

  /**
   * As `retire`, but `thread` keeps its place until the replacement is ready, and this resolves to that. If it cannot
   * start, this rejects and nothing has changed. Undefined if `thread` lost its place meanwhile in some other way.
   */
  tryToRetire(thread: Thread<Control>): Promise<Thread<Control> | undefined> {
    return new Promise((resolve, reject) => {
      if (!this.canReplace(thread)) return resolve(undefined);
      const life = this.#live(() => resolve(this.#current), thread).then((end) => {
        if (this.canReplace(thread)) reject(end.reason);
        else resolve(undefined);
        this.#afterLife(life, end);
      });
      this.#lives.add(life);
    });
  }

  /** From here on, a thread that goes down stays down. */
  stopReplacing(): void {
    this.#replacing = false;
    clearTimeout(this.#backoff);
  }

  async stop(reason: SepalError): Promise<void> {
    this.stopReplacing();
    this.#stopped ??= reason;
    for (const thread of this.#threads) void thread.terminate(reason);
    await Promise.all(this.#lives);
  }

  health(): ThreadHealth {
    const { kind, index } = this.#options;
    const failing = this.#failures >= FAILING_AFTER && !this.#isStable();
    const state = this.#stopped ? 'stopped' : this.#state;
    return { kind, index, state, restarts: this.#restarts, failing, setAside: this.#setAside };
  }

  /** False once `thread` is down or has a replacement, and after `stopReplacing`. */
  canReplace(thread: Thread<Control>): boolean {
    return this.#current === thread && !thread.isDown && this.#replacing;
  }

  #isStable(): boolean {
    return this.#readyAtMs > 0 && performance.now() - this.#readyAtMs >= STABLE_MS;
  }

  #launch(first?: { resolve: () => void; reject: (error: SepalError) => void }): void {
    this.#launchIsDue = this.#setAside >= MAX_SET_ASIDE;
    this.#state = this.#launchIsDue ? 'down' : 'starting';
    this.#readyAtMs = 0;
    if (this.#launchIsDue) return;
    const life = this.#live(first?.resolve).then((end) => {
      first?.reject(end.reason);
      this.#afterLife(life, end);
    });
    this.#lives.add(life);
  }

  #afterLife(life: Promise<void>, { reason, retired, blocker }: LifeEnd): void {
    this.#lives.delete(life);
    if (retired) return;
    if (blocker) void blocker.then(() => this.#replace(reason));
    else this.#replace(reason);
  }

  /** `onReady` is for a caller that waits for this start. With a `predecessor`, it takes over only once it is ready. */
  async #live(onReady?: () => void, predecessor?: Thread<Control>): Promise<LifeEnd> {
    const { kind, index, maxHeapMb, observer } = this.#options;
    let life: Life<Control> | undefined;
    let start: ReturnType<typeof sendableStart>;
    try {
      life = await this.#options.prepare();
      // Checked here, because piscina would wait for ever on a task that its thread cannot deserialise.
      start = sendableStart(life.data, life.transfer ?? []);
    } catch (cause) {
      const reason = new SepalError('START_FAILED', `Could not prepare ${kind} ${index}: ${messageOf(cause)}`, {
        cause,
      });
      for (const port of life?.transfer ?? []) if (port instanceof MessagePort) port.close();
      await life?.afterExit?.(reason);
      if (!onReady) observer.warn(reason);
      return { reason, retired: predecessor !== undefined };
    }

    const piscina = createPiscina(maxHeapMb);
    const options = { ...this.#options, beforeTerminate: life.beforeTerminate };
    const thread = new Thread<Control>(piscina, options, ...start);
    this.#threads.add(thread);
    if (!predecessor) this.#current = thread;
    if (this.#stopped) void thread.terminate(this.#stopped);

    let failure: SepalError | undefined;
    await thread.ready.catch((error: SepalError) => (failure = error));
    if (predecessor && !(await settlesWithin(thread.down, TRIAL_MS))) this.#takeOver(predecessor, thread);
    const wasReady = !thread.isDown;
    if (wasReady) {
      this.#state = 'ready';
      this.#readyAtMs = performance.now();
      if (onReady) this.#replacing = true;
      life.onReady?.(thread);
      observer.ready(thread.info);
      onReady?.();
    }

    const down = await thread.down;
    const reason = down.code === 'THREAD_REPLACED' ? down : (failure ?? down);
    const retired = this.#current !== thread;
    if (!retired) this.#state = 'down';
    if (wasReady) life.onDown?.(reason);
    const cleanedUp = this.#cleanUp(thread, piscina, life, reason);
    if ((await thread.ended) === 'exited') return cleanedUp.then(() => ({ reason, retired }));

    this.#putAside(thread, cleanedUp, reason);
    return { reason, retired, blocker: life.ownsMemory ? cleanedUp : undefined };
  }

  #takeOver(predecessor: Thread<Control>, thread: Thread<Control>): void {
    if (!this.canReplace(predecessor)) {
      return void thread.terminate(new SepalError('THREAD_REPLACED', `${thread.name} was no longer needed`));
    }
    this.#current = thread;
    this.#restarts++;
  }

  async #cleanUp(thread: Thread<Control>, piscina: Piscina, life: Life<Control>, reason: SepalError): Promise<void> {
    await thread.exited;
    await piscina.destroy();
    await life.afterExit?.(reason);
    thread.link.port.close();
    this.#threads.delete(thread);
    this.#options.observer.exited(thread.info, reason);
  }

  #putAside({ name }: Thread<Control>, cleanedUp: Promise<void>, cause: SepalError): void {
    this.#setAside++;
    void cleanedUp.then(() => {
      this.#setAside--;
      if (this.#launchIsDue && this.#replacing) this.#launch();
    });
    const message = `${name} may be inside a native addon, so it is set aside until that call returns`;
    this.#options.observer.warn(new SepalError('THREAD_SET_ASIDE', message, { cause }));
  }

  #replace(reason: SepalError): void {
    this.#current = undefined;
    this.#state = 'down';
    if (!this.#replacing) return;
    if (this.#isStable()) this.#failures = 0;
    this.#readyAtMs = 0;
    this.#restarts++;
    if (reason.code === 'THREAD_REPLACED') return this.#launch();
    this.#backoff = setTimeout(() => this.#launch(), backoffMs(BACKOFF, ++this.#failures));
  }
}
