import assert from 'node:assert/strict';
import { abortAtRandom, ASK, collect, Gateways, longContext, PATIENT, textOf } from '../gateway/support.js';
import { until } from '../support/until.js';
import { brake, PROMPT, Swarm } from '../swarm/support.js';

describe('the gateway, at length', () => {
  const gateways = new Gateways();

  it('passes each sampling field on, and samples at 1 by default', async () => {
    const swarm = new Swarm();
    try {
      await swarm.node('0:6');
      const client = await swarm.client({ maxKeptSessions: 0 });
      const api = await gateways.start(client);
      const cases = [
        [{}, {}],
        [
          { temperature: null, seed: 7 },
          { temperature: 1, seed: 7 },
        ],
        [
          { temperature: 1.5, top_p: 0.5, seed: 2 ** 62 },
          { temperature: 1.5, topP: 0.5, seed: 2 ** 62 },
        ],
        [{ presence_penalty: -2 }, { presencePenalty: -2 }],
        [{ frequency_penalty: -2 }, { frequencyPenalty: -2 }],
      ];
      const texts = new Set();
      for (const [fields, options] of cases) {
        const { text } = await client.generate(ASK.messages, { maxTokens: 24, ...options }).complete();
        assert.equal(textOf(await api.chat({ max_tokens: 24, ...fields })), text);
        texts.add(text);
      }
      assert.equal(texts.size, 5);
    } finally {
      await gateways.close();
      await swarm.close();
    }
  });

  it('holds nothing, on any node, within 2 s of the last of 500 aborts', async () => {
    const swarm = new Swarm();
    try {
      const nodes = await swarm.start(['0:2', '2:4', '4:6'], PATIENT.node);
      const api = await gateways.start(await swarm.client(PATIENT.client), {
        ...PATIENT.gateway,
        maxRunningRequests: 8,
      });
      await abortAtRandom(api, 500, 16);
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

  it('queues a stream again whose only node dies on its prompt, and answers it when another comes', async () => {
    const swarm = new Swarm();
    const model = brake();
    try {
      await swarm.node('0:3');
      const doomed = await swarm.node('3:6', { wrapProcessor: model.wrapProcessor });
      const client = await swarm.client({ failoverTimeoutMs: 0 });
      const api = await gateways.start(client, { maxRequeues: 100 });
      const expected = await client.generate(PROMPT, { maxTokens: 8 }).complete();
      model.stop();
      const reading = collect(await api.chat({ max_tokens: 8, stream: true }));
      const destroyed = doomed.destroy();
      await api.has('running', 0);
      model.go();
      await Promise.all([destroyed, swarm.node('3:6')]);
      const { text, finishes } = await reading;
      assert.deepEqual([text, finishes], [expected.text, ['length']]);
      assert.ok((await until(() => api.log[0], 'the log')).requeues > 0);
    } finally {
      model.go();
      await gateways.close();
      await swarm.close();
    }
  });

  it("ends eight endless requests with 'length' only when each has filled the usable context", async () => {
    const swarm = await longContext(512);
    try {
      const api = await gateways.start(await swarm.client());
      const replies = await Promise.all(Array.from({ length: 8 }, () => api.chat()));
      assert.deepEqual(
        replies.map(({ choices, usage }) => [choices[0].finish_reason, usage.total_tokens]),
        Array(8).fill(['length', 512]),
      );
    } finally {
      await gateways.close();
      await swarm.remove();
    }
  });
});
