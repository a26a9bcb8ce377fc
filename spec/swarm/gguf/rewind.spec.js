import assert from 'node:assert/strict';
import { kvBytes } from 'sepal/model';
import { Gateways, textOf } from '../../gateway/support.js';
import { midAnswer, PROMPT, readTo, slowed } from '../support.js';
import { GgufSwarm, useGgufs } from './support.js';

const RAW = { raw: true, maxTokens: 12 };
/** Of several frames. */
const LONG = PROMPT.repeat(14);

for (const [name, blocks, ranges] of [
  ['qwen35moe', 8, ['0:4', '4:8']],
  ['gpt-oss', 4, ['0:2', '2:4']],
  ['mamba2', 4, ['0:2', '2:4']],
  ['gemma3n-30', 30, ['0:30']],
]) {
  describe(`a swarm of ${name}`, () => {
    const write = useGgufs();
    let swarm;
    before(async () => (swarm = new GgufSwarm(await write(name, { blocks }))));
    afterEach(() => swarm.close());

    it('answers a long prompt as libllama does, through the death of a node', async () => {
      assert.equal(swarm.model.config.givesLogits, ranges.length === 1);
      await swarm.start([...ranges, ranges.at(-1)]);
      const generation = (await swarm.client()).generate(LONG, RAW);
      const result = await midAnswer(generation, 4, () => swarm.serving(generation, blocks - 1).destroy());
      assert.deepEqual([result.tokenIds, result.failovers], [swarm.expected(LONG, 12), 1]);
      await swarm.atRest();
    });

    it('goes on from a kept cache, and reads again what it cannot rewind to', async () => {
      await swarm.start(ranges);
      const client = await swarm.client();
      const sessions = async () => (await swarm.nodes[0].stats()).pool.sessions.opened;
      const turn = async (prompt, maxTokens) => {
        const result = await client.generate(prompt, { raw: true, maxTokens, reuseKey: '' }).complete();
        assert.deepEqual([result.tokenIds, result.failovers, result.pauses], [swarm.expected(prompt, maxTokens), 0, 0]);
        return [result.reusedTokens, await sessions()];
      };
      // One token is never fed back, so the next turn needs no rewind.
      assert.deepEqual(await turn(LONG, 1), [0, 1]);
      assert.deepEqual(await turn(`${LONG}?`, 12), [LONG.length, 1]);
      const [reused, opened] = await turn(`${LONG}?!`, 12);
      if (swarm.model.config.stateBytes > 0) assert.equal(opened, 2);
      assert.equal(reused, opened === 1 ? LONG.length + 1 : 0);
    });

    it('copies a cache only where that gives the same answer', async () => {
      await swarm.start(ranges);
      const client = await swarm.client();
      const ask = (prompt) => client.generate(prompt, { ...RAW, reuseKey: '' });
      const prompt = PROMPT.repeat(8);
      const original = await readTo(ask(prompt), 8);
      const copy = async () => {
        const { tokenIds, failovers, reusedTokens } = await ask(`${prompt}?`).complete();
        assert.deepEqual([tokenIds, failovers], [swarm.expected(`${prompt}?`, 12), 0]);
        return reusedTokens;
      };
      assert.equal(await copy(), swarm.model.config.stateBytes > 0 ? 0 : prompt.length);
      // That made the cache grow, which left the original only its window. Another raw prompt drops the kept copy.
      await ask('Why').complete();
      assert.equal(await copy(), 0);
      assert.deepEqual((await original.complete()).tokenIds, swarm.expected(prompt, 12));
    });

    it('takes turns in a budget of one answer', async () => {
      const { config } = swarm.model;
      const kvBudgetBytes = (blocks / ranges.length) * (64 * kvBytes(config) + 2 * config.stateBytes);
      await swarm.start(ranges, { kvBudgetBytes });
      const client = await swarm.client();
      const older = client.generate(PROMPT, { ...RAW, maxTokens: 16 });
      const younger = client.generate('Why?', { ...RAW, maxTokens: 16 });
      const reader = younger[Symbol.asyncIterator]();
      const first = await midAnswer(older, 1, () => reader.next());
      const second = await younger.complete();
      assert.deepEqual([first.tokenIds, second.tokenIds], [swarm.expected(PROMPT, 16), swarm.expected('Why?', 16)]);
      assert.equal(second.pauses, 1);
    });
  });
}

describe('a node that cannot rewind', () => {
  const write = useGgufs();
  let swarm;
  before(async () => (swarm = new GgufSwarm(await write('qwen35moe', { blocks: 8 }))));
  afterEach(() => swarm.close());

  /** As after a NaN, `times` times in all. */
  const refusing = (times) => (processor) => ({
    ...processor,
    module: new URL('../fixtures/unrewindable.js', import.meta.url),
    data: { inner: processor.data, times, position: PROMPT.length + 6 },
  });

  for (const [times, failovers, does] of [
    [1, 0, 'is not blamed for one refusal in mid-answer, though there is a spare'],
    [Infinity, 1, 'is left if it refuses the replay too'],
  ]) {
    it(does, async () => {
      await swarm.node('0:4');
      const node = await swarm.node('4:8', { wrapProcessor: refusing(times) });
      const client = await swarm.client();
      const generation = client.generate(PROMPT, RAW);
      // Only a ban makes this spare the better choice.
      const spare = { wrapProcessor: slowed({ sampleMs: 300 }) };
      const result = await midAnswer(generation, 1, () => swarm.node('4:8', spare));
      assert.deepEqual([result.tokenIds, result.failovers], [swarm.expected(PROMPT, 12), failovers]);
      assert.equal((await node.stats()).pool.sessions.opened, 2);
    });
  }
});

describe('a recurrent model that runs only whole', () => {
  const write = useGgufs();
  const gateways = new Gateways();
  let swarm;
  before(async () => (swarm = new GgufSwarm(await write('rwkv7', { blocks: 4 }))));
  afterEach(() => gateways.close().then(() => swarm.close()));

  it('has the gateway count no cached tokens where a stop string left the cache too long', async () => {
    await swarm.node('0:4');
    const { openai } = await gateways.start(await swarm.client());
    const ask = (prompt, fields) =>
      openai.completions.create({ model: 'tiny', prompt, temperature: 0, max_tokens: 12, ...fields });
    const cachedOf = ({ usage }) => usage.prompt_tokens_details.cached_tokens;
    const whole = textOf(await ask(`${PROMPT}?`, { user: 'other' }));
    await ask(PROMPT, { max_tokens: 1 });
    const stopped = await ask(`${PROMPT}?`, { stop: [...whole].slice(2, 5).join('') });
    assert.deepEqual([stopped.choices[0].finish_reason, cachedOf(stopped)], ['stop', PROMPT.length]);
    const next = await ask(`${PROMPT}?!`);
    assert.deepEqual([textOf(next), cachedOf(next)], [textOf(await ask(`${PROMPT}?!`, { user: 'third' })), 0]);
  });

  const giving = (value) => (processor) => ({
    ...processor,
    module: new URL('../fixtures/faulty.js', import.meta.url),
    data: { inner: processor.data, on: [1], position: 0, value },
  });

  it('may rule a token out with minus infinity', async () => {
    await swarm.node('0:4', { wrapProcessor: giving(-Infinity) });
    const { tokenIds } = await (await swarm.client()).generate(PROMPT, RAW).complete();
    assert.deepEqual(tokenIds, swarm.expected(PROMPT, 12));
  });

  it('may give no logit of NaN', async () => {
    await swarm.node('0:4', { wrapProcessor: giving(NaN) });
    await assert.rejects((await swarm.client()).generate(PROMPT, RAW).complete(), { code: 'BAD_OUTPUT' });
  });
});
