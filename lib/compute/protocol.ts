import type { ErrorCode } from '../errors.js';
import type { PackedError } from '../threads/clone.js';
import type { Bound } from '../threads/credit.js';
import type { LinkEnd } from '../threads/link.js';
import type { Failure, PlainFailure } from './failure.js';
import type { CancelResult, ProcessorLimits, SchedulerStats, TaskProfile } from './types.js';

export enum Event {
  RUN,
  RESERVE,
  CANCEL,
  READ,
  END,
  PART,
  PROFILE,
  DONE,
  FAILED,
  STATE_LOST,
  HELLO,
  CALL,
  RELEASE,
  RETURNED,
  RELEASED,
  RECYCLE,
  HANDLER_UP,
  PROCESSOR_UP,
  PROCESSOR_DOWN,
  PROCESSOR_EXITED,
  PROCESSOR_UNAVAILABLE,
  REPLACE,
  WARNING,
}

type Of<Kind, A = undefined, B = undefined, Value = undefined> = [Kind, A, B, Value, undefined];

// What every task sends is a tuple, because an object's keys are cloned with it.
export type TaskRequest = [
  sessionId: string,
  input: unknown,
  bytes: number,
  priority: number,
  cost: number,
  id: string | undefined,
  timeoutMs: number | undefined,
  streamed: boolean,
  profiled: boolean,
];

/** A task's place in a call. Only its first slice has `first`, because the processor keeps it. */
export type CallEntry = [
  task: number,
  cost: number,
  sliceCost: number,
  reservedBytes: number,
  first: [session: number, sessionId: string, input: unknown, id: string | undefined, streamed: boolean] | undefined,
];

export enum Answer {
  OUTPUT,
  MORE,
  ERROR,
}

export interface Usage {
  readonly cpuMs: number | undefined;
  readonly peakBytes: number;
}

/** Each value is an output, a remaining cost or a Failure, as its answer says. */
export type CallResult = [answers: Answer[], values: unknown[], usage: Usage | undefined];

/** A ticket names a task or a reservation among those of one handler. */
type Ticket = number;
type Session = number;
type Task = number;
type Slot = number;
type Index = number;
type Bytes = number;

export type HandlerToScheduler =
  | Of<Event.RUN, Ticket, Session, TaskRequest>
  | Of<Event.RESERVE, Ticket, Session, [sessionId: string, bytes: number, timeoutMs: number | undefined]>
  | Of<Event.CANCEL, Ticket, Session>
  | Of<Event.READ, Ticket, Session, [parts: number, bytes: number]>
  | Of<Event.END, undefined, Session, ErrorCode>;

export type SchedulerToHandler =
  | Of<Event.PART, Ticket, Bytes, unknown>
  | Of<Event.PROFILE, Ticket, undefined, TaskProfile>
  | Of<Event.DONE, Ticket, undefined, unknown>
  | Of<Event.FAILED, Ticket, undefined, Failure>
  | Of<Event.STATE_LOST, Session, undefined, Failure>;

export type SchedulerToProcessor =
  | Of<Event.CALL, Slot, /* profiled */ boolean, CallEntry[]>
  | Of<Event.CANCEL, Task>
  | Of<Event.READ, Task, /* parts */ number, Bytes>
  | Of<Event.RELEASE, Session, ErrorCode>;

export type ProcessorToScheduler =
  | Of<Event.HELLO, /* keepsState */ boolean, undefined, { cost: number; ms: number } | undefined>
  | Of<Event.PART, /* flag */ number, Bytes, unknown>
  | Of<Event.RETURNED, Slot, undefined, CallResult>
  | Of<Event.RELEASED, Session>
  | Of<Event.RECYCLE>;

export type MainToScheduler =
  | Of<Event.HANDLER_UP, undefined, undefined, LinkEnd>
  | Of<Event.PROCESSOR_UP, Index, /* life */ number, { link: LinkEnd; cells: Int32Array }>
  | Of<Event.PROCESSOR_DOWN, Index, undefined, PlainFailure>
  | Of<Event.PROCESSOR_EXITED, Index>
  | Of<Event.PROCESSOR_UNAVAILABLE, Index, undefined, PlainFailure>;

export type SchedulerToMain = Of<Event.REPLACE, Index, /* life */ number, /* why */ string>;

export type ProcessorToMain = Of<Event.WARNING, undefined, undefined, PackedError>;

export interface SchedulerData {
  readonly limits: ProcessorLimits;
  /** How far a stream runs ahead of its reader. */
  readonly window: Bound;
}

export interface ProcessorData extends SchedulerData {
  readonly index: number;
  readonly module: string;
  readonly data: unknown;
  /** What `beforeStart` returned. */
  readonly lifeData: unknown;
  readonly link: LinkEnd;
  readonly cells: Int32Array;
}

export interface SchedulerControl {
  stats(): SchedulerStats;
  cancel(id: string, force: boolean): CancelResult;
  /** Ends every session that is left, and tells the processors. */
  close(): SchedulerStats;
}

export interface ProcessorControl {
  broadcast(value: unknown): Promise<void>;
  /** Waits for calls in flight, releases every session, and runs `teardown`. */
  close(): Promise<void>;
}

/** A handler's way to the scheduler. `link.port` goes in the transfer list. */
export interface SchedulerEnd {
  readonly link: LinkEnd;
  readonly window: Bound;
  readonly maxInputBytes: number;
  /** Counts tasks that found the link full, which the scheduler never hears of. */
  readonly rejected: BigInt64Array;
}

/** Whether a stream with this much unread must wait. The processor and the scheduler must agree on it. */
export const isFull = (window: Bound, parts: number, bytes: number): boolean =>
  parts >= window.entries || bytes >= window.bytes;
