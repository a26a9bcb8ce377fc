import assert from 'node:assert/strict';
import { slowed, Swarm } from '../swarm/support.js';

describe('nodes that read 10 tokens a second and decode 2', () => {
  const swarm = new Swarm();
  afterEach(() => swarm.close());

  it('answer a 2,000-token prompt with default settings, and no failover or expired session', async () => {
    const nodes = await swarm.start(['0:2', '2:4', '4:6'], { wrapProcessor: slowed({ promptMs: 100, decodeMs: 500 }) });
    const client = await swarm.client();
    const result = await client.generate('x'.repeat(2000), { raw: true, maxTokens: 10 }).complete();
    assert.deepEqual([result.promptTokens, result.tokenIds.length, result.failovers], [2000, 10, 0]);
    assert.ok(result.firstTokenMs > 200_000, 'the nodes were not slowed');
    await swarm.atRest();
    for (const node of nodes) assert.deepEqual(Object.values((await node.stats()).pool.sessions.ended), [1]);
  });
});
