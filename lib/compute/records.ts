import type { PlainFailure } from './failure.js';
import type { TaskRequest } from './protocol.js';
import type { TaskOutcome, TaskProfile } from './types.js';

/** What the scheduler knows of one session, from its first task or reservation until its bytes are back. */
export class SessionRecord {
  /** The handler that owns it. Only the driver looks inside. */
  readonly owner: unknown;
  readonly number: number;
  readonly id: string;
  /** Tasks and reservations without an outcome, by ticket. */
  readonly pending = new Map<number, Task | Reservation>();
  /** Where its state and its reserved bytes are. */
  processor: ProcessorRecord | undefined;
  reservedBytes = 0;
  hasState = false;
  waitingTasks = 0;
  runningTasks = 0;
  /** When its last task returned, and how long it took last time to send the next. */
  returnedAtMs = -Infinity;
  turnaroundMs = Infinity;
  ended = false;
  /** Set when its state died. */
  lost: PlainFailure | undefined;

  constructor(owner: unknown, number: number, id: string) {
    this.owner = owner;
    this.number = number;
    this.id = id;
  }
}

export interface Reservation {
  readonly session: SessionRecord;
  readonly ticket: number;
  readonly bytes: number;
  readonly untilMs: number;
}

export class Task {
  /** In order of arrival. */
  readonly number: number;
  readonly session: SessionRecord;
  readonly ticket: number;
  readonly id: string | undefined;
  readonly bytes: number;
  readonly priority: number;
  readonly timeoutMs: number;
  readonly streamed: boolean;
  readonly profiled: boolean;
  readonly admittedAtMs: number;
  /** Dropped once the processor has its own copy. */
  input: unknown;
  /** What is left to do, and how much of that the current call was given. */
  cost: number;
  sliceCost = 0;
  /** Its priority, raised by waiting, and when it was last raised. */
  rank = 0;
  rankedAtMs = 0;
  /** Set while it runs, which a cancelled task does until its call returns. */
  call: Call | undefined;
  /** Set from its first "more to do": that processor keeps its input and its partial work. */
  home: ProcessorRecord | undefined;
  outcome: TaskOutcome | undefined;
  /** Its current call is the one that gave its session state. */
  founding = false;
  /** A processor went down before beginning it. That is forgiven once, as the input itself may be the cause. */
  takenBack = false;
  unreadParts = 0;
  unreadBytes = 0;
  /** Its stream waits for the reader. */
  stalled = false;
  /** When it last began to wait or to run. */
  sinceMs: number;
  queuedMs = 0;
  runningMs = 0;
  /** The part of `runningMs` in which its calls waited for a reader. */
  stalledMs = 0;
  slices = 0;
  cpuMs: number | undefined;
  peakBytes: number | undefined;

  constructor(
    number: number,
    session: SessionRecord,
    ticket: number,
    request: TaskRequest,
    limitMs: number,
    nowMs: number,
  ) {
    this.number = number;
    this.session = session;
    this.ticket = ticket;
    this.input = request[1];
    this.bytes = request[2];
    this.priority = request[3];
    this.cost = request[4];
    this.id = request[5];
    this.timeoutMs = request[6] ?? limitMs;
    this.streamed = request[7];
    this.profiled = request[8];
    this.admittedAtMs = this.sinceMs = nowMs;
  }

  /** Books the time since the last booking as queued or as running. */
  book(nowMs: number): void {
    if (this.call) this.runningMs += nowMs - this.sinceMs;
    else this.queuedMs += nowMs - this.sinceMs;
    this.sinceMs = nowMs;
  }

  get profile(): TaskProfile {
    const { outcome, queuedMs, runningMs, slices, cpuMs, peakBytes } = this;
    return { outcome: outcome!, queuedMs, runningMs, slices, cpuMs, peakBytes };
  }
}

/** One call of `predict`, from its choice until it returns or its processor goes down. */
export class Call {
  readonly processor: ProcessorRecord;
  readonly slot: number;
  readonly tasks: readonly Task[];
  readonly startedAtMs: number;
  readonly #isLimited: boolean;
  #stalls = 0;
  #stalledAtMs = 0;
  #stalledMs = 0;

  constructor(processor: ProcessorRecord, slot: number, tasks: readonly Task[], nowMs: number) {
    this.processor = processor;
    this.slot = slot;
    this.tasks = tasks;
    this.startedAtMs = nowMs;
    this.#isLimited = tasks.some((task) => task.timeoutMs < Infinity);
  }

  /** The shortest limit among its tasks that are still wanted. If none is, the longest, so a cancel never shortens it. */
  get timeoutMs(): number {
    if (!this.#isLimited) return Infinity;
    const wanted = this.tasks.filter((task) => !task.outcome);
    if (wanted.length === 0) return Math.max(...this.tasks.map((task) => task.timeoutMs));
    return Math.min(...wanted.map((task) => task.timeoutMs));
  }

  /** The clock stands while a stream waits for its reader, so that no reader can get a processor replaced. */
  get deadlineMs(): number {
    return this.#stalls > 0 ? Infinity : this.startedAtMs + this.#stalledMs + this.timeoutMs;
  }

  stalledMs(nowMs: number): number {
    return this.#stalledMs + (this.#stalls > 0 ? nowMs - this.#stalledAtMs : 0);
  }

  stall(stalled: boolean, nowMs: number): void {
    this.#stalledMs = this.stalledMs(nowMs);
    this.#stalledAtMs = nowMs;
    this.#stalls += stalled ? 1 : -1;
  }
}

/** One processor, through all of its lives. */
export class ProcessorRecord {
  readonly index: number;
  /** `draining` takes no new sessions. `stopping` takes nothing, and will soon be reported down. */
  state: 'down' | 'ready' | 'draining' | 'stopping' = 'down';
  keepsState = false;
  /** By slot. */
  readonly calls = new Map<number, Call>();
  readonly freeSlots: number[];
  suspendedTasks = 0;
  sessionsWithState = 0;
  reservedBytes = 0;
  /** The part of `reservedBytes` whose sessions lost their state. It comes back when the thread has exited. */
  orphanedBytes = 0;
  /** From when its busy time is not yet counted in the throughput. */
  busySinceMs = 0;
  drainUntilMs = Infinity;
  /** The sessions of its last call that its next batch waits for, and until when. */
  awaited: SessionRecord[] = [];
  awaitedUntilMs = 0;
  /** Set while no replacement is to be expected. */
  unavailable: PlainFailure | undefined;

  constructor(index: number, concurrency: number) {
    this.index = index;
    this.freeSlots = Array.from({ length: concurrency }, (_, slot) => slot);
  }

  get isLive(): boolean {
    return this.state === 'ready' || this.state === 'draining';
  }
}
