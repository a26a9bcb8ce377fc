import assert from 'node:assert/strict';
import { HandlerPool } from 'sepal';
import { watch } from 'sepal/soak';
import { until } from '../support/until.js';

describe('watch', () => {
  it('samples by itself, makes no load, and leaves the pool as it was', async () => {
    const pool = await HandlerPool.start({ handler: new URL('./corpus/clean/echo.js', import.meta.url), size: 1 });
    await (await pool.open()).close();
    const watcher = watch(pool, { intervalMs: 5, snapshots: false });
    await until(() => watcher.report().timeline.atMs.length >= 3, 'three samples');
    const report = await watcher.stop();
    assert.deepEqual([report.verdict, report.totals.sessions], ['inconclusive', 0]);
    assert.deepEqual(
      new Set(report.series.map(({ owner }) => owner)),
      new Set(['main', 'handler 0', 'process', 'pool']),
    );
    assert.equal((await pool.stats()).sessions.opened, 1);
    assert.deepEqual(pool.eventNames(), []);
    await pool.close();
  });
});
