import { MB } from '../../limits.js';
import { median } from './fit.js';
import { isGauge } from './floors.js';
import { kindOf, type RunRecord } from '../measure/record.js';
import {
  EXIT_CODES,
  type Finding,
  FINDING_VERDICTS,
  type Rates,
  type Series,
  type SoakReport,
} from '../report/types.js';
import type { Thresholds, Timeline, Trend, Verdict, WorkUnit } from '../report/types.js';
import { RATES, ratesText, timeText, unitOf, whole } from '../report/text.js';
import { unpausedRates } from '../report/speed.js';
import { withShare } from './share.js';
import { isThreadMemory, progressOf, trendOf } from './trend.js';

export const DEFAULT_THRESHOLDS: Thresholds = { bytesPerSession: 1, bytesPerStep: 1, bytesPerHour: MB };

const THRESHOLD_OF = { perSession: 'bytesPerSession', perStep: 'bytesPerStep', perHour: 'bytesPerHour' } as const;
/** Under the default thresholds, a run is clean only if it would have seen a leak of one of these sizes. */
const MUST_DETECT: Thresholds = { bytesPerSession: 2048, bytesPerStep: 64 };
const GRAVEST_FIRST: Verdict[] = ['wrong', 'leak', 'failed', 'regression', 'inconclusive', 'clean'];
/** A series whose longest life is shorter than this share of a sibling's may still have been warming up. */
const MIN_LIFE_SHARE = 0.7;

type Judged = Series & { trend: Trend };

const isJudged = (series: Series): series is Judged => series.trend !== null;

const METRIC_TEXT: Record<string, string> = {
  heap: 'The heap of',
  external: 'The Buffers and other external memory of',
  handles: 'The timers, ports and sockets of',
  native: 'The native memory of the',
  descriptors: 'The open files and sockets of the',
  threads: 'The threads of the',
};

function sum(all: Rates[]): Rates {
  const total = (name: keyof Rates): number | null =>
    all.some((rates) => rates[name] !== null) ? all.reduce((sofar, rates) => sofar + (rates[name] ?? 0), 0) : null;
  return { perSession: total('perSession'), perStep: total('perStep'), perHour: total('perHour') };
}

/** Each rate that has a threshold, as a multiple of it. */
const multiples = (rates: Rates, thresholds: Thresholds): number[] =>
  RATES.flatMap((name) => {
    const [rate, threshold] = [rates[name], thresholds[THRESHOLD_OF[name]]];
    return rate === null || threshold === undefined ? [] : [rate / threshold];
  });

function groupBy<T>(items: T[], keyOf: (item: T) => string): T[][] {
  const keys = [...new Set(items.map(keyOf))];
  return keys.map((key) => items.filter((item) => keyOf(item) === key));
}

/** Groups the series by metric and kind of thread, because threads of one kind share the work and any leak. */
const siblings = (series: Series[]): Series[][] => groupBy(series, ({ owner, metric }) => `${kindOf(owner)} ${metric}`);

function withTrends(record: RunRecord): Series[] {
  const { series, timeline } = record;
  const all: Series[] = series.map((each) => ({ ...each, trend: trendOf(each, record) }));
  const xs = progressOf(timeline);
  const length = ({ trend }: Series): number => (trend ? xs[trend.to.index]! - xs[trend.from.index]! : 0);
  for (const group of siblings(all)) {
    const longest = Math.max(...group.map(length));
    for (const each of group)
      if (each.restarts.length > 0 && length(each) < MIN_LIFE_SHARE * longest) each.trend = null;
  }
  return all;
}

/** Adds one figure over a group. Threads that were not judged are taken to be like the others. */
function groupTotal(group: Series[], members: Judged[], figure: 'slope' | 'low' | 'high' | 'detectable'): Rates {
  const total = sum(members.map(({ trend }) => trend[figure]));
  for (const name of RATES) total[name] &&= (total[name] * group.length) / group.filter(isJudged).length;
  return total;
}

/** One finding for each metric and kind of thread that kept growing. Bytes count only above the thresholds. */
function leaks(series: Series[], thresholds: Thresholds, work: WorkUnit): Finding[] {
  let growing = siblings(series)
    .map((group) => ({ group, members: group.filter(isJudged).filter(({ trend }) => trend.verdict === 'leak') }))
    .filter(({ members }) => members.length > 0)
    .map(({ group, members }) => ({ group, members, first: members[0]!, slope: groupTotal(group, members, 'slope') }));
  const markClean = (groups: typeof growing): void => {
    for (const { trend } of groups.flatMap(({ members }) => members)) trend.verdict = 'clean';
    growing = growing.filter((each) => !groups.includes(each));
  };
  const memory = growing.filter(({ first }) => isThreadMemory(first));
  const native = growing.filter(({ first }) => first.metric === 'native');
  const total = sum([...memory, ...native].map(({ slope }) => slope));
  if (!multiples(total, thresholds).some((multiple) => multiple > 1)) markClean([...memory, ...native]);

  const size = ({ first, slope }: (typeof growing)[number]): number => (isThreadMemory(first) ? slope.perHour! : 0);
  return growing
    .sort((a, b) => size(b) - size(a))
    .map(({ group, members, first: { metric, unit }, slope }) => {
      const worst = members.reduce((a, b) => (b.trend.slope.perHour! > a.trend.slope.perHour! ? b : a));
      const owners = members.map(({ owner }) => owner).join(', ');
      const what = isGauge(worst) ? `The gauge ${metric}` : `${METRIC_TEXT[metric]} ${owners}`;
      const interval = { low: groupTotal(group, members, 'low'), high: groupTotal(group, members, 'high') };
      const message = `${what} grew by ${ratesText(slope, unit, work, interval)}`;
      return { kind: 'leak', message, count: members.length, owner: worst.owner, metric };
    });
}

/** The smallest leak that would have shown on every kind of thread: the figure of the least sensitive kind. */
function smallestVisible(series: Series[]): Rates | null {
  const groups = siblings(series.filter(isThreadMemory));
  const judged = groups.map((group) => group.filter(isJudged).filter(({ trend }) => trend.verdict !== 'inconclusive'));
  if (groups.length === 0 || judged.some((members) => members.length === 0)) return null;
  const totals = groups.map((group, i) => groupTotal(group, judged[i]!, 'detectable'));
  return totals.reduce((a, b) => (b.perHour! > a.perHour! ? b : a));
}

function tooLittleData({ run, totals }: RunRecord, detectable: Rates | null): Finding[] {
  const work = unitOf({ run });
  const byDefault = Object.values(THRESHOLD_OF).every((name) => run.thresholds[name] === DEFAULT_THRESHOLDS[name]);
  const found = detectable ? multiples(detectable, byDefault ? MUST_DETECT : run.thresholds) : [];
  const shortBy = byDefault ? Math.min(...found) : Math.max(...found);
  if (found.length > 0 && shortBy <= 1) return [];
  const seen = detectable
    ? `This run could only have seen a leak above ${ratesText(detectable, 'bytes', work)}`
    : 'This run has too few samples';
  // How many times longer a run must be. One that misses the default thresholds was still warming up, and gains
  // sensitivity quickly, so its factor is capped.
  const times = found.length === 0 ? 4 : byDefault ? Math.min(5, 2 * shortBy) : 2 * shortBy;
  const sessions = Math.max(5000, Number((totals.sessions * times).toPrecision(2)));
  const time = totals.sessions > 0 ? ` (about ${timeText((totals.durationMs * sessions) / totals.sessions)})` : '';
  const message = `${seen}. It had ${whole(totals.sessions)} ${work}s, and needs about ${whole(sessions)}${time}`;
  return [{ kind: 'too-little-data', message, count: 1 }];
}

/** Compares the last quarter of the run with the second. The first is warm-up. */
function decay(timeline: Timeline, work: WorkUnit): Finding[] {
  const counted = timeline.steps.at(-1) ? 'step' : work;
  const rates = unpausedRates(timeline, counted === 'step' ? 'stepsPerSecond' : 'sessionsPerSecond');
  const quarters = (values: (number | null)[]): [number, number] => {
    const known = values.filter((value) => value !== null);
    const size = known.length >> 2;
    return size < 4 ? [NaN, NaN] : [median(known.slice(size, 2 * size)), median(known.slice(-size))];
  };
  const [[rate, lateRate], [latency, lateLatency]] = [quarters(rates), quarters(timeline.latencyP50Ms)];
  const messages = [
    lateRate < 0.6 * rate && `Throughput fell from ${whole(rate)} to ${whole(lateRate)} ${counted}s a second`,
    lateLatency > 1.7 * latency + 1 && `A median ${work} slowed from ${whole(latency)} to ${whole(lateLatency)} ms`,
  ];
  return messages.filter((message) => message !== false).map((message) => ({ kind: 'decay', message, count: 1 }));
}

function cleanHeadline(series: Series[], detectable: Rates, work: WorkUnit): string {
  const [native] = series
    .flatMap(({ metric, trend }) => (metric === 'native' && trend ? [trend.detectable] : []))
    .sort((a, b) => b.perHour! - a.perHour!);
  const coarser = native ? `; in native memory, one above ${ratesText(native, 'bytes', work).split(', ')[0]}` : '';
  return `No leak was found. One above ${ratesText(detectable, 'bytes', work)} would have shown${coarser}`;
}

export function judge(record: RunRecord): SoakReport {
  const { format, run, ended, totals, held, faults, timeline, suspects, snapshots } = record;
  const series = withTrends(record);
  const detectable = smallestVisible(series);
  const work = unitOf(record);
  // The end of the program comes first, since it explains the errors that follow it.
  const gravity = ({ kind }: Finding): number =>
    kind === 'program-ended' ? -1 : GRAVEST_FIRST.indexOf(FINDING_VERDICTS[kind]);
  const findings = [...leaks(series, run.thresholds, work), ...structuredClone(record.findings)];
  if (findings.every(({ kind }) => FINDING_VERDICTS[kind] === 'clean')) {
    findings.push(...tooLittleData(record, detectable));
  }
  // Under `watch`, throughput follows the server's own traffic.
  if (run.mode === 'soak') findings.push(...decay(timeline, work));
  findings.sort((a, b) => gravity(a) - gravity(b));
  for (const [owner, blamed] of Object.entries(suspects)) {
    const finding = findings.find((each) => each.owner === owner && FINDING_VERDICTS[each.kind] !== 'clean');
    const own = series.filter((each) => each.owner === owner);
    if (finding) finding.suspects = blamed.map((suspect) => withShare(suspect, own));
  }

  const verdict = findings[0] ? FINDING_VERDICTS[findings[0].kind] : 'clean';
  const headline = verdict === 'clean' ? cleanHeadline(series, detectable!, work) : findings[0]!.message;
  const conclusion = { verdict, exitCode: EXIT_CODES[verdict], headline };
  return {
    format,
    ...conclusion,
    run,
    ended,
    totals,
    findings,
    detectable,
    held,
    faults,
    timeline,
    series,
    snapshots,
  };
}
