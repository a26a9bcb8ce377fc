import { deferred, noop } from '../../async.js';
import { type Failure, toError } from '../failure.js';
import type { RunOptions, TaskOutcome } from '../types.js';
import type { ProcessorLink } from './processor-link.js';
import type { SessionTasks } from './session-tasks.js';
import type { SlotSettings } from './slots.js';

export type OnPart = (part: unknown, bytes: number) => void;

/** A task on its handler. It has its outcome at once when it is cancelled, but lasts until its processor answers. */
export class Task implements SlotSettings {
  readonly session: SessionTasks;
  readonly options: RunOptions;
  readonly bytes: number;
  readonly cost: number;
  readonly priority: number;
  readonly limitMs: number;
  readonly onPart: OnPart | undefined;
  readonly result = deferred<unknown>();
  slot = -1;
  /** A copy that nobody changes, kept so that the task can go to another processor if its own dies first. */
  input: unknown;
  /** The input's buffers that move with it. Once they have, the task cannot be sent again. */
  transfer: ArrayBuffer[] | undefined;
  /** Undefined while it waits for a processor to start. */
  processor: ProcessorLink | undefined;
  hasOutcome = false;
  /** A processor has died in a way that this input may have caused. That is forgiven once. */
  isSuspect = false;
  /** It was cancelled before it began, so its input is still on the way or in the processor's queue. */
  isWithdrawn = false;
  unwatch: (() => void) | undefined;

  constructor(session: SessionTasks, options: RunOptions, bytes: number, limitMs: number, onPart?: OnPart) {
    this.session = session;
    this.options = options;
    this.bytes = bytes;
    this.cost = options.cost ?? 1;
    this.priority = options.priority ?? 0;
    this.limitMs = options.timeoutMs ?? limitMs;
    this.onPart = onPart;
  }

  /** `value` is the output of a task that completed, and a Failure otherwise. */
  deliver(outcome: TaskOutcome, value: unknown): void {
    const { result, session, options } = this;
    if (outcome === 'completed') return result.resolve(value);
    if (session.endReason) result.promise.catch(noop); // Its handler may never reach the `await` now.
    result.reject(
      toError(value as Failure, outcome === 'cancelled' ? (options.signal?.reason ?? session.endReason) : undefined),
    );
  }
}
