import type { ProcessorRecord, SessionRecord, Task } from '../records.js';
import type { ProcessorLimits } from '../types.js';

/** A higher rank runs first, then suspended work, then the oldest. */
function runsBefore(a: Task, b: Task): boolean {
  if (a.rank !== b.rank) return a.rank > b.rank;
  if (!a.home !== !b.home) return !b.home;
  return a.number < b.number;
}

function mayRunOn(task: Task, processor: ProcessorRecord): boolean {
  const { session } = task;
  if (task.stalled || (session.hasState && session.runningTasks > 0)) return false;
  if (task.home) return task.home === processor;
  if (session.processor && session.processor !== processor) return false;
  return processor.state === 'ready' || session.hasState;
}

export interface Batch {
  readonly tasks: Task[];
  /** Waiting for more would add nothing. */
  readonly full: boolean;
}

/** The tasks that wait, new or suspended, in the order in which they will run. */
export class TaskQueue {
  readonly #limits: ProcessorLimits;
  readonly #tasks: Task[] = [];
  #sessions = 0;
  #bytes = 0;
  /** No task is due for a raise before this. */
  #nextRaiseMs = Infinity;

  constructor(limits: ProcessorLimits) {
    this.#limits = limits;
  }

  get tasks(): readonly Task[] {
    return this.#tasks;
  }

  /** Of new tasks. A suspended task's input is on its processor. */
  get bytes(): number {
    return this.#bytes;
  }

  /** Waiting counts from now, so that a task that keeps getting slices does not outrank those that get none. */
  add(task: Task, nowMs: number): void {
    task.rank = task.priority;
    task.rankedAtMs = nowMs;
    this.#nextRaiseMs = Math.min(this.#nextRaiseMs, nowMs + this.#limits.agingMs);
    this.#insert(task);
    if (task.session.waitingTasks++ === 0) this.#sessions++;
    if (!task.home) this.#bytes += task.bytes;
  }

  remove(task: Task): void {
    const at = this.#placeOf(task);
    if (at === 0) this.#tasks.shift();
    else this.#tasks.splice(at, 1);
    if (--task.session.waitingTasks === 0) this.#sessions--;
    if (!task.home) this.#bytes -= task.bytes;
  }

  /**
   * The batch that `processor` would run now; its tasks stay in the queue. The first that may run is always in it.
   * Tasks that could run anywhere are shared among the `takers`: the processors that are free.
   */
  choose(processor: ProcessorRecord, takers: number, nowMs: number): Batch {
    if (nowMs >= this.#nextRaiseMs) this.#raise(nowMs);
    const { maxBatchSize, maxBatchCost } = this.#limits;
    const tasks: Task[] = [];
    const sessions = new Set<SessionRecord>();
    let share = Math.ceil(this.#tasks.length / takers);
    let cost = 0;
    let hasLongTask = false;
    let full = false;
    for (const task of this.#tasks) {
      if (sessions.has(task.session) || !mayRunOn(task, processor)) continue;
      const movable = !task.home && !task.session.processor;
      const sliceCost = this.#sliceCostOf(task);
      const isLong = sliceCost < task.cost;
      // Suspended work goes first, so two long tasks in a batch would soon leave no room for short ones.
      if ((isLong && hasLongTask) || (movable && share === 0)) continue;
      if (tasks.length > 0 && cost + sliceCost > maxBatchCost) {
        full = true;
        continue;
      }
      task.sliceCost = sliceCost;
      tasks.push(task);
      sessions.add(task.session);
      cost += sliceCost;
      hasLongTask ||= isLong;
      if (movable) share--;
      if (tasks.length === maxBatchSize || cost >= maxBatchCost) return { tasks, full: true };
      if (sessions.size === this.#sessions) break;
    }
    return { tasks, full };
  }

  #sliceCostOf(task: Task): number {
    const { maxSliceCost, maxBatchCost } = this.#limits;
    // Without a stated size, only a task that has been suspended is known to work in slices.
    const limit = maxSliceCost === Infinity && task.home ? Math.ceil(maxBatchCost / 2) : maxSliceCost;
    return Math.min(task.cost, limit);
  }

  #raise(nowMs: number): void {
    const { agingMs } = this.#limits;
    this.#nextRaiseMs = Infinity;
    for (const task of this.#tasks) {
      const periods = Math.floor((nowMs - task.rankedAtMs) / agingMs);
      task.rank += periods;
      task.rankedAtMs += periods * agingMs;
      this.#nextRaiseMs = Math.min(this.#nextRaiseMs, task.rankedAtMs + agingMs);
    }
    // Nearly sorted already, which the engine's merge sort takes in about one pass.
    this.#tasks.sort((a, b) => (runsBefore(a, b) ? -1 : 1));
  }

  #insert(task: Task): void {
    const at = this.#placeOf(task);
    if (at === this.#tasks.length) this.#tasks.push(task);
    else this.#tasks.splice(at, 0, task);
  }

  #placeOf(task: Task): number {
    let low = 0;
    for (let high = this.#tasks.length; low < high;) {
      const middle = (low + high) >>> 1;
      if (runsBefore(this.#tasks[middle]!, task)) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}
