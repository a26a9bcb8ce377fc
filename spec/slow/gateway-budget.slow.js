import assert from 'node:assert/strict';
import { collect, Gateways, longContext } from '../gateway/support.js';

describe('the gateway, on a model with a context of 131,072 tokens', () => {
  const gateways = new Gateways();
  let swarm;
  afterEach(() => gateways.close().then(() => swarm.remove()));

  it('runs eight requests without max_tokens together in a budget of 16,384', async () => {
    swarm = await longContext(16_384);
    const api = await gateways.start(await swarm.client());
    const decoding = new Set();
    let sessions;
    const ask = () =>
      collect(api.chat({ stream: true }), async ({ text }, { id }) => {
        if (!text || decoding.has(id) || decoding.add(id).size < 8) return;
        ({ sessions } = (await swarm.nodes[0].stats()).gauges);
        await Promise.all([...decoding].map(api.stop));
      });
    const answers = await Promise.all(Array.from({ length: 8 }, ask));
    assert.equal(sessions, 8);
    assert.deepEqual(
      answers.flatMap(({ finishes }) => finishes),
      Array(8).fill('stop'),
    );
  });
});
