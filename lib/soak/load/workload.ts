import { messageOf, SepalError } from '../../errors.js';
import type { PoolOptions } from '../../pool/options.js';
import { HandlerPool } from '../../pool/caller/pool.js';
import { loadModule, moduleName } from '../../threads/module.js';
import type { Settings } from '../options.js';
import { HARNESS_ALLOWANCES } from './scenarios/allowances.js';
import type { PoolTarget } from './target.js';

export interface WorkloadContext<Pool = HandlerPool> {
  pool: Pool;
  /** From 0 up to 1. The run's seed fixes what each session draws. */
  random: () => number;
  /** Pass it to `pool.open`. It fires when the harness gives the session up. */
  signal: AbortSignal;
}

/**
 * The default export of a workload module. It drives one session, and throws on a wrong reply. A connection's error, or
 * for a pool a SepalError, is only a failed session, and a throw after `signal` has fired is ignored. A pool's workload
 * runs on the main thread, which is measured too.
 */
export type Workload<Context = WorkloadContext> = (context: Context) => unknown;

/** What a workload gets when it drives a program. */
export interface ProgramWorkloadContext {
  /** The first `--url`, or else the first port that the program listens on. */
  url: string;
  /** A number that no other call of the run gets. */
  id: number;
  random: () => number;
  /** Pass it to `fetch`. It fires when the harness gives the session up. */
  signal: AbortSignal;
}

interface WorkloadModule<Context> {
  readonly default: (context: Context) => unknown;
  readonly setup?: (program: unknown) => unknown;
  readonly teardown?: () => unknown;
}

interface LoadedWorkload<Context> {
  run: (context: Context) => unknown;
  /** What its `setup` returned. */
  given: unknown;
  teardown: () => Promise<unknown>;
}

/** Loads a workload module, and calls its `setup` with `program`. */
export async function loadWorkload<Context>(url: string, program?: { url: string }): Promise<LoadedWorkload<Context>> {
  const attempt = async <T>(what: string, work: () => T | Promise<T>): Promise<T> => {
    try {
      return await work();
    } catch (cause) {
      const message = `The workload ${moduleName(url)} failed ${what}: ${messageOf(cause)}`;
      throw new SepalError('HOOK_FAILED', message, { cause });
    }
  };
  const module = await attempt('to load', () => loadModule<WorkloadModule<Context>>(url));
  return {
    run: (context) => module.default(context),
    given: await attempt('in setup()', () => module.setup?.(program)),
    teardown: () => attempt('in teardown()', () => module.teardown?.()),
  };
}

/** The workload's pool options override the defaults. A handler or processor in `settings` overrides both. */
export async function startWorkload(
  settings: Settings,
  defaults: Partial<PoolOptions>,
  echo: URL,
): Promise<PoolTarget> {
  const workload = await loadWorkload<WorkloadContext>(settings.workload!);
  const { run, teardown } = workload;
  const given = workload.given as Partial<PoolOptions> | undefined;
  const options = { ...defaults, ...given, handler: settings.handler ?? given?.handler ?? echo };
  if (defaults.processor) {
    options.processor = { ...defaults.processor, ...given?.processor, module: defaults.processor.module };
  }
  const pool = await HandlerPool.start(options).catch(async (error: unknown) => {
    await teardown();
    throw error;
  });
  let calls = 0;
  return {
    calls: () => calls,
    pools: () => ({ '': pool }),
    allowances: HARNESS_ALLOWANCES,
    async drive({ random, signal }) {
      calls++;
      try {
        await run({ pool, random, signal });
      } catch (error) {
        if (error instanceof SepalError && error.status === 499) return true;
        throw error;
      }
      return false;
    },
    async close() {
      await pool.close();
      await teardown();
    },
  };
}
