import type { Percentiles, SchedulerStats } from '../types.js';
import { sharedFloats, sharedInts } from './arrays.js';

/** Figures of the whole pool. They are in shared memory, so that they outlive every worker. */
export interface Measures {
  // By processor, and written only by it.
  readonly startedTasks: Float64Array;
  readonly batches: Float64Array;
  /** Cost that was done lately, and the busy time that it took. */
  readonly doneCost: Float64Array;
  readonly busyMs: Float64Array;

  /** Of the latest completed tasks, in a ring. NaN where there is none yet. */
  readonly queuedMs: Float64Array;
  readonly runningMs: Float64Array;
  readonly ringPosition: Int32Array;
}

const RECENT_TASKS = 1024;
/** A measurement fades with this much later busy time. */
const MEMORY_MS = 5_000;

export const createMeasures = (processors: number): Measures => ({
  startedTasks: sharedFloats(processors),
  batches: sharedFloats(processors),
  doneCost: sharedFloats(processors),
  busyMs: sharedFloats(processors),
  queuedMs: sharedFloats(RECENT_TASKS).fill(NaN),
  runningMs: sharedFloats(RECENT_TASKS).fill(NaN),
  ringPosition: sharedInts(1),
});

/** A processor got `cost` done in `ms` of being busy, with however many calls at once. */
export function recordWork({ doneCost, busyMs }: Measures, processor: number, cost: number, ms: number): void {
  const kept = Math.exp(-ms / MEMORY_MS);
  // The cost first: a reader in between then overrates the speed, and refuses nobody for it.
  doneCost[processor] = doneCost[processor]! * kept + cost;
  busyMs[processor] = busyMs[processor]! * kept + ms;
}

/** Cost per second of all processors together, or undefined until it is known. */
export function throughputOf({ doneCost, busyMs }: Measures): number | undefined {
  let cost = 0;
  let ms = 0;
  for (let i = 0; i < busyMs.length; i++) {
    ms += busyMs[i]!;
    cost += doneCost[i]!;
  }
  return ms > 0 ? (1000 * busyMs.length * cost) / ms : undefined;
}

export const waitMsFor = (measures: Measures, cost: number): number =>
  (1000 * cost) / (throughputOf(measures) ?? Infinity);

export function recordLatency(measures: Measures, queuedMs: number, runningMs: number): void {
  const at = Atomics.add(measures.ringPosition, 0, 1) & (RECENT_TASKS - 1);
  measures.queuedMs[at] = queuedMs;
  measures.runningMs[at] = runningMs;
}

function percentiles(values: Float64Array): Percentiles {
  const sorted = values.filter((value) => !Number.isNaN(value)).sort();
  const at = (fraction: number): number => sorted[Math.ceil(fraction * sorted.length) - 1] ?? 0;
  return { p50: at(0.5), p90: at(0.9), p99: at(0.99), max: at(1) };
}

export const latencyOf = ({ queuedMs, runningMs }: Measures): SchedulerStats['latencyMs'] => ({
  queued: percentiles(queuedMs),
  running: percentiles(runningMs),
  total: percentiles(queuedMs.map((ms, i) => ms + runningMs[i]!)),
});
