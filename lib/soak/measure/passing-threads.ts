import { kindOf, type RunRecord } from './record.js';

/** A life of this many samples can be judged, however long the run. */
const ENOUGH_SAMPLES = 20;
const MAX_NAMED = 5;

function longestLife({ values, restarts }: RunRecord['series'][number]): number {
  const starts = [0, ...restarts];
  const lengths = starts.map((start, i) => values.slice(start, starts[i + 1]).filter((value) => value !== null).length);
  return Math.max(...lengths);
}

/**
 * Leaves out the threads and processes that did not last, and names them in a note. One that does a job and ends
 * grows while it works, and frees it all. If they pile up, their parent's counts show it.
 */
export function withoutPassingThreads(record: RunRecord): RunRecord {
  const enough = Math.min(ENOUGH_SAMPLES, record.timeline.atMs.length / 2);
  const lasting = new Set(['main', 'process']);
  for (const series of record.series) if (longestLife(series) >= enough) lasting.add(series.owner);
  const passing = record.series.filter(({ owner, metric }) => metric === 'heap' && !lasting.has(owner));
  const kinds = [...new Set(passing.map(({ owner }) => kindOf(owner)))].slice(0, MAX_NAMED);
  const message = `Some threads did not live long enough to be judged: ${kinds.join(', ')}`;
  return {
    ...record,
    series: record.series.filter(({ owner }) => lasting.has(owner)),
    findings: kinds.length > 0 ? [...record.findings, { kind: 'note', message, count: 1 }] : record.findings,
  };
}
