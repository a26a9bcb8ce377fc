import { messageOf, SepalError } from '../../errors.js';
import { ownFile } from '../../own-file.js';
import { packError } from '../../threads/clone.js';
import type { Bound } from '../../threads/credit.js';
import { moduleName } from '../../threads/module.js';
import { type Life, Supervisor, type ThreadObserver } from '../../threads/supervisor.js';
import type { PlainFailure } from '../failure.js';
import { Child, createStatus, type ProcessorStatus, Status } from '../memory/status.js';
import type { ProcessorControl, ProcessorStart } from '../protocol.js';
import type { ProcessorHooks } from '../types.js';
import type { Connections } from './connections.js';
import { Hooks } from './hooks.js';
import type { ProcessorLife } from './life.js';

/** What the pool's threads have in common. */
export interface SharedOptions {
  readonly link: Bound;
  readonly startTimeoutMs: number;
  readonly maxPayloadBytes: number;
  readonly observer: ThreadObserver;
}

type Start = Omit<ProcessorStart, 'lifeData' | 'status'>;

/** After this many failed starts in a row, tasks stop waiting for the next. */
const MAX_FAILED_STARTS = 3;

/** The one error of everything that was on a processor when it went down. */
function deathOf(reason: SepalError): PlainFailure {
  const code = reason.code === 'OUT_OF_MEMORY' ? reason.code : 'PROCESSOR_DIED';
  return { code, message: reason.message, cause: packError(reason) };
}

/** Only the thread that started a child process can reap it, so the child goes first. */
async function endChild({ cells }: ProcessorStatus, timeoutMs: number): Promise<void> {
  if (Atomics.exchange(cells, Status.CHILD, Child.UNWANTED) !== Child.RUNNING) return;
  Atomics.notify(cells, Status.CHILD);
  await Atomics.waitAsync(cells, Status.CHILD, Child.UNWANTED, timeoutMs).value;
}

/** One processor through all of its lives: it starts each with the user's hooks, and has it joined to the handlers. */
export class ProcessorHost {
  readonly supervisor: Supervisor<ProcessorControl>;
  /** The life that is ready, if one is. */
  life: ProcessorLife | undefined;
  recycles = 0;
  readonly #start: Start;
  readonly #hooks: Hooks;
  readonly #connections: Connections;
  #failedStarts = 0;
  #isReplacing = true;

  constructor(start: Start, hooks: ProcessorHooks, shared: SharedOptions, connections: Connections) {
    const { index, limits } = start;
    const { link, startTimeoutMs, observer } = shared;
    const warn = (warning: SepalError): void => observer.warn(warning);
    this.#start = start;
    this.#hooks = new Hooks(hooks, { index, startTimeoutMs, hookTimeoutMs: limits.hookTimeoutMs, warn });
    this.#connections = connections;
    this.supervisor = new Supervisor({
      kind: 'processor',
      index,
      entry: ownFile('compute/processor/entry.js'),
      module: moduleName(start.module),
      link,
      startTimeoutMs,
      freezeTimeoutMs: Infinity,
      maxHeapMb: start.isolated ? Infinity : limits.maxHeapMb,
      observer,
      prepare: () => this.#prepare(),
    });
  }

  stopReplacing(): void {
    if (!this.#isReplacing) return;
    this.#isReplacing = false;
    this.supervisor.stopReplacing();
    if (this.supervisor.health().state !== 'down') return;
    this.#giveUp(new SepalError('POOL_CLOSED', `Processor ${this.#start.index} is down, and the pool is closing`));
  }

  async teardown(): Promise<void> {
    const thread = this.life?.thread;
    await thread?.control.close().catch((cause: SepalError) => thread.isDown || this.#hooks.warn('teardown', cause));
  }

  stop(reason: SepalError): Promise<void> {
    this.#hooks.abortStart(reason);
    return this.supervisor.stop(reason);
  }

  async #prepare(): Promise<Life<ProcessorControl>> {
    const { index } = this.#start;
    const lifeData = await this.#hooks.beforeStart().catch((error: unknown) => {
      this.#failedStart(new SepalError('START_FAILED', `Processor ${index} could not start: ${messageOf(error)}`));
      throw error;
    });
    const status = createStatus();
    let life: ProcessorLife | undefined;
    return {
      data: { ...this.#start, lifeData, status } satisfies ProcessorStart,
      ownsMemory: this.#hooks.ownMemory,
      onReady: (thread) => {
        this.#failedStarts = 0;
        this.life = life = this.#connections.addProcessor(thread, status);
      },
      onDown: (reason) => {
        this.life = undefined;
        if (life!.wasRecycled) this.recycles++;
        const blameInputs = reason.code !== 'THREAD_REPLACED' && status.cells[Status.RUNNING_CALLS] === 0;
        this.#connections.processorDown(life!, deathOf(reason), blameInputs);
        if (!this.#isReplacing) this.#giveUp(reason);
      },
      beforeTerminate: async () => {
        await this.#hooks.beforeTerminate(lifeData);
        await endChild(status, this.#start.limits.hookTimeoutMs);
      },
      afterExit: async (reason) => {
        if (life) life.link.drain();
        else this.#failedStart(reason);
        await this.#hooks.afterExit(lifeData, reason);
        if (life) this.#connections.processorExited(life);
      },
    };
  }

  #failedStart(reason: SepalError): void {
    if (reason.code !== 'THREAD_REPLACED') this.#failedStarts++;
    if (this.#failedStarts >= MAX_FAILED_STARTS || !this.#isReplacing) this.#giveUp(reason);
  }

  #giveUp(reason: SepalError): void {
    this.#connections.processorUnavailable(this.#start.index, deathOf(reason));
  }
}
