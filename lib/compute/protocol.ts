import type { ErrorCode } from '../errors.js';
import type { PackedAnswer } from '../threads/broadcast.js';
import type { PackedError } from '../threads/clone.js';
import type { Bound } from '../threads/credit.js';
import type { LinkEnd } from '../threads/link.js';
import type { PlainFailure } from './failure.js';
import type { Measures } from './memory/measures.js';
import type { ProcessorStatus } from './memory/status.js';
import type { TaskTable } from './memory/table.js';
import type { BudgetCells } from './rules/budget.js';
import type { ProcessorLimits } from './types.js';

// A processor's index is its place in the pool. Each thread that has that place is a "life", with a number of its own.

/** A task's numbers are in its slot, which costs less than cloning them. */
export interface RunMessage {
  kind: 'run';
  slot: number;
  sessionId: string;
  input: unknown;
  id: string | undefined;
}

/** A task as its processor knows it: its message, and what it needs from its slot. */
export interface TaskRequest extends Omit<RunMessage, 'kind'> {
  readonly serial: number;
  readonly streamed: boolean;
  readonly profiled: boolean;
}

export type HandlerToProcessor =
  | RunMessage
  /** Its slot has been cancelled, or its stream has room. The table says which. */
  | { kind: 'changed'; slot: number }
  | { kind: 'release'; session: number; reason: ErrorCode }
  /** The session has moved to this handler, which takes over its state. */
  | { kind: 'adopt'; session: number };

/** Each `run` is answered once, in `completed`, `failed` or `dropped`. Only then may its slot be used again. */
export type ProcessorToHandler =
  | { kind: 'completed'; slots: number[]; outputs: unknown[] }
  | { kind: 'failed'; slot: number; error: PackedError }
  /** It was cancelled or ran out of time, as its slot says. */
  | { kind: 'dropped'; slot: number }
  | { kind: 'part'; slot: number; part: unknown; bytes: number }
  | { kind: 'released'; session: number }
  /** The state is not found if the handler that the session left has died meanwhile. */
  | { kind: 'adopted'; session: number; found: boolean };

/** What a session that moves between handlers holds of a processor. */
export interface ProcessorHold {
  readonly processor: number;
  /** The life that has its state, if it has any. */
  readonly life: number | undefined;
  readonly reservedBytes: number;
}

export type MainToHandler =
  | { kind: 'table'; table: TaskTable }
  | { kind: 'up'; index: number; life: number; end: LinkEnd; status: ProcessorStatus }
  /** `blameInputs`: it died by itself outside any call, so reading an input may have killed it. */
  | { kind: 'down'; index: number; failure: PlainFailure; blameInputs: boolean }
  | { kind: 'exited'; life: number }
  /** No replacement is to be expected. */
  | { kind: 'unavailable'; index: number; failure: PlainFailure }
  | { kind: 'cancelled'; slot: number };

export type MainToProcessor =
  | { kind: 'handler'; handler: number; end: LinkEnd; table: TaskTable }
  /** The handler is stuck in native code, and cannot close its end of the link. */
  | { kind: 'setAside'; handler: number };

export type ProcessorToMain =
  | { kind: 'warning'; warning: PackedError }
  /** A call's time limit comes before the main thread's next check. */
  | { kind: 'deadline' }
  /** It has let go of everything from a handler that is gone. */
  | { kind: 'forgotten'; handler: number }
  | { kind: 'draining' | 'drained' };

interface Settings {
  readonly limits: ProcessorLimits;
  /** How far a stream runs ahead of its reader. */
  readonly window: Bound;
  readonly measures: Measures;
}

/** What a handler starts with. `main.port` goes in the transfer list. */
export interface ClientStart extends Settings {
  readonly main: LinkEnd;
  readonly table: TaskTable;
  /** Every handler's, its own included. */
  readonly tables: TaskTable[];
  readonly budget: BudgetCells;
  readonly maxInputBytes: number;
}

export interface ProcessorStart extends Settings {
  readonly index: number;
  readonly module: string;
  readonly isolated: boolean;
  readonly data: unknown;
  /** What `beforeStart` returned. */
  readonly lifeData: unknown;
  readonly status: ProcessorStatus;
}

export interface ProcessorControl {
  broadcast(value: unknown): Promise<PackedAnswer>;
  /** Waits for calls in flight, releases every session, and runs `teardown`. */
  close(): Promise<void>;
}
