// The growth that is never counted, for each metric. A run adds its own allowances for the threads that it knows.
import { MB } from '../../limits.js';
import { kindOf, type RunRecord } from '../measure/record.js';
import type { FitRules } from './fit.js';

export type Observed = RunRecord['series'][number];

/** The part of a series that is judged. */
export interface Window {
  /** Of its samples, in the timeline. */
  indexes: number[];
  /** The sessions and steps that the thread had lived through when the window began. */
  workBefore: number;
}

const KB = 1024;
const HEAP_FLOOR = 64 * KB;
const WARM_WORK = 25_000;
const LONG_WORK = 200_000;

/** Gauges have names of their own, and all have this owner. */
export const isGauge = ({ owner }: Pick<Observed, 'owner'>): boolean => owner === 'pool';

/**
 * A heap holds V8's type feedback for the code that runs. Most is written in the first WARM_WORK sessions and steps.
 * After that, each doubling of the work warms up some rarer paths.
 */
function heapFloor(work: number): number {
  if (work < WARM_WORK) return Math.min(MB, (HEAP_FLOOR * WARM_WORK) / work);
  return HEAP_FLOOR * (1 + Math.max(0, Math.log2(work / LONG_WORK)) / 4);
}

const isProgram = ({ run }: RunRecord): boolean => run.command !== undefined || run.unit === 'request';

/**
 * A program may have many threads of one kind, each of which warms up on only its share of the work. It may also have
 * far more code to warm up than a handler has, and the size of its first heap is the only measure of that.
 */
function programHeapFloor({ owner, values }: Observed, { series }: RunRecord, { workBefore }: Window): number {
  const sharers = series.filter((each) => each.metric === 'heap' && kindOf(each.owner) === kindOf(owner)).length;
  const firstHeap = values.find((value) => value !== null)!;
  return heapFloor(workBefore / sharers) + Math.min(MB / 2, firstHeap / 100);
}

/**
 * malloc keeps what it has been given back, and more so for each thread that has come and gone. It also holds more as
 * the heaps take more resident memory: V8 enlarges a busy thread's young generation for minutes, and the garbage that
 * waits there owns native memory.
 */
function nativeFloor(native: Observed, { series }: RunRecord, { indexes }: Window, restarts: number): number {
  const resident = series.find(({ owner, metric }) => owner === native.owner && metric === 'resident');
  const heaps = resident ? indexes.map((index) => resident.values[index]! - native.values[index]!) : [0];
  return (24 + 2 * restarts) * MB + Math.max(...heaps) - heaps[0]!;
}

function commonRules(series: Observed, record: RunRecord, window: Window, restarts: number): FitRules | undefined {
  if (isGauge(series)) return { floor: series.unit === 'bytes' ? MB : 100, steady: true };
  switch (series.metric) {
    case 'heap':
      return {
        floor: isProgram(record) ? programHeapFloor(series, record, window) : heapFloor(window.workBefore),
        steady: false,
      };
    case 'external':
      return { floor: 48 * KB, steady: false };
    case 'native':
      return { floor: nativeFloor(series, record, window, restarts), steady: true };
    case 'handles':
    case 'descriptors':
    case 'threads':
      return { floor: 8, steady: true };
    default:
      return undefined;
  }
}

/** Undefined for a series that is shown and not judged. */
export function rulesFor(series: Observed, record: RunRecord, window: Window): FitRules | undefined {
  const restarts = record.series
    .flatMap((each) => (each.metric === 'heap' ? each.restarts : []))
    .filter((index) => index > window.indexes[0]!).length;
  const rules = commonRules(series, record, window, restarts);
  const allowed = record.run.allowances
    .filter(({ kind, metric }) => kind === kindOf(series.owner) && metric === series.metric)
    .reduce((sum, { amount, perRestart = 0 }) => sum + amount + perRestart * restarts, 0);
  return rules && { ...rules, floor: rules.floor + allowed };
}
