import assert from 'node:assert/strict';
import { NodeMonitor } from 'sepal/gateway';
import { becomes, collect, Gateways, health, refusal } from '../gateway/support.js';
import { Swarm } from '../swarm/support.js';

describe("a gateway's and a node's health", () => {
  const swarm = new Swarm();
  const gateways = new Gateways();
  let monitor;
  afterEach(() => Promise.all([monitor.close(), gateways.close()]).then(() => swarm.close()));

  it('is not ready while a processor keeps dying, or blocks are missing', async () => {
    const sick = new Int32Array(new SharedArrayBuffer(4));
    const module = new URL('../gateway/fixtures/dying.js', import.meta.url);
    const wrapProcessor = (processor) => ({ ...processor, module, data: { inner: processor.data, sick } });
    const node = await swarm.node('0:6', { handlers: 1, wrapProcessor });
    const api = await gateways.start(await swarm.client({ failoverTimeoutMs: 0 }));
    monitor = await NodeMonitor.start({ node });
    const metrics = async () => (await fetch(`${monitor.url}/metrics`)).text();
    assert.deepEqual([await health(api), await health(monitor)], ['ready', 'ready']);

    const { text, finishes, error } = await collect(api.chat({ stream: true }), async ({ chunks }) => {
      if (chunks.length !== 2) return;
      assert.match(await metrics(), /^sepal_node_ready 1$[^]*^sepal_node_held_sessions 1$/m);
      Atomics.store(sick, 0, 1);
      await node.pool.restart({ kind: 'processor', index: 0 });
      await becomes(monitor, /^This node: processor-dying$/);
      await becomes(api, /^No healthy node serves blocks 0:6: processor-dying on \w{8}$/);
      assert.match(await metrics(), /^sepal_node_ready 0$/m);
      await node.destroy();
    });
    assert.deepEqual([text !== '', finishes, error.type], [true, [], 'server_error']);

    await becomes(api, /^No node serves blocks 0:6$/);
    await becomes(monitor, /stopped/);
    assert.equal((await refusal(api.chat({ model: 'other' }))).status, 404);
    const missing = await refusal(api.chat({ stream: true }));
    assert.deepEqual([missing.status, missing.code], [503, 'blocks_missing']);
  });
});
