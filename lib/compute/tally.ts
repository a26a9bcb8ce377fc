import type { Task } from './records.js';
import type { Percentiles, SchedulerStats } from './types.js';

const RECENT_TASKS = 1024;

function percentiles(values: Float64Array): Percentiles {
  const sorted = values.toSorted();
  const at = (fraction: number): number => sorted[Math.ceil(fraction * sorted.length) - 1] ?? 0;
  return { p50: at(0.5), p90: at(0.9), p99: at(0.99), max: at(1) };
}

/** Counts since the start, and the times of the latest tasks, in fixed memory. */
export class Tally {
  readonly counts: SchedulerStats['counts'] = {
    admitted: 0,
    rejected: 0,
    started: 0,
    completed: 0,
    failed: 0,
    cancelled: 0,
    timedOut: 0,
    batches: 0,
    refusedReservations: 0,
    recycles: 0,
  };
  readonly #queuedMs = new Float64Array(RECENT_TASKS);
  readonly #runningMs = new Float64Array(RECENT_TASKS);

  record(task: Task): void {
    const at = this.counts[task.outcome!]++ % RECENT_TASKS;
    if (task.outcome !== 'completed') return;
    this.#queuedMs[at] = task.queuedMs;
    this.#runningMs[at] = task.runningMs;
  }

  latencyMs(): SchedulerStats['latencyMs'] {
    const queued = this.#queuedMs.subarray(0, this.counts.completed);
    const running = this.#runningMs.subarray(0, this.counts.completed);
    const total = queued.map((ms, i) => ms + running[i]!);
    return { queued: percentiles(queued), running: percentiles(running), total: percentiles(total) };
  }
}
