import { noop, settlesWithin } from '../../async.js';
import { messageOf, SepalError } from '../../errors.js';
import { ownFile } from '../../own-file.js';
import { packError, unpackError } from '../../threads/clone.js';
import type { Bound } from '../../threads/credit.js';
import { createLink } from '../../threads/link.js';
import { Link } from '../tuple-link.js';
import { moduleName } from '../../threads/module.js';
import { type Life, Supervisor, type ThreadObserver } from '../../threads/supervisor.js';
import type { Thread } from '../../threads/thread.js';
import type { PlainFailure } from '../failure.js';
import { CallFlags } from '../flags.js';
import {
  Event,
  type MainToScheduler,
  type ProcessorControl,
  type ProcessorData,
  type ProcessorToMain,
  type SchedulerData,
} from '../protocol.js';
import type { ProcessorOptions } from '../types.js';

/** What the pool's threads have in common. */
export interface SharedOptions {
  readonly link: Bound;
  readonly startTimeoutMs: number;
  readonly freezeTimeoutMs: number;
  readonly maxPayloadBytes: number;
  readonly observer: ThreadObserver;
}

export interface ProcessorHostOptions extends SchedulerData {
  readonly index: number;
  readonly module: string;
  readonly given: ProcessorOptions;
  readonly shared: SharedOptions;
  /** Takes over a port that the event carries. */
  readonly tell: (...event: MainToScheduler) => void;
}

/** After this many failed starts in a row, tasks stop waiting for the next. */
const MAX_FAILED_STARTS = 3;
const STOP_GRACE_MS = 1_000;

/** The one error of everything that was on a processor when it went down. */
function deathOf(reason: SepalError): PlainFailure {
  const code = reason.code === 'OUT_OF_MEMORY' ? reason.code : 'PROCESSOR_DIED';
  return { code, message: reason.message, cause: packError(reason) };
}

/** One processor on the main thread: its supervisor, the user's hooks, and what the scheduler must hear of each life. */
export class ProcessorHost {
  readonly supervisor: Supervisor<ProcessorControl>;
  readonly #options: ProcessorHostOptions;
  #ready: { life: number; thread: Thread<ProcessorControl>; flags: CallFlags } | undefined;
  #lives = 0;
  #failedStarts = 0;
  #replacing = true;
  /** Of the `beforeStart` that is running. */
  #starting: AbortController | undefined;

  constructor(options: ProcessorHostOptions) {
    const { index, module, limits, shared } = options;
    this.#options = options;
    this.supervisor = new Supervisor({
      kind: 'processor',
      index,
      entry: ownFile('compute/processor/entry.js'),
      module: moduleName(module),
      link: shared.link,
      startTimeoutMs: shared.startTimeoutMs,
      freezeTimeoutMs: Infinity,
      maxHeapMb: limits.maxHeapMb,
      observer: shared.observer,
      prepare: () => this.#prepare(),
    });
  }

  /** Only the life that the scheduler meant, which may be over by now. */
  replace(life: number, why: string): void {
    if (this.#ready?.life !== life) return;
    const { thread } = this.#ready;
    void thread.terminate(new SepalError('THREAD_REPLACED', `${thread.name} was replaced, because ${why}`));
  }

  /** Raises every cancel flag, for when the scheduler cannot. */
  interrupt(): void {
    this.#ready?.flags.cancelAll();
  }

  /** A thread that goes down first misses it, and that is no failure. */
  async broadcast(value: unknown): Promise<void> {
    const [thread] = this.supervisor.threads;
    try {
      await thread?.ready;
      await thread?.control.broadcast(value);
    } catch (error) {
      if (!thread?.isDown) throw error;
    }
  }

  stopReplacing(): void {
    if (!this.#replacing) return;
    this.#replacing = false;
    this.supervisor.stopReplacing();
    if (this.supervisor.health().state !== 'down') return;
    this.#giveUp(new SepalError('POOL_CLOSED', `Processor ${this.#options.index} is down, and the pool is closing`));
  }

  async teardown(): Promise<void> {
    const thread = this.#ready?.thread;
    await thread?.control.close().catch((cause: SepalError) => thread.isDown || this.#warn('teardown', cause));
  }

  stop(reason: SepalError): Promise<void> {
    this.#starting?.abort(reason);
    this.interrupt();
    return this.supervisor.stop(reason);
  }

  async #prepare(): Promise<Life<ProcessorControl>> {
    const { index, module, limits, window, given, shared, tell } = this.#options;
    const lifeData = await this.#beforeStart().catch((error: unknown) => {
      this.#failedStart(new SepalError('START_FAILED', `Processor ${index} could not start: ${messageOf(error)}`));
      throw error;
    });
    const life = ++this.#lives;
    const [near, far] = createLink(shared.link);
    const cells = CallFlags.allocate(limits);
    let main: Link<never, ProcessorToMain> | undefined;
    return {
      data: { index, module, limits, window, data: given.data, lifeData, link: far, cells } satisfies ProcessorData,
      transfer: [far.port],
      onReady: (thread) => {
        this.#ready = { life, thread, flags: new CallFlags(cells, limits) };
        this.#failedStarts = 0;
        main = new Link(thread.link, (...event) => shared.observer.warn(unpackError(event[3])));
        tell(Event.PROCESSOR_UP, index, life, { link: near, cells }, undefined);
      },
      onDown: (reason) => {
        this.#ready = undefined;
        tell(Event.PROCESSOR_DOWN, index, undefined, deathOf(reason), undefined);
        if (!this.#replacing) this.#giveUp(reason);
      },
      beforeTerminate: () => this.#hook('beforeTerminate', () => given.beforeTerminate?.({ index, data: lifeData })),
      afterExit: async (reason) => {
        if (main) main.drain();
        else {
          near.port.close();
          this.#failedStart(reason);
        }
        await this.#afterExit(lifeData, reason);
        tell(Event.PROCESSOR_EXITED, index, undefined, undefined, undefined);
      },
    };
  }

  async #beforeStart(): Promise<unknown> {
    const { index, given, shared } = this.#options;
    const starting = (this.#starting = new AbortController());
    const work = (async () => given.beforeStart?.({ index, signal: starting.signal }))();
    const stopped = new Promise((resolve) => starting.signal.addEventListener('abort', resolve));
    await settlesWithin(Promise.race([work, stopped]), shared.startTimeoutMs);
    this.#starting = undefined;
    // A hook that is told to stop has a moment in which to do so.
    if (await settlesWithin(work, starting.signal.aborted ? STOP_GRACE_MS : 0)) return work;
    starting.abort(
      new SepalError('START_FAILED', `beforeStart did not return within ${shared.startTimeoutMs} ms (startTimeoutMs)`),
    );
    const reason = starting.signal.reason as SepalError;
    // What it makes after all still needs its one release.
    work.then((data) => this.#afterExit(data, reason), noop);
    throw reason;
  }

  #afterExit(data: unknown, reason: SepalError): Promise<void> {
    const { index, given } = this.#options;
    return this.#hook('afterExit', () => given.afterExit?.({ index, data, reason }));
  }

  /** Never rejects. */
  async #hook(name: string, hook: () => unknown): Promise<void> {
    const { hookTimeoutMs } = this.#options.limits;
    const work = (async () => hook())().catch((cause: unknown) => this.#warn(name, cause));
    if (await settlesWithin(work, hookTimeoutMs)) return;
    this.#warn(name, `it did not return within ${hookTimeoutMs} ms (hookTimeoutMs)`);
  }

  #warn(name: string, cause: unknown): void {
    const { index, shared } = this.#options;
    const message = `${name} failed for processor ${index}: ${messageOf(cause)}`;
    shared.observer.warn(new SepalError('HOOK_FAILED', message, { cause }));
  }

  #failedStart(reason: SepalError): void {
    if (reason.code !== 'THREAD_REPLACED') this.#failedStarts++;
    if (this.#failedStarts >= MAX_FAILED_STARTS || !this.#replacing) this.#giveUp(reason);
  }

  #giveUp(reason: SepalError): void {
    const { index, tell } = this.#options;
    tell(Event.PROCESSOR_UNAVAILABLE, index, undefined, deathOf(reason), undefined);
  }
}
