import assert from 'node:assert/strict';
import { kvBytes, openCheckpoint } from 'sepal/model';
import { swarmStatus } from 'sepal/swarm';
import { until } from '../../support/until.js';
import { LOCKSTEP, Swarm } from '../support.js';

describe('a node that gave NaN, and has more room than its spare,', () => {
  const swarm = new Swarm('tiny', { clientOptions: LOCKSTEP });
  let bad, spare, client;
  const ask = (prompt, options) => client.generate(prompt, { raw: true, ...options });
  const opened = async () => (await bad.stats()).pool.sessions.opened;

  beforeEach(async () => {
    const module = new URL('../fixtures/faulty.js', import.meta.url);
    const fault = { on: [1], value: NaN, position: 0 };
    const wrapProcessor = (processor) => ({ ...processor, module, data: { inner: processor.data, ...fault } });
    const kvBudgetBytes = 64 * 6 * kvBytes((await openCheckpoint('tiny')).config, 'f32');
    bad = await swarm.node('0:6', { handlers: 1, wrapProcessor });
    spare = await swarm.node('0:6', { handlers: 1, kvBudgetBytes });
    client = await swarm.client();
    await until(async () => (await client.status()).nodes.length === 2, 'both nodes to be known');
    assert.equal(client.contextTokens, 4096);
    await assert.rejects(ask('x'.repeat(100)).complete(), { code: 'BAD_OUTPUT' });
  });
  afterEach(() => swarm.close());

  it('does not count in the usable context', async () => {
    assert.equal(client.contextTokens, 64);
    assert.equal((await swarmStatus({ join: swarm.join })).contextTokens, 64);
    await assert.rejects(ask('x'.repeat(100)).complete(), { code: 'BUDGET_EXCEEDED', message: /is 64 tokens/ });
    const { tokenIds, finishReason } = await ask('a').complete();
    assert.deepEqual([tokenIds.length, finishReason, await opened()], [63, 'length', 1]);
  });

  it('is not tried while the spare is full', async () => {
    const held = ask('x'.repeat(50), { maxTokens: 4 });
    await held[Symbol.asyncIterator]().next();
    const waiting = ask('y'.repeat(50), { maxTokens: 4 }).complete();
    await until(async () => (await spare.stats()).gauges.waitingSessions === 1, 'the wait');
    await Promise.all([held.complete(), waiting]);
    assert.equal(await opened(), 1);
  });
});
