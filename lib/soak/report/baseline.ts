// Compares a run with an earlier one. The noise of a figure is how much it varied within each run.
import { SepalError } from '../../errors.js';
import { MB } from '../../limits.js';
import { median } from '../judge/fit.js';
import type { RunRecord } from '../measure/record.js';
import { unpausedRates } from './speed.js';
import { loadRecord } from './store.js';
import { bytesText, msText, rateText } from './text.js';
import type { Finding, RunInfo } from './types.js';

/** Neighbouring samples are alike, so the noise is taken between this many parts of a run. */
const PARTS = 4;
const MIN_SAMPLES = 2 * PARTS;
const COMPARISON = 'baseline';

interface Figure {
  name: string;
  values: (record: RunRecord) => (number | null)[];
  text: (value: number) => string;
  /** Two steady runs still differ. A change of less than this factor, or this amount, is never a regression. */
  leastFactor: number;
  leastAmount: number;
  moreIsBetter?: boolean;
}

interface Comparison {
  isWorse: boolean;
  text: string;
}

function heldBytes({ timeline, series }: RunRecord): (number | null)[] {
  const memory = series.filter(({ owner, metric }) => owner !== 'pool' && (metric === 'heap' || metric === 'external'));
  return timeline.atMs.map((_, i) => memory.reduce((sum, { values }) => sum + (values[i] ?? 0), 0) || null);
}

const THROUGHPUT: Figure = {
  name: 'throughput between samples',
  values: ({ timeline }) => unpausedRates(timeline, 'sessionsPerSecond'),
  text: rateText,
  leastFactor: 1.25,
  leastAmount: 0,
  moreIsBetter: true,
};

const FIGURES: Figure[] = [
  THROUGHPUT,
  {
    name: 'median latency',
    values: (run) => run.timeline.latencyP50Ms,
    text: msText,
    leastFactor: 1.25,
    leastAmount: 1,
  },
  { name: '99th percentile', values: (run) => run.timeline.latencyP99Ms, text: msText, leastFactor: 2, leastAmount: 5 },
  { name: 'heap and Buffers', values: heldBytes, text: bytesText, leastFactor: 1.25, leastAmount: 2 * MB },
];

/** The figure's median after the run's first quarter, which is warm-up, and how far its parts spread, as a log ratio. */
function levelOf(figure: Figure, record: RunRecord): { value: number; spread: number } | undefined {
  const known = figure.values(record).filter((value) => value !== null && value > 0) as number[];
  const values = known.slice(known.length >> 2);
  if (values.length < MIN_SAMPLES) return undefined;
  const edge = (part: number): number => Math.round((part * values.length) / PARTS);
  const parts = Array.from({ length: PARTS }, (_, part) => median(values.slice(edge(part), edge(part + 1))));
  return { value: median(values), spread: Math.log(Math.max(...parts) / Math.min(...parts)) };
}

export async function loadBaseline(source: string): Promise<RunRecord> {
  const record = await loadRecord(source);
  if (levelOf(THROUGHPUT, record)) return record;
  throw new SepalError('INVALID_ARGUMENT', `The baseline ${source} has too few samples to compare with`);
}

/** The settings that the figures depend on, and that differ between the runs. */
function differences(now: RunInfo, then: RunInfo): string[] {
  const names = ['requests', 'load', 'scenarios', 'chaos', 'concurrency', 'rate', 'nodeVersion'] as const;
  return names.filter((name) => then[name] !== undefined && String(now[name]) !== String(then[name]));
}

/** Errors are quick and have no latency, so a run with many of them would otherwise pass for a fast one. */
function moreFailures(record: RunRecord, baseline: RunRecord): Comparison[] {
  const percentOf = ({ totals }: RunRecord): number => (100 * totals.failedSessions) / Math.max(1, totals.sessions);
  const [now, then] = [percentOf(record), percentOf(baseline)];
  const text = `failures ${now.toFixed(1)}%, was ${then.toFixed(1)}%`;
  return now > 2 * then && now > then + 1 ? [{ isWorse: true, text }] : [];
}

function findingsOf(record: RunRecord, baseline: RunRecord): Finding[] {
  const finding = (kind: Finding['kind'], message: string): Finding => ({ kind, message, count: 1, owner: COMPARISON });
  if (!levelOf(THROUGHPUT, record)) {
    return [finding('too-little-data', 'This run has too few samples to compare with the baseline')];
  }
  const compared = FIGURES.flatMap((figure) => {
    const [now, then] = [levelOf(figure, record), levelOf(figure, baseline)];
    if (!now || !then) return [];
    const noise = Math.max(figure.leastFactor, Math.exp(Math.hypot(now.spread, then.spread)));
    const worseBy = figure.moreIsBetter ? then.value / now.value : now.value / then.value;
    const isWorse = worseBy > noise && Math.abs(now.value - then.value) > figure.leastAmount;
    const change = `${figure.name} ${figure.text(now.value)}, was ${figure.text(then.value)}`;
    return [{ isWorse, text: `${change} (noise: a factor of ${noise.toFixed(2)})` }];
  });
  compared.push(...moreFailures(record, baseline));
  const list = (worse: boolean): string =>
    compared.flatMap(({ isWorse, text }) => (isWorse === worse ? [text] : [])).join('; ');
  const differing = differences(record.run, baseline.run).join(', ');
  return [
    list(true) && finding('regression', `Worse than the baseline: ${list(true)}`),
    list(false) && finding('note', `No worse than the baseline: ${list(false)}`),
    differing && finding('note', `The baseline differs from this run in: ${differing}`),
  ].filter((each) => each !== '');
}

/** The record with the comparison among its findings, in place of any earlier one. */
export function comparedWith(record: RunRecord, baseline: RunRecord | undefined): RunRecord {
  if (!baseline) return record;
  const own = record.findings.filter(({ owner }) => owner !== COMPARISON);
  return { ...record, findings: [...own, ...findingsOf(record, baseline)] };
}
