import { messageOf, SepalError } from '../../errors.js';
import type { PoolOptions } from '../../pool/options.js';
import { HandlerPool } from '../../pool/caller/pool.js';
import { loadModule, moduleName } from '../../threads/module.js';
import type { Settings } from '../options.js';
import { HARNESS_ALLOWANCES } from './scenarios/allowances.js';
import type { Target } from './target.js';

export interface WorkloadContext {
  pool: HandlerPool;
  /** From 0 up to 1. The run's seed fixes what each session draws. */
  random: () => number;
  /** Pass it to `pool.open`. It fires when the harness gives the session up. */
  signal: AbortSignal;
}

/** The default export of a workload module. It drives one session, and throws on a wrong reply. */
export type Workload = (context: WorkloadContext) => unknown;

interface WorkloadModule {
  readonly default: Workload;
  readonly setup?: () => Partial<PoolOptions> | undefined | Promise<Partial<PoolOptions> | undefined>;
  readonly teardown?: () => unknown;
}

/** The workload's pool options override the defaults. A handler or processor in `settings` overrides both. */
export async function startWorkload(settings: Settings, defaults: Partial<PoolOptions>, echo: URL): Promise<Target> {
  const url = settings.workload!;
  const attempt = async <T>(what: string, work: () => T | Promise<T>): Promise<T> => {
    try {
      return await work();
    } catch (cause) {
      const message = `The workload ${moduleName(url)} failed ${what}: ${messageOf(cause)}`;
      throw new SepalError('HOOK_FAILED', message, { cause });
    }
  };
  const module = await attempt('to load', () => loadModule<WorkloadModule>(url));
  const given = await attempt('in setup()', () => module.setup?.());
  const teardown = (): Promise<unknown> => attempt('in teardown()', () => module.teardown?.());
  const options = { ...defaults, ...given, handler: settings.handler ?? given?.handler ?? echo };
  if (defaults.processor) {
    options.processor = { ...defaults.processor, ...given?.processor, module: defaults.processor.module };
  }
  const pool = await HandlerPool.start(options).catch(async (error: unknown) => {
    await teardown();
    throw error;
  });
  return {
    pools: () => ({ '': pool }),
    allowances: HARNESS_ALLOWANCES,
    async drive({ random, signal }) {
      try {
        await module.default({ pool, random, signal });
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
