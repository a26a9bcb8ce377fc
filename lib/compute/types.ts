import type { ErrorCode, SepalError } from '../errors.js';

/** Where no default is given, there is no limit. */
export interface ProcessorLimits {
  /**
   * Processor threads: 1 by default. Each has its own queue, and a task goes to the one with the least unfinished cost.
   */
  count: number;
  /** Calls of `predict` in flight on one processor: 1 by default, and at most 1,024. */
  concurrency: number;
  /** Tasks in one call: 32 by default, and at most 4,096. */
  maxBatchSize: number;
  /** The summed cost of one call. A task that would break it is passed over, but the first always goes in. */
  maxBatchCost: number;
  /**
   * For a processor that works in slices: the most that one task weighs in a batch. A batch has at most one task that
   * is cut down to this, so the rest of `maxBatchCost` is left for short tasks. Without it, a task above `maxBatchCost`
   * has its first call alone, and weighs half of `maxBatchCost` once it has been suspended.
   */
  maxSliceCost: number;
  /** How long a batch that is not full waits for more, counted from its first task: 0 by default. */
  batchDelayMs: number;
  /**
   * Sessions that send a task after each result tend to settle into two batches that alternate. With this, a batch that
   * is not full waits this share of the last call's time for that call's sessions, if they came back so soon before. It
   * is 0 by default, and a node sets 15.
   */
  regroupPercent: number;
  /**
   * Waiting tasks of the whole pool, and separately its waiting reservations: 1,024 by default, and at most 65,536.
   * Handlers that submit in the same instant may each take the last place. While a processor computes, a handler that
   * has this many cancelled tasks on the way to it is refused too.
   */
  maxQueuedTasks: number;
  /** Of inputs that have not started: 16 MB by default. A first input may have any size up to `maxPayloadBytes`. */
  maxQueuedBytes: number;
  /**
   * Tasks are refused while the estimated wait is above this: 30 s by default. The estimate uses about the last 5 s of
   * busy time. An idle pool admits anything, and an unknown throughput refuses nobody.
   */
  maxWaitMs: number;
  /** Each such period of waiting raises a task's priority by 1: 5 s by default. Infinity turns that off. */
  agingMs: number;
  /**
   * A task's running time, without time in the queue or waiting for its stream's reader. A single call that passes it
   * gets its processor replaced. If many slices add up to it, the task just ends between two of them.
   */
  taskTimeoutMs: number;
  /** How far a stream runs ahead of its reader: 64 parts by default, and at most the pool's `maxLinkBytes`. */
  maxStreamParts: number;
  /** What sessions may reserve, on each processor. */
  budgetBytes: number;
  /** How long a reservation waits for room before BUDGET_FULL: 10 s by default. It must be finite. */
  reserveTimeoutMs: number;
  /** Each processor's heap, in which its queue counts too. */
  maxHeapMb: number;
  /**
   * A processor whose heap and external memory stay above this after a collection takes no new sessions. It is replaced
   * when its queue is empty and its sessions with state have ended. With a `count` of 1, new sessions wait meanwhile.
   */
  recycleAboveBytes: number;
  /** How long a processor that is being recycled waits for its sessions to end: 30 s by default. */
  drainTimeoutMs: number;
  /** For `beforeTerminate` and `afterExit`: 10 s by default. After that, or a throw, the pool warns and goes on. */
  hookTimeoutMs: number;
}

/** These run on the main thread, for each life of a processor. `Data` is what `beforeStart` returned for that life. */
export interface ProcessorHooks<Data = unknown> {
  /**
   * Runs within the pool's `startTimeoutMs`, and a throw is a failed start. Its result is cloned to `setup`. `signal`
   * fires when the pool closes, or stops waiting for this hook.
   */
  beforeStart?(processor: { index: number; signal: AbortSignal }): Data | Promise<Data>;
  /** Before Sepal terminates the thread, also while it loads and when the pool closes. Not when it dies by itself. */
  beforeTerminate?(processor: { index: number; data: Data }): unknown;
  /**
   * Once for each `beforeStart` that returned, after the thread has really exited and before the next `beforeStart`. So
   * with hooks, the replacement waits for a thread that was set aside.
   */
  afterExit?(processor: { index: number; data: Data; reason: SepalError }): unknown;
}

export interface ProcessorOptions<Data = unknown> extends Partial<ProcessorLimits>, ProcessorHooks<Data> {
  module: string | URL;
  /** Reaches the module's `setup`. */
  data?: unknown;
  /**
   * With `'process'`, the module runs in a child process, whose crash costs only its tasks and state. A call that hangs
   * is killed, and the child ends with its parent. `data`, inputs and outputs then cannot hold a SharedArrayBuffer or
   * an object of Node's own, such as a Blob, and a pointer from `beforeStart` means nothing.
   *
   * With `'thread'`, the default, a thread that must stop is set aside if it may still be inside an addon after 300 ms.
   * Sepal can tell that it is only stuck in JavaScript if Node has its inspector, the pool is on the main thread, and
   * one call is in flight. An addon's work that no call awaits gets 30 s, or none if the thread has a live timer. Your
   * own `process.exit`, an uncaught error or `maxHeapMb` can still end a thread during such work.
   */
  isolation?: 'thread' | 'process' | undefined;
}

export interface RunOptions {
  /** Higher runs first, then suspended work, then the oldest. 0 by default, and never negative. */
  priority?: number | undefined;
  /** In any unit, as long as all tasks use the same one. 1 by default. */
  cost?: number | undefined;
  /** A name for `pool.cancel`. No two unfinished tasks may share one. */
  id?: string | undefined;
  /** Cancels the task. If its result reached the handler first, the caller still gets the result. */
  signal?: AbortSignal | undefined;
  /** In place of the processor's `taskTimeoutMs`. */
  timeoutMs?: number | undefined;
  /**
   * Buffers of the input to move in place of copying. They are detached unless the task is refused. Such a task is not
   * sent again if its processor dies.
   */
  transfer?: readonly ArrayBuffer[] | undefined;
  /** Called once, just before the task's promise settles, unless an argument was bad or the session had ended. */
  onProfile?: ((profile: TaskProfile) => void) | undefined;
}

export interface ReserveOptions {
  /** In place of the processor's `reserveTimeoutMs`. 0 never waits. */
  timeoutMs?: number | undefined;
  signal?: AbortSignal | undefined;
}

export type TaskOutcome = 'completed' | 'failed' | 'cancelled' | 'timedOut' | 'rejected';

/** A call that had not returned when the task ended adds only to `runningMs`. */
export interface TaskProfile {
  readonly outcome: TaskOutcome;
  readonly queuedMs: number;
  readonly runningMs: number;
  /** How many calls it was in. */
  readonly slices: number;
  /**
   * Of the processor's thread during those calls, without threads that native code starts. It needs
   * `process.threadCpuUsage`, or else Linux, where it moves in steps of a kernel tick. Otherwise it is undefined.
   */
  readonly cpuMs: number | undefined;
  /**
   * The most that the thread's heap and external memory rose during one of them. It includes garbage, and misses what
   * native code allocates for itself.
   */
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
  /** It may have fired before you look, so check `aborted` before you listen. */
  readonly signal: AbortSignal;
  /**
   * Sends a part to `session.stream`; under `session.run` it is dropped. Resolves when the reader has room for another.
   * Emitting into a full stream without waiting blocks the thread until there is room.
   */
  emit(part: unknown): Promise<void>;
  /**
   * Answers "more to do". This call's output for the task is ignored. `doneCost` is the fall in cost by default.
   * Another task of the same session may run between two slices. The task gets no slice while its stream is full.
   */
  suspend(remainingCost?: number, doneCost?: number): void;
  /**
   * Fails this task alone. This call's output for it is ignored. As with a throw, a SepalError reaches the caller as it
   * is, a failed allocation becomes OUT_OF_MEMORY, and anything else TASK_FAILED, which keeps the error's `status`.
   */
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
  /** Before the thread takes work, on every replacement too. The second `data` is what `beforeStart` returned. */
  readonly setup?: (data: unknown, thread: { index: number; data: unknown }) => unknown;
  /** On `pool.close()`, after the last `release`. */
  readonly teardown?: () => unknown;
  readonly onBroadcast?: (value: unknown) => unknown;
  /**
   * Once for each session that `predict` has seen, and never during a call that holds it. Without this export, tasks
   * run on any processor, and sessions outlive a processor's death.
   */
  readonly release?: (session: ProcessorSession, reason: ErrorCode) => unknown;
  /**
   * A task that was suspended will not run again. It comes before the session's next task and its `release`, and is not
   * awaited.
   */
  readonly discard?: (task: PredictTask) => void;
  /** Runs twice after each `setup`, and the second run gives the first throughput. A failure is a failed start. */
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
