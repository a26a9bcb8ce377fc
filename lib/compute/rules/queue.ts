import type { ProcessorLimits } from '../types.js';

export interface QueuedSession {
  waitingTasks: number;
  readonly runningTasks: number;
  readonly number: number;
}

export interface QueuedTask {
  readonly session: QueuedSession;
  readonly priority: number;
  readonly submittedAtMs: number;
  /** In order of arrival, for tasks of the same age. */
  readonly number: number;
  /** How long its session took to send it, after the last task had ended. */
  readonly turnaroundMs: number;
  readonly cost: number;
  readonly wasSuspended: boolean;
  /** Its stream waits for the reader. */
  readonly isStalled: boolean;
  sliceCost: number;
  /** Its priority, raised by waiting, and when it was last raised. */
  rank: number;
  rankedAtMs: number;
}

/** A higher rank runs first, then suspended work, then the oldest. */
function runsBefore(a: QueuedTask, b: QueuedTask): boolean {
  if (a.rank !== b.rank) return a.rank > b.rank;
  if (a.wasSuspended !== b.wasSuspended) return a.wasSuspended;
  return a.submittedAtMs === b.submittedAtMs ? a.number < b.number : a.submittedAtMs < b.submittedAtMs;
}

/** The tasks that wait on one processor, new or suspended, and the choice of each batch. It has no clock. */
export class TaskQueue<Task extends QueuedTask> {
  readonly #limits: ProcessorLimits;
  readonly #keepsState: boolean;
  /** In the order in which they will run, from `#first` on. Tasks leave the front without moving all the others. */
  readonly #tasks: (Task | undefined)[] = [];
  #first = 0;
  #sessions = 0;
  /** No task is due for a raise before this. */
  #nextRaiseMs = Infinity;
  /** The sessions of the last call that the next batch waits for, and until when. */
  readonly #awaited = new Set<number>();
  #awaitedUntilMs = 0;

  constructor(limits: ProcessorLimits, keepsState: boolean) {
    this.#limits = limits;
    this.#keepsState = keepsState;
  }

  get size(): number {
    return this.#tasks.length - this.#first;
  }

  /** `sinceMs` is when this wait began. It begins anew after each slice, so sliced work does not outrank the rest. */
  add(task: Task, sinceMs: number): void {
    task.rank = task.priority;
    task.rankedAtMs = sinceMs;
    this.#nextRaiseMs = Math.min(this.#nextRaiseMs, sinceMs + this.#limits.agingMs);
    const last = this.#tasks.at(-1);
    if (!last || runsBefore(last, task)) this.#tasks.push(task);
    else this.#tasks.splice(this.#placeOf(task), 0, task);
    if (task.session.waitingTasks++ === 0) this.#sessions++;
    this.stopAwaiting(task.session.number);
  }

  remove(task: Task): void {
    this.#removeAll([task]);
  }

  /** Takes the batch that is due out of the queue. If there is none, returns when to ask again should nothing arrive. */
  next(nowMs: number): Task[] | number {
    if (nowMs >= this.#nextRaiseMs) this.#raise(nowMs);
    const tasks: Task[] = [];
    if (!this.#choose(tasks)) {
      const firstAtMs = tasks.reduce((first, task) => Math.min(first, task.submittedAtMs), Infinity);
      const { batchDelayMs } = this.#limits;
      const delayedMs = batchDelayMs === 0 && tasks.length > 0 ? nowMs : firstAtMs + batchDelayMs;
      const dueMs = Math.max(delayedMs, this.#awaited.size > 0 ? this.#awaitedUntilMs : nowMs);
      if (dueMs > nowMs) return dueMs;
    }
    this.#removeAll(tasks);
    if (this.#awaited.size > 0) this.#awaited.clear();
    return tasks;
  }

  /** Sessions that take turns with their callers would otherwise settle into two batches, each missing the other. */
  awaitSessions(tasks: readonly Task[], callMs: number, nowMs: number): void {
    const waitMs = (callMs * this.#limits.regroupPercent) / 100;
    if (waitMs === 0) return;
    this.#awaited.clear();
    this.#awaitedUntilMs = nowMs + waitMs;
    for (const { session, turnaroundMs } of tasks) {
      if (turnaroundMs < waitMs && session.waitingTasks + session.runningTasks === 0) this.#awaited.add(session.number);
    }
  }

  stopAwaiting(session: number): void {
    if (this.#awaited.size > 0) this.#awaited.delete(session);
  }

  /** They are in the queue's order, and most often its first. */
  #removeAll(tasks: readonly Task[]): void {
    for (const task of tasks) {
      if (this.#tasks[this.#first] === task) this.#tasks[this.#first++] = undefined;
      else this.#tasks.splice(this.#placeOf(task), 1);
      if (--task.session.waitingTasks === 0) this.#sessions--;
    }
    if (this.#first >= this.size) this.#compact();
  }

  #compact(): Task[] {
    this.#tasks.splice(0, this.#first);
    this.#first = 0;
    return this.#tasks as Task[];
  }

  /** Fills `tasks`, always with the first that may run. Returns whether waiting for more would add nothing. */
  #choose(tasks: Task[]): boolean {
    const { maxBatchSize, maxBatchCost } = this.#limits;
    // A session with state is in one call at a time, with one task.
    const sessions = this.#keepsState ? new Set<QueuedSession>() : undefined;
    let cost = 0;
    let hasLongTask = false;
    let isFull = false;
    for (let i = this.#first; i < this.#tasks.length; i++) {
      const task = this.#tasks[i]!;
      if (task.isStalled || (sessions && (task.session.runningTasks > 0 || sessions.has(task.session)))) continue;
      const sliceCost = this.#sliceCostOf(task);
      const isLong = sliceCost < task.cost;
      // Suspended work goes first, so two long tasks in a batch would soon leave no room for short ones.
      if (isLong && hasLongTask) continue;
      if (tasks.length > 0 && cost + sliceCost > maxBatchCost) {
        isFull = true;
        continue;
      }
      task.sliceCost = sliceCost;
      tasks.push(task);
      cost += sliceCost;
      hasLongTask ||= isLong;
      if (tasks.length === maxBatchSize || cost >= maxBatchCost) return true;
      if (sessions?.add(task.session).size === this.#sessions) break;
    }
    return isFull;
  }

  #sliceCostOf(task: Task): number {
    const { maxSliceCost, maxBatchCost } = this.#limits;
    // Without a stated size, only a task that has been suspended is known to work in slices.
    const limit = maxSliceCost === Infinity && task.wasSuspended ? Math.ceil(maxBatchCost / 2) : maxSliceCost;
    return Math.min(task.cost, limit);
  }

  #raise(nowMs: number): void {
    const { agingMs } = this.#limits;
    this.#nextRaiseMs = Infinity;
    const tasks = this.#compact();
    for (const task of tasks) {
      const periods = Math.max(0, Math.floor((nowMs - task.rankedAtMs) / agingMs));
      task.rank += periods;
      task.rankedAtMs += periods * agingMs;
      this.#nextRaiseMs = Math.min(this.#nextRaiseMs, task.rankedAtMs + agingMs);
    }
    // Nearly sorted already, which the engine's merge sort takes in about one pass.
    tasks.sort((a, b) => (runsBefore(a, b) ? -1 : 1));
  }

  #placeOf(task: Task): number {
    let low = this.#first;
    for (let high = this.#tasks.length; low < high;) {
      const middle = (low + high) >>> 1;
      if (runsBefore(this.#tasks[middle]!, task)) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}
