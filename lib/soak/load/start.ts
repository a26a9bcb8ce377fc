import { ownFile } from '../../own-file.js';
import type { PoolOptions } from '../../pool/options.js';
import { HandlerPool } from '../../pool/caller/pool.js';
import type { Settings } from '../options.js';
import type { Findings } from '../measure/record.js';
import { HARNESS_ALLOWANCES } from './scenarios/allowances.js';
import type { ScenarioPool } from './scenarios/checked-session.js';
import { LongSessions } from './scenarios/long-sessions.js';
import { churn, overload, pushStorm, slowReader, surge } from './scenarios/short-sessions.js';
import { targetOfPools } from './pool-target.js';
import type { PoolTarget, Target } from './target.js';
import { startWorkload } from './workload.js';

const HANDLER = ownFile('soak/load/handler/module.js');
const PROCESSOR = ownFile('soak/load/processor/module.js');
const DRIVERS = { churn, pushes: pushStorm, 'slow-readers': slowReader, overload };

/** What every soaked pool has, unless a workload says otherwise. */
function poolDefaults({ handlers, hangTimeoutMs, chaos, processor }: Settings): Partial<PoolOptions> {
  return {
    size: handlers,
    closeGraceMs: hangTimeoutMs,
    closeTimeoutMs: 3000,
    zombieAfterMs: hangTimeoutMs, // A handler that is only slow to return, as on a busy machine, is not wrong.
    maxZombies: Infinity, // Replacing the thread would free the memory that the soak is looking for.
    ...(chaos && { freezeTimeoutMs: 3000 }),
    ...(processor && { processor: { module: processor, count: chaos ? 2 : 1 } }),
  };
}

function ownProcessor({ scenarios, chaos }: Settings): PoolOptions['processor'] {
  const tight = scenarios.includes('overload') ? { maxQueuedTasks: 32, maxBatchSize: 8, budgetBytes: 32 * 1024 } : {};
  return { module: PROCESSOR, count: chaos ? 2 : 1, ...tight };
}

async function startScenarios(settings: Settings, findings: Findings): Promise<PoolTarget> {
  const { handler, processor, scenarios, chaos = false, hangTimeoutMs } = settings;
  const ownHandler = handler === undefined;
  const long = scenarios.includes('long');
  const pool = await HandlerPool.start({
    handler: handler ?? HANDLER,
    ...(ownHandler && { data: { ownProcessor: processor === undefined } }),
    ...((ownHandler || scenarios.includes('overload')) && { processor: ownProcessor(settings) }),
    ...(scenarios.includes('churn') && { idleTimeoutMs: 5000, ...(ownHandler && !long && { lifetimeMs: 15_000 }) }),
    ...(scenarios.includes('slow-readers') && { maxQueueEntries: 8 }),
    ...poolDefaults(settings),
  });
  const scenario: ScenarioPool = {
    pool,
    findings,
    ownHandler,
    echo: ownHandler || settings.echo === true,
    runAll: ownHandler && !!processor,
  };
  const drivers = scenarios.flatMap((name) => (name === 'long' || name === 'swarm' ? [] : [DRIVERS[name]]));
  if (scenarios.includes('churn') && !settings.capped)
    await surge(scenario, 2 * settings.concurrency * settings.handlers);
  const longSessions = new LongSessions(scenario, { long, churn: scenarios.includes('churn'), chaos, hangTimeoutMs });
  await longSessions.open();
  const pushes = scenarios.includes('churn') || scenarios.includes('pushes');
  return {
    pools: () => ({ '': pool }),
    allowances: HARNESS_ALLOWANCES,
    leavesSignalClean: true,
    sessionFaults: [
      ...(pushes ? (['dropped-push', 'doubled-push', 'late-push'] as const) : []),
      ...(ownHandler && scenarios.includes('churn') ? (['reattached'] as const) : []),
    ],
    drive(context) {
      if (drivers.length === 0) return longSessions.drive(context);
      if (long) longSessions.step(1);
      return drivers[context.number % drivers.length]!(scenario, context);
    },
    endSessions: () => longSessions.close(),
    close() {
      longSessions.abort();
      return pool.close();
    },
  };
}

async function startPools(settings: Settings, findings: Findings): Promise<PoolTarget> {
  if (settings.scenarios.includes('swarm')) return (await import('./scenarios/swarm.js')).startSwarm(settings);
  if (settings.workload !== undefined) return startWorkload(settings, poolDefaults(settings), HANDLER);
  return startScenarios(settings, findings);
}

export async function startTarget(settings: Settings, findings: Findings): Promise<Target> {
  if (settings.command) return (await import('./program/start.js')).startProgram(settings, findings);
  return targetOfPools(await startPools(settings, findings), settings, findings);
}
