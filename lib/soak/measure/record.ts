import type { Faults, Finding, FindingKind, RunInfo, Series, SoakReport, Suspect, Timeline } from '../report/types.js';
import { FINDING_VERDICTS } from '../report/types.js';

/** A run's raw observations, without a verdict. It is stored as samples.json, and `judge` makes a report of it. */
export interface RunRecord {
  format: SoakReport['format'];
  run: RunInfo;
  ended: SoakReport['ended'];
  totals: SoakReport['totals'];
  /** Events such as a hang or a wrong reply. `judge` adds the findings that come from the series. */
  findings: Finding[];
  held: SoakReport['held'];
  faults: Faults;
  timeline: Timeline;
  series: Omit<Series, 'trend'>[];
  /** By thread. */
  suspects: Record<string, Suspect[]>;
  snapshots: string[];
}

const MAX_MESSAGE_CHARS = 600;
const MAX_OUTPUT_CHARS = 4000;
const MAX_OUTPUT_LINES = 40;

/** The first message and a count, for each kind and owner. */
export class Findings {
  /** What the program under test has printed. A finding that fails the run gets the end of it. */
  lastOutput: (() => string | undefined) | undefined;
  readonly #byKey = new Map<string, Finding>();

  add(kind: FindingKind, message: string, owner?: string, count = 1): void {
    const key = `${kind} ${owner}`;
    const known = this.#byKey.get(key);
    if (known) return void (known.count += count);
    const output = FINDING_VERDICTS[kind] === 'failed' && this.lastOutput?.();
    const end = output && output.slice(-MAX_OUTPUT_CHARS).split(/\r?\n/).slice(-MAX_OUTPUT_LINES).join('\n');
    this.#byKey.set(key, {
      kind,
      message: message.slice(0, MAX_MESSAGE_CHARS),
      count,
      owner,
      ...(end && { output: end }),
    });
  }

  list(): Finding[] {
    return [...this.#byKey.values()].map((finding) => ({ ...finding }));
  }
}

/** The kind of `node 3 handler 1` is `handler`. Threads of one kind run the same code, and are judged together. */
export const kindOf = (owner: string): string => owner.replace(/^node \d+ | \d+(?= |$)/g, '');
