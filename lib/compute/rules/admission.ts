import { fits } from '../../threads/credit.js';
import type { PlainFailure } from '../failure.js';
import { type Measures, waitMsFor } from '../memory/measures.js';
import { forEachTask, isWaiting, Phase, phaseOf, type TaskTable, Total, total } from '../memory/table.js';
import type { ProcessorLimits } from '../types.js';

/** The advice when nothing is known about speed. */
export const DEFAULT_RETRY_MS = 1_000;

/** The work that a new task finds before it. */
export interface Backlog {
  /** Queued or suspended. */
  tasks: number;
  /** Of the inputs of tasks that have not begun. */
  bytes: number;
  /** Of running tasks too. */
  cost: number;
}

/** Exact, at the price of reading every slot. */
export function countBacklog(tables: readonly TaskTable[]): Backlog {
  const backlog = { tasks: 0, bytes: 0, cost: 0 };
  forEachTask(tables, (table, slot, state) => {
    if (isWaiting(state)) backlog.tasks++;
    else if (phaseOf(state) !== Phase.RUNNING) return;
    if (phaseOf(state) === Phase.QUEUED) backlog.bytes += table.bytes[slot]!;
    backlog.cost += table.cost[slot]!;
  });
  return backlog;
}

/** Up to this many slots are read anew for each task. */
const FEW_SLOTS = 4_096;
/** With more, a count is used for 1 ms for each this many, which is several times as long as it takes. */
const SLOTS_PER_MS = 8_192;

/** Decides, for one handler, whether the pool's queues take another task. It has no clock. */
export class Admission {
  readonly #tables: readonly TaskTable[];
  readonly #measures: Measures;
  readonly #limits: ProcessorLimits;
  /** The last count of many slots, and the handlers' totals at that time. */
  #last: { counted: Backlog; totals: Backlog; untilMs: number } | undefined;

  constructor(tables: readonly TaskTable[], measures: Measures, limits: ProcessorLimits) {
    this.#tables = tables;
    this.#measures = measures;
    this.#limits = limits;
  }

  /** Why a task with an input of `bytes` cannot be admitted now, if it cannot. */
  refusal(bytes: number, nowMs: number): PlainFailure | undefined {
    const tables = this.#tables;
    // The handlers' totals are quick to read and never too low, so only a refusal needs a count.
    const totals = {
      tasks: total(tables, Total.TASKS),
      bytes: total(tables, Total.BYTES),
      cost: total(tables, Total.COST),
    };
    if (!judge(totals, this.#measures, this.#limits, bytes)) return undefined;
    return judge(this.#count(totals, nowMs), this.#measures, this.#limits, bytes);
  }

  /** Counting a long queue for each task of a burst would freeze the handler. So it adds to a recent count. */
  #count(totals: Backlog, nowMs: number): Backlog {
    const last = this.#last;
    if (last && nowMs < last.untilMs && totals.tasks >= last.totals.tasks) {
      const now = (key: keyof Backlog): number => Math.max(0, last.counted[key] + totals[key] - last.totals[key]);
      return { tasks: now('tasks'), bytes: now('bytes'), cost: now('cost') };
    }
    const counted = countBacklog(this.#tables);
    const slots = total(this.#tables, Total.USED_SLOTS);
    this.#last = slots > FEW_SLOTS ? { counted, totals, untilMs: nowMs + slots / SLOTS_PER_MS } : undefined;
    return counted;
  }
}

function judge(backlog: Backlog, measures: Measures, limits: ProcessorLimits, bytes: number): PlainFailure | undefined {
  const { maxQueuedTasks, maxQueuedBytes, maxWaitMs } = limits;
  const waitMs = waitMsFor(measures, backlog.cost);
  if (waitMs > maxWaitMs) {
    const message = `The estimated wait is ${Math.ceil(waitMs)} ms, above ${maxWaitMs} ms (maxWaitMs)`;
    return { code: 'OVERLOADED', message, retryAfterMs: Math.ceil(waitMs - maxWaitMs) };
  }
  // Suspended tasks alone do not keep a large input out.
  const bound = { entries: maxQueuedTasks, bytes: backlog.bytes === 0 ? Infinity : maxQueuedBytes };
  if (fits(bound, backlog.tasks, backlog.bytes, bytes)) return undefined;
  const limit =
    backlog.tasks >= maxQueuedTasks
      ? `${maxQueuedTasks} tasks (maxQueuedTasks)`
      : `${maxQueuedBytes} bytes (maxQueuedBytes)`;
  const retryAfterMs = Math.ceil(waitMs / 2) || DEFAULT_RETRY_MS;
  return { code: 'QUEUE_FULL', message: `The queue of tasks is at its limit of ${limit}`, retryAfterMs };
}

/** The candidate with the least unanswered cost, then the fewest tasks, then the fewest sessions that stay on it. */
export function leastLoaded(tables: readonly TaskTable[], candidates: readonly number[]): number | undefined {
  if (candidates.length < 2) return candidates[0];
  const excess = (column: 'loadCost' | 'loadTasks' | 'loadSessions', a: number, b: number): number =>
    tables.reduce((sum, table) => sum + table[column][a]! - table[column][b]!, 0);
  return candidates.reduce((a, b) =>
    (excess('loadCost', a, b) || excess('loadTasks', a, b) || excess('loadSessions', a, b)) > 0 ? b : a,
  );
}
