export type { Progress, SoakOptions } from './options.js';
export type { Finding, Rates, Series, SoakReport, Suspect, Thresholds, Trend, Verdict } from './report/types.js';
export type { Workload, WorkloadContext } from './load/workload.js';
export { soak } from './soak.js';
export { summarize } from './report/summary.js';
export { judgeSamples } from './judge-samples.js';
export { watch, type Watcher, type WatchOptions } from './watch.js';
