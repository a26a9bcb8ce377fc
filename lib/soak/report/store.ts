import { mkdirSync, mkdtempSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { messageOf, SepalError } from '../../errors.js';
import { impliedAllowances } from '../load/scenarios/allowances.js';
import type { RunRecord } from '../measure/record.js';
import { FINDING_VERDICTS, type FindingKind, MAX_SAMPLES, REPORT_FORMAT, type SoakReport } from './types.js';

const SAMPLES = 'samples.json';

/** Writes and then renames, so a process that is killed never leaves half a file. */
function replaceFile(path: string, text: string): void {
  writeFileSync(`${path}.part`, text);
  renameSync(`${path}.part`, path);
}

/** The folder of a run. Without one from the user it is temporary, and is left behind only if the run is killed. */
export class Store {
  readonly folder: string;
  readonly #temporary: boolean;

  constructor(folder: string | undefined) {
    this.#temporary = folder === undefined;
    try {
      this.folder = folder === undefined ? mkdtempSync(join(tmpdir(), 'sepal-soak-')) : resolve(folder);
      mkdirSync(this.folder, { recursive: true });
      writeFileSync(join(this.folder, `${SAMPLES}.part`), '');
      rmSync(join(this.folder, `${SAMPLES}.part`));
    } catch (cause) {
      throw new SepalError('INVALID_ARGUMENT', `Cannot write a report: ${messageOf(cause)}`, { cause });
    }
  }

  save(record: RunRecord): void {
    replaceFile(join(this.folder, SAMPLES), JSON.stringify(record));
  }

  async publish(report: SoakReport): Promise<void> {
    if (this.#temporary) return;
    replaceFile(join(this.folder, 'report.json'), JSON.stringify(report));
    const { renderHtml } = await import('./html/page.js');
    replaceFile(join(this.folder, 'report.html'), renderHtml(report));
  }

  close(): void {
    if (this.#temporary) rmSync(this.folder, { recursive: true, force: true });
  }
}

export async function loadRecord(folder: string): Promise<RunRecord> {
  const { z } = await import('zod'); // Only here, so that a soak's own heap is smaller and quicker to collect.
  const list = <Item extends import('zod').ZodType>(item: Item): import('zod').ZodArray<Item> =>
    z.array(item).max(MAX_SAMPLES);
  const [number, text] = [z.number(), z.string()];
  const [totals, gaps, counts] = [list(number), list(number.nullable()), z.record(text, number)];
  const schema = z
    .object({
      format: z.literal(REPORT_FORMAT),
      run: z.looseObject({
        mode: z.enum(['soak', 'watch']),
        startedAt: text,
        seed: number.nullable(),
        scenarios: list(text),
        thresholds: counts,
        allowances: list(
          z.object({ kind: text, metric: text, amount: number, perRestart: number.optional() }),
        ).optional(),
      }),
      ended: z.enum(['finished', 'stopped-early', 'interrupted', 'unfinished']),
      totals: z.object({
        durationMs: number,
        sessions: number,
        steps: number,
        failedSessions: number,
        ends: counts,
        pushes: counts,
      }),
      findings: z.array(
        z.looseObject({ kind: z.enum(Object.keys(FINDING_VERDICTS) as FindingKind[]), message: text, count: number }),
      ),
      suspects: z.record(
        text,
        z.array(z.looseObject({ kind: text, count: number, bytes: number, path: z.array(text) })),
      ),
      snapshots: z.array(text),
      held: counts.nullable(),
      faults: z.object({ counts, marks: z.array(z.object({ atMs: number, kind: text })) }),
      timeline: z.object({
        atMs: totals,
        sessions: totals,
        steps: totals,
        sessionsPerSecond: gaps,
        stepsPerSecond: gaps,
        latencyP50Ms: gaps,
        latencyP99Ms: gaps,
      }),
      series: z.array(
        z.object({ owner: text, metric: text, unit: z.enum(['bytes', 'count']), values: gaps, restarts: totals }),
      ),
    })
    .refine(
      ({ timeline, series }) =>
        [...Object.values(timeline), ...series.map(({ values }) => values)].every(
          ({ length }) => length === timeline.atMs.length,
        ),
      'Its series differ in length',
    );

  const path = join(folder, SAMPLES);
  try {
    const record = schema.parse(JSON.parse(new TextDecoder().decode(readFileSync(path)))) as unknown as RunRecord;
    record.run.allowances ??= impliedAllowances(record.run);
    return record;
  } catch (cause) {
    const issue = cause instanceof z.ZodError ? cause.issues[0]! : undefined;
    const why = issue ? [...issue.path, issue.message].join(': ') : messageOf(cause);
    throw new SepalError('INVALID_ARGUMENT', `Cannot read the samples in ${path}: ${why}`, { cause });
  }
}
