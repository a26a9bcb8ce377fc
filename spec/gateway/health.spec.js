import assert from 'node:assert/strict';
import { HandlerPool } from 'sepal';
import { NodeMonitor } from 'sepal/gateway';
import { until } from '../support/until.js';
import { becomes, health } from './support.js';

describe("a node's health", () => {
  let monitor;
  afterEach(() => monitor?.close());

  it('refuses to start without a node', async () => {
    await assert.rejects(NodeMonitor.start({}), { code: 'INVALID_ARGUMENT', message: /node must be a SwarmNode/ });
  });

  it('is not ready while a handler is frozen, though its pool has not given it up', async () => {
    const handler = new URL('./fixtures/freezing.js', import.meta.url);
    const pool = await HandlerPool.start({ handler, size: 1, freezeTimeoutMs: Infinity });
    const flags = new Int32Array(new SharedArrayBuffer(8));
    // Nothing that a node's own handler is sent freezes it, so a pool stands in for the node.
    monitor = await NodeMonitor.start({ node: { state: 'online', pool, stats: () => pool.stats() } });
    const opening = pool.open({ metadata: flags });
    await until(() => Atomics.load(flags, 1), 'the handler to freeze');
    assert.deepEqual([await health(monitor), pool.health().healthy], ['This node: handler-frozen', true]);
    Atomics.store(flags, 0, 1);
    Atomics.notify(flags, 0);
    await becomes(monitor, /^ready$/);
    await opening;
    await pool.destroy();
  });
});
