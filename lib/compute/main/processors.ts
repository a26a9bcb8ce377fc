import { noop, settlesWithin } from '../../async.js';
import { invalid, SepalError } from '../../errors.js';
import { ownFile } from '../../own-file.js';
import { createLink } from '../../threads/link.js';
import { Link } from '../tuple-link.js';
import { moduleUrl } from '../../threads/module.js';
import { Supervisor } from '../../threads/supervisor.js';
import type { Thread } from '../../threads/thread.js';
import { type Decisions, Ledger } from '../ledger.js';
import { checkTaskId, processorLimits } from '../options.js';
import { ProcessorHost, type SharedOptions } from './processor-host.js';
import {
  Event,
  type MainToScheduler,
  type SchedulerControl,
  type SchedulerData,
  type SchedulerEnd,
  type SchedulerToMain,
} from '../protocol.js';
import type { CancelResult, ProcessorOptions, SchedulerStats } from '../types.js';

export type { SchedulerEnd };

/** How long past its deadline `close` waits for hooks, and for native calls that hold up a thread's exit. */
const EXIT_GRACE_MS = 2_000;

/** The scheduler and its processors, seen from the main thread. No task passes through here. */
export class SchedulerHost {
  readonly #data: SchedulerData;
  readonly #maxInputBytes: number;
  readonly #supervisor: Supervisor<SchedulerControl>;
  readonly #processors: ProcessorHost[];
  readonly #rejected = new BigInt64Array(new SharedArrayBuffer(8));
  readonly #atRest: SchedulerStats;
  /** What `stats` has left to say when the scheduler is gone. */
  #lastStats: SchedulerStats;
  #live: { thread: Thread<SchedulerControl>; link: Link<MainToScheduler, SchedulerToMain> } | undefined;
  #drained: Promise<unknown> | undefined;
  #stopped: Promise<unknown> | undefined;

  constructor(options: ProcessorOptions, shared: SharedOptions) {
    const limits = processorLimits(options);
    const module = moduleUrl('processor.module', options.module);
    const data = (this.#data = { limits, window: { entries: limits.maxStreamParts, bytes: shared.link.bytes } });
    this.#maxInputBytes = shared.maxPayloadBytes;
    // An empty ledger decides nothing.
    this.#lastStats = this.#atRest = new Ledger(limits, {} as Decisions).stats();
    const tell = (...event: MainToScheduler): void => this.#tell(event);
    this.#processors = Array.from(
      { length: limits.count },
      (_, index) => new ProcessorHost({ ...data, index, module, given: options, shared, tell }),
    );
    this.#supervisor = new Supervisor({
      kind: 'scheduler',
      index: 0,
      entry: ownFile('compute/scheduler-thread.js'),
      link: shared.link,
      startTimeoutMs: shared.startTimeoutMs,
      freezeTimeoutMs: shared.freezeTimeoutMs,
      maxHeapMb: Infinity,
      observer: shared.observer,
      prepare: () => ({ data, onReady: (thread) => this.#up(thread), onDown: () => this.#down() }),
    });
  }

  /** Call `close` also if this rejects. */
  async start(): Promise<void> {
    await this.#supervisor.start();
    if (this.#stopped || this.#drained) throw new SepalError('POOL_CLOSED', 'The pool was closed while it started');
    await Promise.all(this.#processors.map(({ supervisor }) => supervisor.start()));
  }

  /** For one life of one handler. */
  connect(): SchedulerEnd {
    const { limits, window } = this.#data;
    // As large as the queue, so that a burst that the queue would take is not refused on the way.
    const [near, far] = createLink({ entries: limits.maxQueuedTasks, bytes: limits.maxQueuedBytes });
    this.#tell([Event.HANDLER_UP, undefined, undefined, near, undefined]);
    return { link: far, window, maxInputBytes: this.#maxInputBytes, rejected: this.#rejected };
  }

  async stats(): Promise<SchedulerStats> {
    const fresh = await this.#live?.thread.control.stats().catch(noop);
    if (fresh) this.#lastStats = fresh;
    const stats = fresh ?? { ...this.#lastStats, gauges: { ...this.#atRest.gauges }, estimatedWaitMs: 0 };
    const rejected = stats.counts.rejected + Number(Atomics.load(this.#rejected, 0));
    return { ...stats, counts: { ...stats.counts, rejected } };
  }

  supervisors(): Supervisor[] {
    return [this.#supervisor, ...this.#processors.map(({ supervisor }) => supervisor)] as unknown as Supervisor[];
  }

  async cancel(id: string, options?: { force?: boolean }): Promise<CancelResult> {
    const force = options?.force ?? false;
    checkTaskId(id);
    if (typeof force !== 'boolean') throw invalid('force', 'true or false', force);
    // No task outlives the scheduler.
    return (await this.#live?.thread.control.cancel(id, force).catch(noop)) ?? 'not-found';
  }

  async broadcast(value: unknown): Promise<void> {
    await Promise.all(this.#processors.map((processor) => processor.broadcast(value)));
  }

  stopReplacing(): void {
    this.#supervisor.stopReplacing();
    for (const processor of this.#processors) processor.stopReplacing();
  }

  /** Releases and tears down until the deadline, then terminates. The earliest of several deadlines counts. */
  async close(timeoutMs: number): Promise<void> {
    this.stopReplacing();
    if (timeoutMs > 0 && !this.#stopped) await settlesWithin((this.#drained ??= this.#drain()), timeoutMs);
    await (this.#stopped ??= this.#stop());
  }

  async #drain(): Promise<void> {
    this.#lastStats = (await this.#live?.thread.control.close().catch(noop)) ?? this.#lastStats;
    await Promise.all(this.#processors.map((processor) => processor.teardown()));
  }

  async #stop(): Promise<void> {
    const reason = new SepalError('POOL_CLOSED', 'The pool was closed');
    await settlesWithin(Promise.all(this.#processors.map((processor) => processor.stop(reason))), EXIT_GRACE_MS);
    // Last, or a processor would tell its module that the scheduler had died.
    await this.#supervisor.stop(reason);
  }

  #up(thread: Thread<SchedulerControl>): void {
    // Handlers' links and sessions' records die with it, so a second scheduler would serve nobody.
    this.#supervisor.stopReplacing();
    const link = new Link<MainToScheduler, SchedulerToMain>(thread.link, (_kind, index, life, why) =>
      this.#processors[index]!.replace(life, why),
    );
    this.#live = { thread, link };
  }

  #down(): void {
    this.#live?.link.close();
    this.#live = undefined;
    for (const processor of this.#processors) processor.interrupt();
  }

  #tell(event: MainToScheduler): void {
    const end = event[0] === Event.HANDLER_UP ? event[3] : event[0] === Event.PROCESSOR_UP ? event[3].link : undefined;
    // The other end takes a closed port as the scheduler's death.
    if (!this.#live || this.#live.link.closed) return end?.port.close();
    this.#live.link.sendMoving(end ? [end.port] : [], ...event);
    this.#live.link.flush();
  }
}
