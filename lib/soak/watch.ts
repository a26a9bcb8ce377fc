import { noop } from '../async.js';
import { invalid, messageOf } from '../errors.js';
import { resolveLimits } from '../limits.js';
import { HandlerPool } from '../pool/caller/pool.js';
import { checkReportOptions, REPORT_OPTIONS, type ReportOptions } from './options.js';
import { HARNESS_ALLOWANCES } from './load/scenarios/allowances.js';
import { Recorder } from './measure/recorder.js';
import type { SoakReport } from './report/types.js';
import { leakingThreads, SnapshotPairs } from './heap/snapshot-pairs.js';
import { Store } from './report/store.js';
import { judge } from './judge/verdict.js';

export interface WatchOptions extends ReportOptions {
  /** The mean time between samples. Each pauses every thread for two full collections. */
  intervalMs?: number | undefined;
}

export interface Watcher extends AsyncDisposable {
  /** Takes a sample now, in addition to the timed ones. A quiet moment gives the least noise. */
  sample(): Promise<void>;
  /** The verdict so far. It takes no sample, and names no variable. */
  report(): SoakReport;
  /** Takes the last samples, names what holds any growth, and writes the report. Call it before the pool closes. */
  stop(): Promise<SoakReport>;
}

/** Samples a running pool and the main thread. It makes no load, and does not keep the process alive. */
export function watch(pool: HandlerPool, options: WatchOptions = {}): Watcher {
  if (!(pool instanceof HandlerPool)) throw invalid('The pool', 'a HandlerPool', pool);
  if (typeof options !== 'object' || options === null) throw invalid("watch's options", 'an object', options);
  const { intervalMs } = resolveLimits(options, { intervalMs: 10_000 }, REPORT_OPTIONS);
  const thresholds = checkReportOptions(options);
  const store = options.report === undefined ? undefined : new Store(options.report);
  const run = { mode: 'watch' as const, seed: null, scenarios: [], chaos: false, thresholds };
  const recorder = new Recorder({ pools: () => ({ '': pool }), allowances: HARNESS_ALLOWANCES }, run, store);
  const snapshots = options.snapshots === false ? undefined : new SnapshotPairs(recorder, options.snapshots);
  const report = (): SoakReport => judge(recorder.record());
  const isClosed = (): boolean => pool.health().threads.some(({ state }) => state === 'stopped');
  let timer: NodeJS.Timeout | undefined;
  let sampling: Promise<void> | undefined;
  let stopped: Promise<SoakReport> | undefined;

  async function take(): Promise<void> {
    if (isClosed()) return;
    await recorder.sample();
    if (!snapshots || stopped) return;
    // A thread gets its first snapshot when it first looks like a leak, and its second from `stop`.
    const sofar = report();
    for (const { owner } of leakingThreads(sofar)) {
      if (!snapshots.threadWithSnapshot(owner)) await snapshots.before(owner, sofar.totals.sessions);
    }
  }

  /** A fault of the watcher must never take the server down. */
  const sample = (): Promise<void> =>
    (sampling ??= take()
      .catch((error: unknown) => recorder.findings.add('note', `A sample failed: ${messageOf(error)}`, 'watch'))
      .finally(() => (sampling = undefined)));

  function again(): void {
    if (stopped || isClosed() || intervalMs === Infinity) return;
    // Even gaps could line up with a cache's periodic flush and show a false slope.
    const delayMs = Math.min(2 ** 31 - 1, intervalMs * (0.5 + Math.random()));
    timer = setTimeout(() => void sample().then(again), delayMs).unref();
  }

  async function finish(): Promise<SoakReport> {
    clearTimeout(timer);
    await (sampling ?? Promise.resolve());
    await sample();
    await sample();
    const last = report();
    const leaks = leakingThreads(last);
    for (const { owner } of leaks) await snapshots?.after(owner, last.totals.sessions);
    if (leaks.length === 0) snapshots?.discard();
    recorder.ended = 'finished';
    recorder.stop();
    recorder.save();
    const final = report();
    await store?.publish(final);
    return final;
  }

  const stop = (): Promise<SoakReport> => (stopped ??= finish());
  void sample().then(again);
  return {
    sample: () => (stopped ? Promise.resolve() : sample()),
    report,
    stop,
    [Symbol.asyncDispose]: () => stop().then(noop),
  };
}
