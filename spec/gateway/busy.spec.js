// Nodes with too little KV cache for all that is asked of them.
import assert from 'node:assert/strict';
import { kvBytes, openCheckpoint } from 'sepal/model';
import { swarmStatus } from 'sepal/swarm';
import { until } from '../support/until.js';
import { LOCKSTEP, slowed, Swarm } from '../swarm/support.js';
import { collect, Gateways, refusal, textOf } from './support.js';

const RAW = { raw: true };
const budgetFor = async (tokens, blocks) => tokens * blocks * kvBytes((await openCheckpoint('tiny')).config, 'f32');

describe('a swarm with a small KV budget', () => {
  const swarm = new Swarm();
  const gateways = new Gateways();
  afterEach(() => gateways.close().then(() => swarm.close()));

  const node = async (blocks, tokens, options) => {
    const [start, end] = blocks.split(':');
    return swarm.node(blocks, { handlers: 1, kvBudgetBytes: await budgetFor(tokens, end - start), ...options });
  };
  const complete = (api, prompt, fields) =>
    api.openai.completions.create({ model: 'tiny', prompt, temperature: 0, ...fields });

  /** Reads one token of an answer and no more, so that it keeps its room. */
  async function hold(client, tokens) {
    const generation = client.generate('x'.repeat(tokens - 8), { ...RAW, maxTokens: 4 });
    await generation[Symbol.asyncIterator]().next();
    return generation;
  }

  it('gives every answer whole and unchanged, to two gateways at once', async () => {
    await node('0:3', 160);
    await node('3:6', 128);
    const apis = await Promise.all([0, 1].map(async () => gateways.start(await swarm.client())));
    const ask = (i) =>
      complete(apis[i % 2], `Question ${i % 4}`, { max_tokens: 70, temperature: 1, top_k: 5, seed: i % 4 });
    const alone = [];
    for (let i = 0; i < 4; i++) alone.push(textOf(await ask(i)));
    const together = await Promise.all(Array.from({ length: 12 }, (_, i) => ask(i)));
    assert.deepEqual(
      together.map((reply) => [textOf(reply), reply.usage.completion_tokens]),
      together.map((_, i) => [alone[i % 4], 70]),
    );
    assert.ok(apis.flatMap(({ log }) => log).some(({ pauses }) => pauses > 0));
    await gateways.close();
    await Promise.all(swarm.clients.splice(0).map((client) => client.close()));
    await swarm.atRest();
  });

  it("tells its usable context, and ends with 'length' there and no sooner", async () => {
    const logged = [];
    await node('0:6', 64, { logger: { debug() {}, warn() {}, info: (_, message) => logged.push(message) } });
    const api = await gateways.start(await swarm.client());
    const told = /usable context is 64 tokens, of the model's 4096.*--kv-budget/;
    assert.match(logged.at(-1), told);
    assert.match(api.startLog[0].message, told);
    assert.equal((await api.openai.models.list()).data[0].max_model_len, 64);
    assert.equal((await swarmStatus({ join: swarm.join })).contextTokens, 64);
    for (const reply of await Promise.all(['a', 'b', 'c'.repeat(63)].map((prompt) => complete(api, prompt)))) {
      assert.deepEqual([reply.usage.total_tokens, reply.choices[0].finish_reason], [64, 'length']);
    }
    for (const length of [64, 5000, 100_000]) {
      const { status, code, param, message } = await refusal(complete(api, 'x'.repeat(length), { stream: true }));
      assert.deepEqual([status, code, param], [400, 'context_length_exceeded', 'prompt']);
      assert.match(message, told);
    }
  });

  it('divides the blocks anew as an answer outgrows its nodes', async () => {
    await node('0:6', 64);
    // Slow, so that the answer starts on the small node.
    for (const blocks of ['0:2', '2:6']) await node(blocks, 128, { wrapProcessor: slowed({ sampleMs: 300 }) });
    const client = await swarm.client();
    await until(() => client.contextTokens === 128, 'all the nodes to be known');
    const { tokenIds, finishReason, route, failovers } = await client.generate('a', RAW).complete();
    assert.deepEqual(
      [tokenIds.length, finishReason, route.map(({ end }) => end), failovers],
      [127, 'length', [2, 6], 1],
    );
    await swarm.atRest();
  });

  it('lets one client have all of it, until another wants room', async () => {
    await node('0:6', 128);
    const [first, second] = [await swarm.client(LOCKSTEP), await swarm.client()];
    const held = [await hold(first, 64), await hold(first, 32), await hold(first, 32)];
    assert.equal((await second.generate('a', { ...RAW, maxTokens: 8 }).complete()).tokenIds.length, 8);
    const results = await Promise.all(held.map((generation) => generation.complete()));
    assert.deepEqual(
      results.map(({ tokenIds, pauses }) => `${tokenIds.length} tokens, ${pauses} pauses`),
      ['4 tokens, 0 pauses', '4 tokens, 0 pauses', '4 tokens, 1 pauses'],
    );
  });

  it("frees another client's kept cache for new work", async () => {
    await node('0:6', 64);
    const [keeper, other] = [await swarm.client({ keepMs: 3_600_000 }), await swarm.client()];
    await keeper.generate('x'.repeat(50), { ...RAW, maxTokens: 2, reuseKey: 'a' }).complete();
    assert.equal((await keeper.gauges()).keptSessions, 1);
    await other.generate('a', { ...RAW, maxTokens: 2 }).complete();
    await swarm.atRest();
  });

  it('has a request wait for room for as long as the queue allows, past any wait of the node', async () => {
    await node('0:6', 64, { reserveTimeoutMs: 10 });
    const client = await swarm.client({ maxKeptSessions: 0 });
    const [patient, hasty] = [await gateways.start(client), await gateways.start(client, { maxWaitMs: 300 })];
    const held = await hold(client, 64);
    const waiting = collect(await complete(patient, 'a', { max_tokens: 3, stream: true }));
    assert.equal((await refusal(complete(hasty, 'b'))).code, 'queue_timeout');
    await patient.has('waitingChains', 1);
    await held.complete();
    assert.deepEqual((await waiting).finishes, ['length']);
    await swarm.atRest();
  });

  it('has requests take turns on a node that is short of sessions, too', async () => {
    await node('0:6', 1024, { maxSessions: 2 });
    const client = await swarm.client();
    const answers = Array.from({ length: 6 }, (_, i) => client.generate(`${i}`, { ...RAW, maxTokens: 10 }).complete());
    for (const { tokenIds } of await Promise.all(answers)) assert.equal(tokenIds.length, 10);
  });
});
