import { settlesWithin } from '../../async.js';
import { invalid, SepalError, show } from '../../errors.js';
import { moduleUrl } from '../../threads/module.js';
import type { Supervisor } from '../../threads/supervisor.js';
import type { Thread } from '../../threads/thread.js';
import { createMeasures, type Measures } from '../memory/measures.js';
import { findNamed, hashId } from '../memory/names.js';
import { CANCELLED, changeState, Phase, phaseOf } from '../memory/table.js';
import { checkTaskId, processorLimits } from '../options.js';
import type { ProcessorControl } from '../protocol.js';
import type { CancelResult, ProcessorOptions, SchedulerStats } from '../types.js';
import { Connections, type HandlerConnection } from './connections.js';
import { ProcessorHost, type SharedOptions } from './processor-host.js';
import { readStats } from './stats.js';

/** How long past its deadline `close` waits for hooks, and for threads to exit. */
const EXIT_GRACE_MS = 2_000;

/** A pool's processors, seen from the main thread. No task passes through here. */
export class Processors {
  readonly #measures: Measures;
  readonly #connections: Connections;
  readonly #hosts: ProcessorHost[];
  #tornDown: Promise<unknown> | undefined;
  #stopped: Promise<unknown> | undefined;

  constructor(options: ProcessorOptions, shared: SharedOptions) {
    const limits = processorLimits(options);
    const module = moduleUrl('processor.module', options.module);
    const measures = (this.#measures = createMeasures(limits.count));
    const settings = { limits, measures, window: { entries: limits.maxStreamParts, bytes: shared.link.bytes } };
    const warn = (warning: SepalError): void => shared.observer.warn(warning);
    this.#connections = new Connections({
      ...settings,
      link: shared.link,
      maxInputBytes: shared.maxPayloadBytes,
      warn,
    });
    const start = { ...settings, module, data: options.data, isolated: options.isolation === 'process' };
    this.#hosts = Array.from(
      { length: limits.count },
      (_, index) => new ProcessorHost({ ...start, index }, options, shared, this.#connections),
    );
  }

  /** Call `close` also if this rejects. */
  async start(): Promise<void> {
    await Promise.all(this.#hosts.map(({ supervisor }) => supervisor.start()));
  }

  /** For one life of one handler. */
  connect(): HandlerConnection {
    return this.#connections.addHandler();
  }

  stats(): SchedulerStats {
    return readStats(this.#connections.tables, this.#measures, this.#hosts);
  }

  supervisors(): Supervisor[] {
    return this.#hosts.map(({ supervisor }) => supervisor) as unknown as Supervisor[];
  }

  cancel(id: string, options?: { force?: boolean }): CancelResult {
    const force = options?.force ?? false;
    checkTaskId(id);
    if (typeof force !== 'boolean') throw invalid('force', 'true or false', force);
    for (;;) {
      const found = findNamed(this.#connections.tables, hashId(id));
      const task = found.find(({ state }) => !(state & CANCELLED)) ?? found[0];
      if (!task) return 'not-found';
      const { table, slot, state } = task;
      const isRunning = phaseOf(state) === Phase.RUNNING;
      if (isRunning && !force) return state & CANCELLED ? 'cancelled' : 'failed';
      const life = this.#hosts.find((host) => host.life?.number === table.life[slot])?.life;
      if (!changeState(table, slot, state, state | CANCELLED)) continue; // It has begun or ended meanwhile.
      this.#connections.tellCancelled(task);
      if (isRunning) life?.replace(`task ${show(id)} was cancelled by force`);
      return 'cancelled';
    }
  }

  /** Those that are starting or ready. */
  threads(): Thread<ProcessorControl>[] {
    return this.#hosts.flatMap(({ supervisor }) => supervisor.threads);
  }

  stopReplacing(): void {
    for (const host of this.#hosts) host.stopReplacing();
  }

  /** Releases and tears down until the deadline, then terminates. The earliest of several deadlines counts. */
  async close(timeoutMs: number): Promise<void> {
    this.stopReplacing();
    if (timeoutMs > 0 && !this.#stopped) {
      await settlesWithin((this.#tornDown ??= Promise.all(this.#hosts.map((host) => host.teardown()))), timeoutMs);
    }
    const reason = new SepalError('POOL_CLOSED', 'The pool was closed');
    this.#stopped ??= settlesWithin(Promise.all(this.#hosts.map((host) => host.stop(reason))), EXIT_GRACE_MS);
    await this.#stopped;
  }
}
