import { mkdirSync, mkdtempSync, readFileSync, renameSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join, resolve } from 'node:path';
import { gunzipSync, gzipSync } from 'node:zlib';
import { messageOf, SepalError } from '../../errors.js';
import { MB } from '../../limits.js';
import { PACKAGE } from '../../package-name.js';
import { judge } from '../judge/verdict.js';
import { impliedAllowances } from '../load/scenarios/allowances.js';
import type { RunRecord } from '../measure/record.js';
import { renderHtml } from './html/page.js';
import type { Finding, SoakReport } from './types.js';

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
    const headline = `This run has no verdict yet. \`${PACKAGE} soak --from ${this.folder}\` judges its samples so far`;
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

/** A lack of data that has an owner was found by the run itself, and the samples do not show it. */
const isFromJudge = (finding: Finding | null): boolean =>
  finding?.kind === 'leak' || finding?.kind === 'decay' || (finding?.kind === 'too-little-data' && !finding.owner);

/** Takes the judge's conclusions out of a report, which leaves the record that it was made from. */
function withoutVerdict(stored: unknown): unknown {
  const { verdict, findings } = (stored ?? {}) as Partial<SoakReport>;
  if (verdict === undefined || !Array.isArray(findings)) return stored;
  const blamed = findings.filter((finding) => finding?.suspects);
  return {
    ...(stored as object),
    findings: findings.filter((finding) => !isFromJudge(finding)),
    suspects: Object.fromEntries(blamed.map(({ owner, suspects }) => [owner, suspects])),
  };
}

/** `source` is a run's folder, or one of its files, or what `--json` printed. */
export async function loadRecord(source: string): Promise<RunRecord> {
  // Only here, so that a soak's own heap is smaller and quicker to collect.
  const { checkRecord } = await import('./record-shape.js');
  const path = statSync(source, { throwIfNoEntry: false })?.isDirectory() ? join(source, SAMPLES) : source;
  try {
    const record = checkRecord(withoutVerdict(readJson(path)));
    record.run.allowances ??= impliedAllowances(record.run);
    return record;
  } catch (cause) {
    throw new SepalError('INVALID_ARGUMENT', `Cannot read the samples in ${path}: ${messageOf(cause)}`, { cause });
  }
}
