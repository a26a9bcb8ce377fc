import { type Deferred, deferred } from '../../async.js';
import type { ErrorCode } from '../../errors.js';
import { type PackedError, packError } from '../../threads/clone.js';
import type { Bound } from '../../threads/credit.js';
import { notCloneable, sendable } from '../../threads/sendable.js';
import { classify, toError, WAS_CANCELLED } from '../failure.js';
import { changeState, isStreamFull, Phase, type TaskTable } from '../memory/table.js';
import { checkAmount } from '../options.js';
import type { ProcessorToHandler, TaskRequest } from '../protocol.js';
import type { QueuedSession, QueuedTask } from '../rules/queue.js';
import type { PredictTask } from '../types.js';
import type { Call } from './call.js';

/** Where tasks come from: a handler, or the sample. */
export interface TaskSource {
  readonly table: TaskTable;
  /** By slot, until each is answered. */
  readonly tasks: (ProcessorTask | undefined)[];
  /** By number. */
  readonly sessions: Map<number, SessionRecord>;
  /** Throws if the message cannot be cloned. One that holds no object leaves in a microtask. */
  send(message: ProcessorToHandler): void;
  flush(): void;
}

/** A session on its processor, for as long as it has tasks or state there. */
export class SessionRecord implements QueuedSession {
  readonly number: number;
  /** What the module sees of it. */
  readonly view: { readonly id: string; readonly number: number; reservedBytes: number };
  /** It changes when the session moves to another handler. */
  source: TaskSource;
  waitingTasks = 0;
  runningTasks = 0;
  hasState = false;
  isReleasing = false;
  endReason: ErrorCode | undefined;

  constructor(source: TaskSource, number: number, id: string) {
    this.source = source;
    this.number = number;
    this.view = { id, number, reservedBytes: 0 };
  }
}

const ROOM = Promise.resolve();

/** A task on its processor, from its arrival to its answer. */
export class ProcessorTask implements QueuedTask {
  readonly session: SessionRecord;
  readonly table: TaskTable;
  readonly request: TaskRequest;
  readonly number: number;
  readonly priority: number;
  readonly submittedAtMs: number;
  readonly turnaroundMs: number;
  readonly view: PredictTask = new TaskView(this);
  cost: number;
  sliceCost = 0;
  slice = -1;
  rank = 0;
  rankedAtMs = 0;
  wasSuspended = false;
  /** What `suspend` or `fail` said in this slice. */
  remainingCost: number | undefined;
  doneCost: number | undefined;
  error: PackedError | undefined;
  /** Its running time, less the time in which its calls waited for readers. */
  chargedMs = 0;
  call: Call | undefined;
  /** For a module that runs elsewhere, and must be told of each change to the slot. */
  onChange: (() => void) | undefined;
  readonly #window: Bound;
  #wasCancelled = false;
  #abort: AbortController | undefined;
  /** Set while its stream is full. */
  #room: Deferred<void> | undefined;

  constructor(session: SessionRecord, request: TaskRequest, number: number, window: Bound) {
    const { table } = session.source;
    this.session = session;
    this.table = table;
    this.request = request;
    this.number = number;
    this.priority = table.priority[request.slot]!;
    this.submittedAtMs = table.submittedAtMs[request.slot]!;
    this.cost = table.cost[request.slot]!;
    this.turnaroundMs = table.turnaroundMs[request.slot]!;
    this.#window = window;
  }

  /** In a call it reads the slot. Afterwards the slot may be another task's. */
  get isCancelled(): boolean {
    const { slot, serial } = this.request;
    if (this.call) this.#wasCancelled ||= Atomics.load(this.table.state, slot) !== (serial | Phase.RUNNING);
    return this.#wasCancelled;
  }

  get isStalled(): boolean {
    return this.#room !== undefined;
  }

  get signal(): AbortSignal {
    this.#abort ??= new AbortController();
    if (this.isCancelled) this.#abort.abort(toError(WAS_CANCELLED));
    return this.#abort.signal;
  }

  /** False if it was cancelled, or its handler took it back. */
  begin(): boolean {
    const { slot, serial } = this.request;
    const from = serial | (this.wasSuspended ? Phase.SUSPENDED : Phase.QUEUED);
    if (!changeState(this.table, slot, from, serial | Phase.RUNNING)) return false;
    this.table.slices[slot] = ++this.slice + 1;
    this.remainingCost = this.doneCost = this.error = undefined;
    return true;
  }

  emit(part: unknown): Promise<void> {
    const { table, request, call } = this;
    const { slot } = request;
    if (!request.streamed || !call) return ROOM;
    // Code that did not wait for room can only be held back by stopping its thread.
    for (let unread; (unread = Atomics.load(table.unreadParts, slot)) > 0 && this.#isFull();) {
      Atomics.wait(table.unreadParts, slot, unread);
    }
    this.checkRoom();
    if (this.isCancelled) return ROOM;
    const { value, bytes } = sendable('A part', part, 'BAD_OUTPUT');
    try {
      this.session.source.send({ kind: 'part', slot, part: value, bytes });
    } catch (error) {
      throw notCloneable('A part', error, 'BAD_OUTPUT');
    }
    this.session.source.flush(); // At once, because the code that runs next may never yield.
    Atomics.add(table.unreadBytes, slot, bytes);
    Atomics.add(table.unreadParts, slot, 1);
    if (!this.#isFull()) return ROOM;
    call.countFullStreams(1);
    return (this.#room = deferred()).promise;
  }

  /** Lets its stream go on, if the reader has made room. */
  checkRoom(): void {
    if (!this.#room || this.#isFull()) return;
    this.#room.resolve();
    this.#room = undefined;
    this.call?.countFullStreams(-1);
  }

  /** Tells the module's listeners that it is cancelled. */
  interrupt(): void {
    this.#wasCancelled = true;
    this.checkRoom();
    this.#abort?.abort(toError(WAS_CANCELLED));
    this.call?.checkSignal();
  }

  #isFull(): boolean {
    return !this.isCancelled && isStreamFull(this.table, this.request.slot, this.#window);
  }
}

/** All that a module sees of a task. */
export class TaskView implements PredictTask {
  state: unknown;
  readonly #task: ProcessorTask;

  constructor(task: ProcessorTask) {
    this.#task = task;
  }

  get session(): PredictTask['session'] {
    return this.#task.session.view;
  }

  get id(): string | undefined {
    return this.#task.request.id;
  }

  get cost(): number {
    return this.#task.cost;
  }

  get sliceCost(): number {
    return this.#task.sliceCost;
  }

  get slice(): number {
    return this.#task.slice;
  }

  get cancelled(): boolean {
    return this.#task.isCancelled;
  }

  get signal(): AbortSignal {
    return this.#task.signal;
  }

  emit(part: unknown): Promise<void> {
    return this.#task.emit(part);
  }

  suspend(remainingCost = this.cost, doneCost?: number): void {
    checkAmount('remainingCost', remainingCost);
    if (doneCost !== undefined) checkAmount('doneCost', doneCost);
    if (!this.#task.error) Object.assign(this.#task, { remainingCost, doneCost });
  }

  fail(error: unknown): void {
    this.#task.error ??= packError(classify(error));
  }
}
