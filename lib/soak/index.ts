export type { Progress, SoakOptions } from './options.js';
export type { Finding, Rates, Series, SoakReport, Suspect, Thresholds, Trend, Verdict } from './report/types.js';
export type { ProgramWorkloadContext, Workload, WorkloadContext } from './load/workload.js';
export { soak } from './soak.js';
export { summarize } from './report/summary.js';
export { judgeSamples } from './judge-samples.js';
export { watch, type WatchOptions } from './watch.js';
export type { Watcher } from './watcher.js';
