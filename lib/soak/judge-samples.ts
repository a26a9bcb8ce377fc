import { checkReportOptions, type ReportOptions } from './options.js';
import type { SoakReport } from './report/types.js';
import { loadRecord, Store } from './report/store.js';
import { judge } from './judge/verdict.js';

/** Judges the samples that a run left in `folder`, by its own thresholds unless others are given. */
export async function judgeSamples(
  folder: string,
  options: Omit<ReportOptions, 'snapshots'> = {},
): Promise<SoakReport> {
  const thresholds = checkReportOptions(options);
  const record = await loadRecord(folder);
  if (Object.values(options.thresholds ?? {}).some((value) => value !== undefined)) record.run.thresholds = thresholds;
  const report = judge(record);
  if (options.report !== undefined) await new Store(options.report).publish(report);
  return report;
}
