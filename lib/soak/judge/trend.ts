// A series has one life for each thread that held its name, and only the second half of its longest life, the window,
// is judged. Growth below a floor never counts. Work is the number of sessions plus the number of steps.
import { fit } from './fit.js';
import { isGauge, type Observed, rulesFor } from './floors.js';
import type { RunRecord } from '../measure/record.js';
import type { Rates, Timeline, Trend } from '../report/types.js';

export const HOUR_MS = 3_600_000;
const MIN_SAMPLES = 4;
/** With fewer samples than this in its window, a series can leak but cannot be clean. */
const CLEAN_SAMPLES = 8;
const FEW_SAMPLES_FLOOR = 8;
/** With less work than this, progress is measured in time. */
const MIN_WORK = 100;

export const isThreadMemory = (series: Pick<Observed, 'metric' | 'owner'>): boolean =>
  !isGauge(series) && (series.metric === 'heap' || series.metric === 'external');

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

/** Fits the second half of a series' longest life. */
export function trendOf(series: Observed, record: RunRecord): Trend | null {
  const { timeline } = record;
  const xs = progressOf(timeline);
  const life = longestLife(series, xs);
  const half = (xs[life[0]!]! + xs[life.at(-1)!]!) / 2;
  const window = life.filter((index) => xs[index]! >= half);
  const [from, to] = [window[0]!, window.at(-1)!];
  if (window.length < MIN_SAMPLES || xs[to] === xs[from]) return null;

  const workAt = (index: number): number => timeline.sessions[index]! + timeline.steps[index]!;
  const rules = rulesFor(series, record, { indexes: window, workBefore: workAt(from) - workAt(life[0]!) });
  if (!rules) return null;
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
