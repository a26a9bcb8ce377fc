import assert from 'node:assert/strict';
import { abortAtRandom, Gateways, longContext, PATIENT } from '../gateway/support.js';
import { until } from '../support/until.js';
import { Swarm } from '../swarm/support.js';

describe('the gateway, at length', () => {
  const gateways = new Gateways();

  it('holds nothing, on any node, within 2 s of the last of 500 aborts', async () => {
    const swarm = new Swarm();
    try {
      const nodes = await swarm.start(['0:2', '2:4', '4:6'], PATIENT.node);
      const api = await gateways.start(await swarm.client(PATIENT.client), {
        ...PATIENT.gateway,
        maxRunningRequests: 8,
      });
      await abortAtRandom(api, 500, 16, 7);
      const isEmpty = async () => {
        const { rememberedIds: _, ...own } = await api.gateway.gauges();
        const held = await Promise.all(nodes.map(async (node) => (await node.stats()).gauges));
        return [own, ...held].flatMap(Object.values).every((value) => value === 0);
      };
      await until(isEmpty, 'every gauge to be zero', 2000);
      const states = new Set(api.log.map(({ state }) => state));
      assert.deepEqual(
        ['queued', 'reading', 'decoding'].filter((state) => !states.has(state)),
        [],
      );
      assert.deepEqual(
        api.log.filter(({ status }) => status !== 499),
        [],
      );
      assert.equal((await api.chat({ max_tokens: 4 })).usage.completion_tokens, 4);
    } finally {
      await gateways.close();
      await swarm.close();
    }
  });

  it("ends eight endless requests with 'length' when they have used up a budget", async () => {
    const swarm = await longContext(1024);
    try {
      const api = await gateways.start(await swarm.client());
      const replies = await Promise.all(Array.from({ length: 8 }, () => api.chat()));
      assert.deepEqual(
        replies.map(({ choices }) => choices[0].finish_reason),
        Array(8).fill('length'),
      );
      assert.equal(Math.max(...replies.map(({ usage }) => usage.total_tokens)), 1025);
    } finally {
      await gateways.close();
      await swarm.remove();
    }
  });
});
