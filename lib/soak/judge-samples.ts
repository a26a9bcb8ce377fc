import { checkReportOptions, type SoakOptions } from './options.js';
import { comparedWith, loadBaseline } from './report/baseline.js';
import type { SoakReport } from './report/types.js';
import { loadRecord, Store } from './report/store.js';
import { judge } from './judge/verdict.js';

/** Judges the samples that a run left in `source`, by its own thresholds unless others are given. */
export async function judgeSamples(
  source: string,
  options: Pick<SoakOptions, 'thresholds' | 'report' | 'baseline'> = {},
): Promise<SoakReport> {
  const thresholds = checkReportOptions(options);
  const baseline = options.baseline === undefined ? undefined : await loadBaseline(options.baseline);
  const record = await loadRecord(source);
  if (Object.values(options.thresholds ?? {}).some((value) => value !== undefined)) record.run.thresholds = thresholds;
  const compared = comparedWith(record, baseline);
  if (options.report === undefined) return judge(compared);
  const store = new Store(options.report);
  try {
    return store.publish(compared);
  } finally {
    store.close();
  }
}
