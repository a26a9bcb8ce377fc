import { ownerName, PoolSubject } from '../measure/pools.js';
import type { Findings } from '../measure/record.js';
import type { Settings } from '../options.js';
import { Chaos, poolsReady } from './chaos.js';
import { SessionLoad } from './load.js';
import type { PoolTarget, Target } from './target.js';

/** How long gauges have to reach zero, in addition to the pools' `zombieAfterMs`. */
const RELEASE_MS = 2500;
/** On each handler. Sessions that are left to time out keep ending, so the count may never reach zero. */
const FEW_LINGERING = 8;

/** Pools in this process, as a run sees them. */
export function targetOfPools(pools: PoolTarget, settings: Settings, findings: Findings): Target {
  const subject = new PoolSubject(pools, findings);

  async function isStillBusy(): Promise<boolean> {
    const all = await Promise.all(Object.values(pools.pools()).map((pool) => pool.stats()));
    return all.some(({ gauges, handlers }) => gauges.lingering - gauges.zombies > FEW_LINGERING * handlers.length);
  }

  return {
    subject,
    startLoad: (recorder) =>
      new SessionLoad(
        { drive: (context) => pools.drive(context), isStillBusy, leavesSignalClean: pools.leavesSignalClean },
        recorder,
        settings,
      ),
    startChaos: (recorder) => new Chaos(pools, subject, recorder, settings),
    async restart(threads) {
      for (const [name, pool] of Object.entries(pools.pools())) {
        for (const thread of pool.health().threads) {
          if (threads.includes(ownerName(name, thread))) await pool.restart(thread);
        }
      }
      await poolsReady(pools);
    },
    async endSessions() {
      await pools.endSessions?.();
      const zombieMs = Math.max(...Object.values(pools.pools()).map(({ limits }) => limits.zombieAfterMs));
      return (zombieMs < Infinity ? zombieMs : 60_000) + RELEASE_MS;
    },
    close: () => pools.close(),
  };
}
