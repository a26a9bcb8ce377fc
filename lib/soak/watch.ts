import { isMainThread } from 'node:worker_threads';
import { invalid, SepalError } from '../errors.js';
import { resolveLimits } from '../limits.js';
import { HandlerPool } from '../pool/caller/pool.js';
import { checkReportOptions, REPORT_OPTIONS, type ReportOptions } from './options.js';
import { HARNESS_ALLOWANCES } from './load/scenarios/allowances.js';
import { PoolSubject } from './measure/pools.js';
import { ownProgram } from './measure/own-program.js';
import { Watch, type Watcher } from './watcher.js';

export interface WatchOptions extends ReportOptions {
  /**
   * The mean time between samples: 10 s by default. Each pauses every thread for two full collections, or four if it
   * has grown.
   */
  intervalMs?: number | undefined;
}

/**
 * Samples this process while it serves its own traffic: the main thread, and the threads of a pool if one is given.
 * It makes no load, and does not keep the process alive.
 */
export function watch(options?: WatchOptions): Watcher;
export function watch<In, Out, Metadata>(
  pool: HandlerPool<In, Out, Metadata> | undefined,
  options?: WatchOptions,
): Watcher;
export function watch(first?: HandlerPool | WatchOptions, second?: WatchOptions): Watcher {
  const pool = first instanceof HandlerPool ? first : undefined;
  if (!pool && first !== undefined && second !== undefined) throw invalid('The pool', 'a HandlerPool', first);
  const options = (pool || first === undefined ? second : (first as WatchOptions)) ?? {};
  if (typeof options !== 'object' || first === null) throw invalid("watch's options", 'an object', first);
  if (!pool && !isMainThread) throw new SepalError('INVALID_ARGUMENT', 'Without a pool, call watch on the main thread');
  const { intervalMs } = resolveLimits(options, { intervalMs: 10_000 }, REPORT_OPTIONS);
  return new Watch({
    ...options,
    thresholds: checkReportOptions(options),
    unit: pool ? 'session' : 'request',
    subject: (findings) =>
      pool
        ? new PoolSubject({ pools: () => ({ '': pool }), allowances: HARNESS_ALLOWANCES }, findings)
        : ownProgram(findings),
    // Even gaps could line up with a cache's periodic flush and show a false slope.
    gapMs: () => intervalMs * (0.5 + Math.random()),
    isClosed: () => pool?.health().threads.some(({ state }) => state === 'stopped') ?? false,
  }).watcher();
}
