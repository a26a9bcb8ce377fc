import { SepalError } from '../../errors.js';
import { LARGEST_MS } from '../../limits.js';
import { unpackError } from '../../threads/clone.js';
import type { Bound } from '../../threads/credit.js';
import { Link } from '../../threads/link.js';
import type { Thread } from '../../threads/thread.js';
import { sharedNow } from '../memory/clock.js';
import { type ProcessorStatus, Status } from '../memory/status.js';
import { CANCELLED, changeState, type TaskTable, TIMED_OUT } from '../memory/table.js';
import type { MainToProcessor, ProcessorControl, ProcessorToMain } from '../protocol.js';
import { firstDeadline } from '../rules/deadlines.js';
import type { ProcessorLimits } from '../types.js';

export interface LifeSettings {
  readonly limits: ProcessorLimits;
  readonly window: Bound;
  readonly tables: readonly TaskTable[];
  warn(warning: SepalError): void;
  forgotten(life: ProcessorLife, handler: number): void;
}

/** One life of a processor that became ready, on the main thread. It enforces what needs the thread replaced. */
export class ProcessorLife {
  readonly number: number;
  readonly thread: Thread<ProcessorControl>;
  readonly status: ProcessorStatus;
  readonly link: Link<MainToProcessor, ProcessorToMain>;
  wasRecycled = false;
  readonly #settings: LifeSettings;
  #deadlineTimer: NodeJS.Timeout | undefined;
  #drainTimer: NodeJS.Timeout | undefined;

  constructor(number: number, thread: Thread<ProcessorControl>, status: ProcessorStatus, settings: LifeSettings) {
    this.number = number;
    this.thread = thread;
    this.status = status;
    this.#settings = settings;
    this.link = new Link(thread.link, (message) => this.#receive(message));
  }

  get index(): number {
    return this.thread.info.index;
  }

  replace(why: string): void {
    this.stop();
    void this.thread.terminate(new SepalError('THREAD_REPLACED', `${this.thread.name} was replaced, because ${why}`));
  }

  /** Its thread may run on for a while, but begins nothing and answers nothing. */
  stop(): void {
    Atomics.store(this.status.cells, Status.STOPPED, 1);
    clearTimeout(this.#deadlineTimer);
    clearTimeout(this.#drainTimer);
  }

  #receive(message: ProcessorToMain): void {
    if (message.kind === 'warning') return this.#settings.warn(unpackError(message.warning));
    if (message.kind === 'forgotten') return this.#settings.forgotten(this, message.handler);
    if (this.thread.isDown) return;
    if (message.kind === 'deadline') this.#checkDeadlines();
    else if (message.kind === 'drained') this.#recycle();
    else if (this.#settings.limits.drainTimeoutMs < Infinity) {
      this.#drainTimer = setTimeout(this.#recycle, this.#settings.limits.drainTimeoutMs);
    }
  }

  readonly #recycle = (): void => {
    this.wasRecycled = true;
    this.replace(`it held more than ${this.#settings.limits.recycleAboveBytes} bytes (recycleAboveBytes)`);
  };

  /** The processor says when a call's deadline comes before the next check, so short calls cost few messages. */
  readonly #checkDeadlines = (): void => {
    const { tables, window } = this.#settings;
    const { cells, nextCheckAtMs } = this.status;
    clearTimeout(this.#deadlineTimer);
    nextCheckAtMs[0] = Infinity;
    Atomics.or(cells, Status.RUNNING_CALLS, 0); // A barrier: a call that this check misses sees the line above.
    const nowMs = sharedNow();
    const deadline = firstDeadline(tables, this.number, window, nowMs);
    if (!deadline) return;
    const { atMs, limitMs, tasks } = deadline;
    if (atMs <= nowMs) {
      // A task that was cancelled before keeps that outcome. If no state is as it was read, the call has returned.
      const late = tasks.filter(({ table, slot, state }) =>
        changeState(table, slot, state, state & CANCELLED ? state : state | CANCELLED | TIMED_OUT),
      );
      if (late.length > 0) return this.replace(`a call ran past the time limit of ${limitMs} ms`);
    }
    nextCheckAtMs[0] = atMs;
    this.#deadlineTimer = setTimeout(this.#checkDeadlines, Math.min(Math.ceil(Math.max(0, atMs - nowMs)), LARGEST_MS));
  };
}
