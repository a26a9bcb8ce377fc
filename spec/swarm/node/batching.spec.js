import assert from 'node:assert/strict';
import { slowed, Swarm } from '../support.js';

describe('answers on a slow node', () => {
  const swarm = new Swarm();
  afterEach(() => swarm.close());

  it('share its calls, though one began while the other ran', async () => {
    const node = await swarm.node('0:6', { handlers: 1, wrapProcessor: slowed({ decodeMs: 400 }) });
    const client = await swarm.client();
    const ask = () => client.generate('a', { raw: true, maxTokens: 12 });
    const first = ask();
    await first[Symbol.asyncIterator]().next();
    await Promise.all([first.complete(), ask().complete()]);
    const { batches } = (await node.stats()).pool.scheduler.counts;
    assert.ok(batches <= 18, `24 steps took ${batches} calls`);
  });
});
