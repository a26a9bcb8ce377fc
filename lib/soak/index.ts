export type { Progress, SoakOptions } from './options.js';
export type { Finding, Rates, Series, SoakReport, Suspect, Thresholds, Trend, Verdict } from './report.js';
export type { Workload, WorkloadContext } from './scenarios/workload.js';
export { soak } from './soak.js';
export { summarize } from './summary.js';
export { judgeSamples } from './from.js';
export { watch, type Watcher, type WatchOptions } from './watch.js';
