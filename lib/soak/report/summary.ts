import type { Finding, SoakReport, Suspect } from './types.js';
import { amountText, findingText, growthText, timeText, whole } from './text.js';
import { isThreadMemory } from '../judge/trend.js';

const LABELS = { clean: 'CLEAN', leak: 'LEAK', wrong: 'WRONG', inconclusive: 'INCONCLUSIVE', failed: 'FAILED' };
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

function suspectLines(suspect: Suspect): string[] {
  const { path, variable, file, line } = suspect;
  const place = [variable, file && `in ${file}${line === undefined ? '' : `:${line}`}`].filter(Boolean).join(' ');
  return [
    `    ${growthText(suspect)}${place && `, held ${variable ? 'by ' : ''}${place}`}`,
    `    ${path.join(' -> ')}`,
  ];
}

function findingLines(finding: Finding): string[] {
  const { kind, suspects = [] } = finding;
  return [`  ${kind}: ${findingText(finding)}`, ...suspects.slice(0, 1).flatMap(suspectLines)];
}

/** Heap plus external memory of each thread that was judged. */
function growthLine({ series }: SoakReport): string | false {
  const judged = series.filter((each) => isThreadMemory(each) && each.trend);
  const rate = judged.every(({ trend }) => trend!.slope.perSession !== null) ? 'perSession' : 'perStep';
  const totals = new Map<string, number>();
  for (const { owner, trend } of judged) totals.set(owner, (totals.get(owner) ?? 0) + (trend!.slope[rate] ?? 0));
  const list = [...totals].map(([owner, bytes]) => `${owner} ${amountText(Number(bytes.toFixed(2)) || 0, 'bytes')}`);
  return list.length > 0 && `Growth per ${rate === 'perStep' ? 'step' : 'session'}: ${list.join(', ')}`;
}

/** A report as a few lines for a terminal. */
export function summarize(report: SoakReport): string {
  const { verdict, headline, findings, run, totals, held, faults, snapshots } = report;
  const [first] = findings;
  const kind = first && verdict !== 'clean' && first.kind !== 'leak' ? ` (${first.kind})` : '';
  const listed = findings.flatMap(findingLines).slice(verdict === 'clean' ? 0 : 1);
  const stillHeld = Object.fromEntries(Object.entries(held ?? {}).filter(([, value]) => value !== 0));
  const work = `${whole(totals.sessions)} sessions and ${whole(totals.steps)} steps in ${timeText(totals.durationMs)}`;
  const lines = [
    `${LABELS[verdict]}${kind}: ${headline}`,
    ...listed,
    `${work}${ENDED[report.ended]}${run.seed === null ? '' : `, seed ${run.seed}`}`,
    growthLine(report),
    held && `Held at the end: ${counts(stillHeld) || `nothing, in ${Object.keys(held).length} gauges`}`,
    run.chaos && `Faults: ${counts(faults.counts)}`,
    snapshots.length > 0 && 'Heap snapshots, for DevTools. They may hold secrets:',
    ...snapshots.map((path) => `  ${path}`),
  ];
  // Names and messages come from the user's program, and must not steer a terminal or start a line of a CI log.
  return lines.flatMap((line) => (line ? [line.replace(/\p{Cc}+/gu, ' ')] : [])).join('\n');
}
