import assert from 'node:assert/strict';
import { slowed, Swarm } from '../swarm/support.js';
import { becomes, Gateways, health, refusal, textOf } from './support.js';

function fault(value, position) {
  const on = new Int32Array(new SharedArrayBuffer(4));
  const module = new URL('../swarm/fixtures/faulty.js', import.meta.url);
  const wrapProcessor = (processor) => ({ ...processor, module, data: { inner: processor.data, on, value, position } });
  return { on, options: { handlers: 1, wrapProcessor } };
}

describe('a node whose blocks give', () => {
  const swarm = new Swarm();
  const gateways = new Gateways();
  afterEach(() => gateways.close().then(() => swarm.close()));

  for (const [value, position] of [
    [NaN, 0],
    [-Infinity, 45],
    [1e30, 45],
  ]) {
    it(`${value} from token ${position} is named and avoided, and the answers go on unchanged`, async () => {
      const { on, options } = fault(value, position);
      const bad = await swarm.node('0:3', options);
      // The spare measures itself as slow, so routes prefer the faulty node.
      await Promise.all([swarm.node('3:6'), swarm.node('0:3', { wrapProcessor: slowed({ sampleMs: 300 }) })]);
      const warnings = [];
      const logger = { debug() {}, info() {}, warn: (_, message) => warnings.push(message) };
      const client = await swarm.client({ logger, maxKeptSessions: 0 });
      const api = await gateways.start(client);
      const expected = textOf(await api.chat({ max_tokens: 12 }));
      on[0] = 1;
      for (let i = 0; i < 4; i++) assert.equal(textOf(await api.chat({ max_tokens: 12 })), expected);
      assert.equal(warnings.length, 2);
      assert.match(warnings[0], new RegExp(`${bad.peerId}.*NaN`));
      assert.match(warnings[1], /^Moved to another route/);
      const sick = (await client.status()).nodes.filter(({ report }) => report.faults.length > 0);
      assert.deepEqual(
        sick.map(({ peerId, report }) => [peerId, ...report.faults]),
        [[bad.peerId, 'bad-output']],
      );
      assert.equal(await health(api), 'ready');
    });
  }

  it('NaN with no spare is named in the error and in /health, until it is well again', async () => {
    const { on, options } = fault(NaN, 0);
    const { peerId } = await swarm.node('0:6', options);
    const api = await gateways.start(await swarm.client(), { maxRequeues: 0 });
    on[0] = 1;
    const { status, code, message } = await refusal(api.chat());
    assert.deepEqual([status, code, message.includes(peerId)], [503, 'bad_output', true]);
    assert.equal(await health(api), `No healthy node serves blocks 0:6: bad-output on ${peerId.slice(-8)}`);
    on[0] = 0;
    await api.chat({ max_tokens: 1 });
    await becomes(api, /^ready$/);
  });
});
