import assert from 'node:assert/strict';
import { collect, Gateways, longContext, refusal } from '../gateway/support.js';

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

  it("ends with 'length' at the nodes' budget, also when requests compete for it", async () => {
    swarm = await longContext(128);
    const api = await gateways.start(await swarm.client());
    await api.chat({ messages: [{ role: 'user', content: 'x'.repeat(80) }], max_tokens: 1 });
    await api.has('keptSessions', 1); // It fills the budget, so it must give way.
    const alone = await api.chat();
    assert.deepEqual([alone.choices[0].finish_reason, alone.usage.total_tokens], ['length', 129]);
    const together = await Promise.all([api.chat(), api.chat()]);
    assert.deepEqual(
      together.map(({ choices }) => choices[0].finish_reason),
      ['length', 'length'],
    );
    const tooLong = await refusal(api.chat({ stream: true, messages: [{ role: 'user', content: 'x'.repeat(200) }] }));
    assert.deepEqual([tooLong.status, tooLong.code], [400, 'context_length_exceeded']);
  });
});
