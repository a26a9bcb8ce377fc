import type { Finding } from '../report/types.js';
import { kindOf, type RunRecord } from './record.js';
import type { ThreadsSeen } from './subject.js';

/** A life of this many samples can be judged, however long the run. */
const ENOUGH_SAMPLES = 20;
const MAX_NAMED = 5;

function longestLife({ values, restarts }: RunRecord['series'][number]): number {
  const starts = [0, ...restarts];
  const lengths = starts.map((start, i) => values.slice(start, starts[i + 1]).filter((value) => value !== null).length);
  return Math.max(...lengths);
}

const kindsText = (names: string[]): string => [...new Set(names.map(kindOf))].slice(0, MAX_NAMED).join(', ');

/**
 * Leaves out the threads and processes that did not last, and names them in a note, with those that never answered.
 * One that does a job and ends grows while it works, and frees it all. If they pile up, their parent's counts show it.
 * But if no server of some kind lasted, the load has not been measured, and the run cannot be clean.
 */
export function withoutPassingThreads(record: RunRecord, seen: ThreadsSeen): RunRecord {
  const enough = Math.min(ENOUGH_SAMPLES, record.timeline.atMs.length / 2);
  const lasting = new Set(['main', 'process']);
  for (const series of record.series) if (longestLife(series) >= enough) lasting.add(series.owner);
  const lastingKinds = new Set([...lasting].map(kindOf));
  const passing = [...seen.keys()].filter((name) => !lasting.has(name));
  const servers = passing.filter((name) => seen.get(name)!.serves && !lastingKinds.has(kindOf(name)));
  const others = passing.filter((name) => !servers.includes(name));
  const findings: Finding[] = [...record.findings];
  if (servers.length > 0) {
    const message = `The processes that serve requests ended too soon to be judged: ${kindsText(servers)}`;
    findings.push({ kind: 'too-little-data', message, count: 1, owner: 'servers' });
  }
  if (others.length > 0) {
    const message = `Some threads are not judged, because they ended too soon or did not answer: ${kindsText(others)}`;
    findings.push({ kind: 'note', message, count: 1 });
  }
  return { ...record, series: record.series.filter(({ owner }) => lasting.has(owner)), findings };
}
