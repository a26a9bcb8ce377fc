import type { Finding, SoakReport } from './types.js';
import { amountText, findingText, msText, rateText, timeText, unitOf, whole } from './text.js';
import { suspectLines } from './suspect-text.js';
import { isThreadMemory } from '../judge/trend.js';

const LABELS = {
  clean: 'CLEAN',
  leak: 'LEAK',
  wrong: 'WRONG',
  regression: 'REGRESSION',
  inconclusive: 'INCONCLUSIVE',
  failed: 'FAILED',
};
const ENDED = {
  finished: '',
  'stopped-early': ', stopped early',
  interrupted: ', interrupted',
  unfinished: ', unfinished',
};

const counts = (all: Record<string, number>): string =>
  Object.entries(all)
    .map(([name, count]) => `${name} ${whole(count)}`)
    .join(', ');

function findingLines(finding: Finding): string[] {
  const { kind, suspects = [] } = finding;
  return [`  ${kind}: ${findingText(finding)}`, ...suspects.slice(0, 1).flatMap(suspectLines)];
}

/** Heap plus external memory of each thread that was judged. */
function growthLine({ run, series }: SoakReport): string | false {
  const judged = series.filter((each) => isThreadMemory(each) && each.trend);
  const rate = judged.every(({ trend }) => trend!.slope.perSession !== null) ? 'perSession' : 'perStep';
  const totals = new Map<string, number>();
  for (const { owner, trend } of judged) totals.set(owner, (totals.get(owner) ?? 0) + (trend!.slope[rate] ?? 0));
  const list = [...totals].map(([owner, bytes]) => `${owner} ${amountText(Number(bytes.toFixed(2)) || 0, 'bytes')}`);
  return list.length > 0 && `Growth per ${rate === 'perStep' ? 'step' : unitOf({ run })}: ${list.join(', ')}`;
}

function speedLine({ sessionsPerSecond, pausedMs = 0, latencyMs }: SoakReport['totals']): string | false {
  if (!sessionsPerSecond) return false;
  const latency = Object.entries(latencyMs ?? {}).map(([name, ms]) => `${name} ${msText(ms)}`);
  const throughput = `Throughput: ${rateText(sessionsPerSecond)}, with ${timeText(pausedMs)} of pauses for samples`;
  return latency.length > 0 ? `${throughput}. Latency: ${latency.join(', ')}` : throughput;
}

/** A report as a few lines for a terminal. */
export function summarize(report: SoakReport): string {
  const { verdict, headline, findings, run, totals, held, faults, snapshots } = report;
  const [first] = findings;
  const kind = first && verdict !== 'clean' && first.kind !== verdict ? ` (${first.kind})` : '';
  const listed = findings.flatMap(findingLines).slice(verdict === 'clean' ? 0 : 1);
  const stillHeld = Object.fromEntries(Object.entries(held ?? {}).filter(([, value]) => value !== 0));
  const steps = totals.steps > 0 ? ` and ${whole(totals.steps)} steps` : '';
  const output = first?.output?.split('\n').map((line) => `  | ${line}`);
  const work = `${whole(totals.sessions)} ${unitOf(report)}s${steps} in ${timeText(totals.durationMs)}`;
  const lines = [
    `${LABELS[verdict]}${kind}: ${headline}`,
    ...listed,
    ...(output ? ["The program's last output:", ...output] : []),
    `${work}${ENDED[report.ended]}${run.seed === null ? '' : `, seed ${run.seed}`}`,
    speedLine(totals),
    growthLine(report),
    held && `Held at the end: ${counts(stillHeld) || `nothing, in ${Object.keys(held).length} gauges`}`,
    run.chaos && `Faults: ${counts(faults.counts)}`,
    snapshots.length > 0 && 'Heap snapshots, for DevTools. They may hold secrets:',
    ...snapshots.map((path) => `  ${path}`),
  ];
  // Names and messages come from the user's program, and must not steer a terminal or start a line of a CI log.
  return lines.flatMap((line) => (line ? [line.replace(/\p{Cc}+/gu, ' ')] : [])).join('\n');
}
