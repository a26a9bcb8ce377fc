import type { Faults, Finding, FindingKind, RunInfo, Series, SoakReport, Suspect, Timeline } from '../report/types.js';

/** All that a run observed, and nothing that was concluded. It is what lies on disk, and what `judge` reads. */
export interface RunRecord {
  format: SoakReport['format'];
  run: RunInfo;
  ended: SoakReport['ended'];
  totals: SoakReport['totals'];
  /** What was seen to happen, as opposed to what the series show. */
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

/** The first message and a count, for each kind and owner. */
export class Findings {
  readonly #byKey = new Map<string, Finding>();

  add(kind: FindingKind, message: string, owner?: string, count = 1): void {
    const key = `${kind} ${owner}`;
    const known = this.#byKey.get(key);
    if (known) known.count += count;
    else this.#byKey.set(key, { kind, message: message.slice(0, MAX_MESSAGE_CHARS), count, owner });
  }

  list(): Finding[] {
    return [...this.#byKey.values()].map((finding) => ({ ...finding }));
  }
}

/** `node 3 handler 1` is a `handler`. All nodes run the same code, so those that stay speak for one that is replaced. */
export const kindOf = (owner: string): string => owner.replace(/^node \d+ | \d+$/g, '');
