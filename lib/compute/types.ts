import type { ErrorCode, SepalError } from '../errors.js';

/** docs/processors.md has each default. */
export interface ProcessorLimits {
  /** Processor threads. */
  count: number;
  /** Calls of `predict` in flight on one processor. */
  concurrency: number;
  maxBatchSize: number;
  maxBatchCost: number;
  /** For a processor that works in slices: the most that one task weighs in a batch. */
  maxSliceCost: number;
  /** How long a batch that is not full waits for more, counted from its first task. */
  batchDelayMs: number;
  /** Of a call's time: how long the next batch waits for that call's sessions, if they came back so soon before. */
  regroupPercent: number;
  maxQueuedTasks: number;
  maxQueuedBytes: number;
  /** Tasks are refused while the estimated wait is above this. */
  maxWaitMs: number;
  /** Each such period of waiting raises a task's priority by 1. Infinity turns that off. */
  agingMs: number;
  /** A task's running time. A single call that passes it gets its processor replaced. */
  taskTimeoutMs: number;
  /** How far a stream runs ahead of its reader. */
  maxStreamParts: number;
  /** What sessions may reserve, on each processor. */
  budgetBytes: number;
  reserveTimeoutMs: number;
  maxHeapMb: number;
  recycleAboveBytes: number;
  /** How long a processor that is being recycled waits for its sessions to end. */
  drainTimeoutMs: number;
  /** For `beforeTerminate` and `afterExit`. */
  hookTimeoutMs: number;
}

/** These run on the main thread, for each life of a processor. `Data` is what `beforeStart` returned for that life. */
export interface ProcessorHooks<Data = unknown> {
  /** `signal` fires when the pool closes, or stops waiting for this hook. */
  beforeStart?(processor: { index: number; signal: AbortSignal }): Data | Promise<Data>;
  beforeTerminate?(processor: { index: number; data: Data }): unknown;
  afterExit?(processor: { index: number; data: Data; reason: SepalError }): unknown;
}

export interface ProcessorOptions<Data = unknown> extends Partial<ProcessorLimits>, ProcessorHooks<Data> {
  module: string | URL;
  /** Reaches the module's `setup`. */
  data?: unknown;
  /** With `'process'`, the module runs in a child process, whose crash costs only its tasks. */
  isolation?: 'thread' | 'process' | undefined;
}

export interface RunOptions {
  /** Higher runs first. */
  priority?: number | undefined;
  /** In any unit, as long as all tasks use the same one. */
  cost?: number | undefined;
  /** A name for `pool.cancel`. No two unfinished tasks may share one. */
  id?: string | undefined;
  signal?: AbortSignal | undefined;
  /** In place of the processor's `taskTimeoutMs`. */
  timeoutMs?: number | undefined;
  /** Buffers of the input to move in place of copying. Such a task is not sent again if its processor dies. */
  transfer?: readonly ArrayBuffer[] | undefined;
  /** Called once, just before the task's promise settles. */
  onProfile?: ((profile: TaskProfile) => void) | undefined;
}

export interface ReserveOptions {
  /** In place of the processor's `reserveTimeoutMs`. 0 never waits. */
  timeoutMs?: number | undefined;
  signal?: AbortSignal | undefined;
}

export type TaskOutcome = 'completed' | 'failed' | 'cancelled' | 'timedOut' | 'rejected';

export interface TaskProfile {
  readonly outcome: TaskOutcome;
  readonly queuedMs: number;
  readonly runningMs: number;
  /** How many calls it was in. */
  readonly slices: number;
  /** Of the processor's thread, during those calls. Undefined where it could not be measured. */
  readonly cpuMs: number | undefined;
  /** The most that heap and external memory rose during one of them. */
  readonly peakBytes: number | undefined;
}

/** `failed` is for a running task without `force`. It goes on. */
export type CancelResult = 'not-found' | 'cancelled' | 'failed';

/** For a module that exports `release`, this is the same object in every call of one session. */
export interface ProcessorSession {
  readonly id: string;
  /** Unlike an id, never used again in this pool. Negative for the sample's sessions. */
  readonly number: number;
  readonly reservedBytes: number;
}

/** One input's task. It is the same object in each of its slices. */
export interface PredictTask<State = unknown> {
  readonly session: ProcessorSession;
  readonly id: string | undefined;
  /** What is left to do. */
  readonly cost: number;
  /** What it weighs in this batch, and so how much of it this call should do. */
  readonly sliceCost: number;
  /** From 0. */
  readonly slice: number;
  /** The processor's own, kept from one slice to the next. */
  state: State | undefined;
  /** Read from shared memory, so it changes under code that never yields. */
  readonly cancelled: boolean;
  readonly signal: AbortSignal;
  /** Sends a part to `session.stream`. Resolves when the reader has room for another. */
  emit(part: unknown): Promise<void>;
  /** Answers "more to do". This call's output for the task is ignored. `doneCost` is the fall in cost by default. */
  suspend(remainingCost?: number, doneCost?: number): void;
  /** Fails this task alone. This call's output for it is ignored. */
  fail(error: unknown): void;
}

export interface PredictContext<State = unknown> {
  /** One for each input, in the same order. */
  readonly tasks: readonly PredictTask<State>[];
  /** Fires once every task of the call is cancelled. */
  readonly signal: AbortSignal;
  readonly processorIndex: number;
}

export interface ProcessorSample {
  readonly input: unknown;
  readonly cost?: number;
  readonly reservedBytes?: number;
}

/** The exports of a processor module. */
export interface ProcessorModule {
  readonly default: (inputs: unknown[], context: PredictContext) => unknown;
  readonly setup?: (data: unknown, thread: { index: number; data: unknown }) => unknown;
  readonly teardown?: () => unknown;
  readonly onBroadcast?: (value: unknown) => unknown;
  readonly release?: (session: ProcessorSession, reason: ErrorCode) => unknown;
  /** A task that was suspended will not run again. */
  readonly discard?: (task: PredictTask) => void;
  readonly sample?: ProcessorSample | (() => ProcessorSample | Promise<ProcessorSample>);
}

export interface Percentiles {
  readonly p50: number;
  readonly p90: number;
  readonly p99: number;
  readonly max: number;
}

export interface SchedulerStats {
  /** All zero when no session is open. */
  readonly gauges: Record<
    | 'sessions'
    | 'sessionsWithState'
    | 'queuedTasks'
    | 'queuedBytes'
    | 'suspendedTasks'
    | 'runningTasks'
    | 'runningCalls'
    | 'namedTasks'
    | 'unfinishedCost'
    | 'reservedBytes'
    | 'waitingReservations',
    number
  >;
  /** Each admitted task ends in one outcome other than `rejected`. */
  readonly counts: Record<
    TaskOutcome | 'admitted' | 'started' | 'batches' | 'refusedReservations' | 'recycles',
    number
  >;
  /** Over the last 1,024 completed tasks. */
  readonly latencyMs: Record<'queued' | 'running' | 'total', Percentiles>;
  /** Cost per second while all processors are busy, or undefined until it is known. */
  readonly throughput: number | undefined;
  readonly estimatedWaitMs: number;
}
