import { deferred } from '../../async.js';
import type { RunOptions } from '../types.js';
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
  turnaroundMs = Infinity;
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
}
