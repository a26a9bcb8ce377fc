import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer, get } from 'node:http';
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

  it("needs no pool, and then counts the process's requests", async () => {
    const server = createServer((_, response) => response.end()).listen(0, '127.0.0.1');
    await once(server, 'listening');
    const watcher = watch({ intervalMs: Infinity, snapshots: false });
    await watcher.sample();
    for (let i = 0; i < 3; i++)
      await once(
        get(`http://127.0.0.1:${server.address().port}`, { agent: false }, (reply) => reply.resume()),
        'close',
      );
    const { totals, series, headline } = await watcher.stop();
    await once(server.close(), 'close');
    assert.deepEqual(totals.ends, { 200: 3 });
    assert.match(headline, /It had 3 requests/);
    assert.deepEqual(new Set(series.map(({ owner }) => owner)), new Set(['main', 'process']));
  });
});
