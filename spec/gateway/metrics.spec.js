import assert from 'node:assert/strict';
import { Swarm } from '../swarm/support.js';
import { ASK, Gateways, textOf } from './support.js';

describe('/metrics', () => {
  const swarm = new Swarm();
  const gateways = new Gateways();
  let api, node, usages, samples;
  before(async () => {
    [node] = await swarm.start(['0:3', '3:6'], { handlers: 1 });
    api = await gateways.start(await swarm.client(), { node });
    // Negative penalties make it repeat itself, and so draft.
    const ask = (messages) => api.chat({ messages, max_tokens: 40, frequency_penalty: -2, presence_penalty: -2 });
    const first = await ask(ASK.messages);
    const second = await ask([...ASK.messages, { role: 'assistant', content: textOf(first) }, ...ASK.messages]);
    usages = [first.usage, second.usage];
    const text = await (await fetch(`${api.url}/metrics`)).text();
    samples = Array.from(text.matchAll(/^sepal_(\w+)(?:\{(.*)\})? (.*)$/gm), ([, name, labels = '', value]) => ({
      name,
      labels,
      value: Number(value),
    }));
  });
  after(() => gateways.close().then(() => swarm.close()));

  const total = (values) => values.reduce((a, b) => a + b);
  const sum = (metric) => total(samples.filter(({ name }) => name === metric).map(({ value }) => value));

  it('counts each token once in a sum over labels', () => {
    const reused = usages[1].prompt_tokens_details.cached_tokens;
    const drafted = total(api.log.map(({ draftedTokens = 0 }) => draftedTokens));
    assert.ok(reused > 0 && total(api.log.map(({ keptDraftTokens = 0 }) => keptDraftTokens)) > 0);
    assert.deepEqual(
      ['tokens', 'reused_tokens', 'draft_tokens'].map((name) => sum(`gateway_${name}_total`)),
      [total(usages.map((usage) => usage.total_tokens)), reused, drafted],
    );
  });

  it('gives each gauge a metric of its own', async () => {
    const held = (owner) => samples.filter(({ name }) => name.startsWith(`${owner}_held_`));
    const { gauges } = await node.stats();
    assert.equal(held('node').length, Object.keys(gauges).length);
    assert.equal(held('gateway').length, Object.keys(await api.gateway.gauges()).length);
    assert.ok([...held('node'), ...held('gateway')].every(({ labels }) => labels === ''));
    assert.deepEqual([sum('node_held_kv_bytes'), sum('gateway_held_kept_sessions')], [gauges.kvBytes, 1]);
    assert.ok(sum('process_resident_bytes') > sum('process_heap_used_bytes'));
  });
});
