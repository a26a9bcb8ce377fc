import { mkdirSync, mkdtempSync, readFileSync, renameSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join, resolve } from 'node:path';
import { gunzipSync, gzipSync } from 'node:zlib';
import { messageOf, SepalError } from '../../errors.js';
import { MB } from '../../limits.js';
import { judge } from '../judge/verdict.js';
import { impliedAllowances } from '../load/scenarios/allowances.js';
import type { RunRecord } from '../measure/record.js';
import { renderHtml } from './html/page.js';
import { FINDING_VERDICTS, type FindingKind, MAX_SAMPLES, REPORT_FORMAT, type SoakReport } from './types.js';

const SAMPLES = 'samples.json';
/** A page that stands alone ends with its samples, so that it can be judged again or be a baseline. */
const SAMPLES_IN_PAGE = /<!-- samples: ([\w+/=]+) -->\s*$/;
const MAX_RECORD_BYTES = 64 * MB;

const isPage = (report: string): boolean => /\.html?$/i.test(report);

/** The page that the option `report` leads to. */
export const pageOf = (report: string): string => (isPage(report) ? resolve(report) : resolve(report, 'report.html'));

/** Writes and then renames, so a process that is killed never leaves half a file. */
function replaceFile(path: string, text: string): void {
  writeFileSync(`${path}.part`, text);
  renameSync(`${path}.part`, path);
}

/** The files of a run. Without a folder from the user it has a temporary one, which only a killed run leaves behind. */
export class Store {
  readonly folder: string;
  readonly #page: string | undefined;
  readonly #temporary: boolean;

  /** `report` is a folder, or the name of a page. */
  constructor(report: string | undefined) {
    this.#temporary = report === undefined || isPage(report);
    const page = (this.#page = report && pageOf(report));
    try {
      if (page) {
        mkdirSync(dirname(page), { recursive: true });
        if (statSync(page, { throwIfNoEntry: false })?.isDirectory()) throw new Error(`${page} is a folder`);
        writeFileSync(`${page}.part`, '');
        rmSync(`${page}.part`);
      }
      this.folder = this.#temporary ? mkdtempSync(join(tmpdir(), 'sepal-soak-')) : dirname(page!);
    } catch (cause) {
      throw new SepalError('INVALID_ARGUMENT', `Cannot write a report: ${messageOf(cause)}`, { cause });
    }
  }

  /** Replaces an earlier run's files, so that a run that is killed does not leave their verdict standing. */
  markStart(record: RunRecord): void {
    rmSync(join(this.folder, SAMPLES), { force: true });
    const headline = `This run has no verdict yet. \`sepal soak --from ${this.folder}\` judges its samples so far`;
    this.#write({ ...judge(record), headline, findings: [] }, record);
  }

  save(record: RunRecord): void {
    replaceFile(join(this.folder, SAMPLES), JSON.stringify(record));
  }

  /** Judges the record, and writes the report. */
  publish(record: RunRecord): SoakReport {
    const report = judge(record);
    this.#write(report, record);
    return report;
  }

  close(): void {
    if (this.#temporary) rmSync(this.folder, { recursive: true, force: true });
  }

  #write(report: SoakReport, record: RunRecord): void {
    if (!this.#page) return;
    if (!this.#temporary) replaceFile(join(this.folder, 'report.json'), JSON.stringify(report));
    const samples = this.#temporary ? `<!-- samples: ${gzipSync(JSON.stringify(record)).toString('base64')} -->\n` : '';
    replaceFile(this.#page, `${renderHtml(report)}${samples}`);
  }
}

function readJson(path: string): unknown {
  if (statSync(path).size > MAX_RECORD_BYTES) throw new Error('The file is too large to be a report');
  const text = new TextDecoder().decode(readFileSync(path));
  if (!isPage(path)) return JSON.parse(text);
  const [, packed] = SAMPLES_IN_PAGE.exec(text) ?? [];
  if (packed === undefined) return readJson(join(dirname(path), SAMPLES));
  return JSON.parse(gunzipSync(Buffer.from(packed, 'base64'), { maxOutputLength: MAX_RECORD_BYTES }).toString());
}

/** Takes the judge's conclusions out of a report, which leaves the record that it was made from. */
function withoutVerdict(stored: unknown): unknown {
  const { verdict, findings } = (stored ?? {}) as Partial<SoakReport>;
  if (verdict === undefined || !Array.isArray(findings)) return stored;
  const blamed = findings.filter((finding) => finding?.suspects);
  return {
    ...(stored as object),
    findings: findings.filter((finding) => !['leak', 'too-little-data', 'decay'].includes(finding?.kind)),
    suspects: Object.fromEntries(blamed.map(({ owner, suspects }) => [owner, suspects])),
  };
}

/** `source` is a run's folder, or one of its files, or what `--json` printed. */
export async function loadRecord(source: string): Promise<RunRecord> {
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
        unit: z.enum(['session', 'request']).optional(),
        command: z.array(text).optional(),
        requests: z.array(text).optional(),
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
        sessionsPerSecond: number.optional(),
        pausedMs: number.optional(),
        latencyMs: z.object({ p50: number, p90: number, p99: number, max: number }).nullish(),
        ends: counts,
        pushes: counts,
      }),
      findings: z.array(
        z.looseObject({
          kind: z.enum(Object.keys(FINDING_VERDICTS) as FindingKind[]),
          message: text,
          count: number,
          output: text.optional(),
        }),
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
        pausedMs: gaps.optional(),
      }),
      series: z.array(
        z.object({ owner: text, metric: text, unit: z.enum(['bytes', 'count']), values: gaps, restarts: totals }),
      ),
    })
    .refine(
      ({ timeline, series }) =>
        [...Object.values(timeline), ...series.map(({ values }) => values)].every(
          (values) => values?.length === timeline.atMs.length,
        ),
      'Its series differ in length',
    );

  const path = statSync(source, { throwIfNoEntry: false })?.isDirectory() ? join(source, SAMPLES) : source;
  try {
    const record = schema.parse(withoutVerdict(readJson(path))) as unknown as RunRecord;
    record.run.allowances ??= impliedAllowances(record.run);
    return record;
  } catch (cause) {
    const issue = cause instanceof z.ZodError ? cause.issues[0]! : undefined;
    const why = issue ? [...issue.path, issue.message].join(': ') : messageOf(cause);
    throw new SepalError('INVALID_ARGUMENT', `Cannot read the samples in ${path}: ${why}`, { cause });
  }
}
