// A series has one life for each thread that held its name, and only the second half of its longest life, the window,
// is judged. Growth below a floor never counts. Work is the number of sessions plus the number of steps.
import { MB } from '../../limits.js';
import { fit, type FitRules } from './fit.js';
import type { RunRecord } from '../measure/record.js';
import type { Rates, RunInfo, Timeline, Trend } from '../report/types.js';

type Observed = RunRecord['series'][number];

const KB = 1024;
const HOUR_MS = 3_600_000;
const MIN_SAMPLES = 4;
/** With fewer samples than this in its window, a series can leak but cannot be clean. */
const CLEAN_SAMPLES = 8;
const FEW_SAMPLES_FLOOR = 8;
/** With less work than this, progress is measured in time. */
const MIN_WORK = 100;
const HEAP_FLOOR = 64 * KB;
const WARM_WORK = 25_000;
const LONG_WORK = 200_000;

/**
 * A heap holds V8's type feedback for the code that runs. Most is written in the first WARM_WORK sessions and steps.
 * After that, each doubling of the work warms up some rarer paths.
 */
function heapFloor(work: number): number {
  if (work < WARM_WORK) return Math.min(MB, (HEAP_FLOOR * WARM_WORK) / work);
  return HEAP_FLOOR * (1 + Math.max(0, Math.log2(work / LONG_WORK)) / 4);
}

/**
 * The harness's own code runs on the main thread, and some of it so seldom that it never finishes warming up. A node's
 * handler first meets the code for pushes whenever a new push stream lands on it, which may be late in a run.
 */
const lateWarmUpBytes = (owner: string): number =>
  owner === 'main' ? HEAP_FLOOR : /^node \d+ handler/.test(owner) ? 3 * HEAP_FLOOR : 0;

/**
 * Nodes come and go on the main thread. Each host's Kademlia remembers up to 20 of them, in ids that pin Node's 8 KB
 * buffer pools, and libp2p's timeouts hold one that has left for some seconds.
 */
const departedNodeBytes = (owner: string, { chaos, scenarios }: RunInfo): number =>
  owner === 'main' && chaos && scenarios.includes('swarm') ? MB : 0;

export const isThreadMemory = ({ metric, owner }: Pick<Observed, 'metric' | 'owner'>): boolean =>
  owner !== 'pool' && (metric === 'heap' || metric === 'external');

/**
 * How far the heaps' share of resident memory rose in a window. V8 enlarges a busy thread's young generation for
 * minutes, and the more garbage waits there, the more of malloc's memory it holds.
 */
function heapsRise({ series }: RunRecord, native: Observed, window: number[]): number {
  const resident = series.find(({ metric }) => metric === 'resident');
  if (!resident) return 0;
  const heaps = window.map((index) => resident.values[index]! - native.values[index]!);
  return Math.max(...heaps) - heaps[0]!;
}

/** `work` was done before the window, and `restarts` threads were replaced in it. Undefined if it is not judged. */
function rulesFor(
  { owner, metric, unit }: Observed,
  run: RunInfo,
  work: number,
  restarts: number,
): FitRules | undefined {
  if (owner === 'pool') return { floor: unit === 'bytes' ? MB : 100, steady: true };
  switch (metric) {
    case 'heap':
      return {
        floor: heapFloor(work) + lateWarmUpBytes(owner) + departedNodeBytes(owner, run) + restarts * 4 * KB,
        steady: false,
      };
    case 'external':
      return { floor: 48 * KB + departedNodeBytes(owner, run), steady: false };
    case 'native':
      // malloc keeps what it has been given back, and more so for each thread that has come and gone.
      return { floor: (24 + 2 * restarts) * MB, steady: true };
    case 'handles':
    case 'descriptors':
    case 'threads':
      return { floor: 8, steady: true };
    default:
      return undefined;
  }
}

/** `amount` for each unit of the work between two samples. */
function ratesOf(amount: number, { sessions, steps, atMs }: Timeline, from: number, to: number): Rates {
  const per = (totals: number[], unit = 1): number | null =>
    totals[to]! > totals[from]! ? (amount * unit) / (totals[to]! - totals[from]!) : null;
  return { perSession: per(sessions), perStep: per(steps), perHour: per(atMs, HOUR_MS) };
}

/** The sample indexes of the life that covers the most progress. */
function longestLife({ values, restarts }: Observed, xs: number[]): number[] {
  const starts = [0, ...restarts];
  const lives = starts.map((start, i) =>
    [...values.keys()].slice(start, starts[i + 1]).filter((index) => values[index] !== null),
  );
  const length = (life: number[]): number => (life.length === 0 ? -1 : xs[life.at(-1)!]! - xs[life[0]!]!);
  return lives.reduce((best, life) => (length(life) > length(best) ? life : best));
}

/** Sessions and steps so far, at each sample; or the time, if there were hardly any. */
export function progressOf({ sessions, steps, atMs }: Timeline): number[] {
  const work = sessions.map((count, i) => count + steps[i]!);
  return work.at(-1)! - work[0]! >= MIN_WORK ? work : atMs;
}

/** Fits the second half of a series' longest life. `restarts` has a sample's index for each thread replaced. */
export function trendOf(series: Observed, record: RunRecord, restarts: readonly number[]): Trend | null {
  const { run, timeline } = record;
  const xs = progressOf(timeline);
  const life = longestLife(series, xs);
  const half = (xs[life[0]!]! + xs[life.at(-1)!]!) / 2;
  const window = life.filter((index) => xs[index]! >= half);
  const [from, to] = [window[0]!, window.at(-1)!];
  if (window.length < MIN_SAMPLES || xs[to] === xs[from]) return null;

  const workAt = (index: number): number => timeline.sessions[index]! + timeline.steps[index]!;
  const shared = series.owner === 'main' || series.owner === 'process';
  const replaced = shared ? restarts.filter((index) => index > from).length : 0;
  const rules = rulesFor(series, run, workAt(from) - workAt(life[0]!), replaced);
  if (!rules) return null;
  if (series.metric === 'native') rules.floor += heapsRise(record, series, window);
  // So few samples may not have shown how far the series falls.
  if (window.length < CLEAN_SAMPLES) Object.assign(rules, { floor: rules.floor * FEW_SAMPLES_FLOOR, steady: true });
  const { growth, low, high, start, detectable, kept } = fit(
    window.map((index) => xs[index]!),
    window.map((index) => series.values[index]!),
    rules,
  );
  const rates = (amount: number): Rates => ratesOf(amount, timeline, from, to);
  return {
    verdict: kept ? 'leak' : window.length < CLEAN_SAMPLES ? 'inconclusive' : 'clean',
    from: { index: from, value: start },
    to: { index: to, value: start + growth },
    slope: rates(growth),
    low: rates(low),
    high: rates(high),
    detectable: rates(detectable),
  };
}
