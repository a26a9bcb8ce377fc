// The nodes run ahead of the reader, as they do by default.
import assert from 'node:assert/strict';
import { kvBytes, openCheckpoint } from 'sepal/model';
import { keepForSuite } from '../../support/hooks.js';
import { until } from '../../support/until.js';
import { PROMPT, readTo, Swarm, tasksOf } from '../support.js';

const RAW = { raw: true, drafts: false };
const SEEDED = {
  temperature: 0.9,
  topP: 0.9,
  seed: 7,
  repetitionPenalty: 1.2,
  presencePenalty: 0.5,
  frequencyPenalty: 0.3,
};
const unread = (client, count) =>
  until(async () => (await client.gauges()).unreadTokens === count, `${count} tokens to wait for the reader`);

for (const [which, ranges, isLocal] of [
  ['a node with the whole model', ['0:6'], false],
  ["a node with the whole model, in its client's process,", ['0:6'], true],
  ['a ring', ['0:2', '2:4', '4:6'], false],
  ["a ring in its client's process", ['0:3', '3:6'], true],
]) {
  describe(`${which} that runs ahead`, () => {
    const swarm = new Swarm('tiny', { isLocal, clientOptions: { maxAheadTokens: 16 } });
    let client;
    const answer = (prompt, options) => client.generate(prompt, options).complete();
    const batches = async () => (await swarm.nodes[0].stats()).pool.scheduler.counts.batches;

    before(async () => {
      await swarm.start(ranges, { handlers: 1 });
      client = await swarm.client();
    });
    afterEach(() => swarm.atRest());
    after(() => swarm.close());
    afterEach(keepForSuite); // Heartbeats and push streams outlive a session.

    /** Runs `use` with a client of its own. */
    async function withClient(options, use) {
      try {
        await use(await swarm.client(options));
      } finally {
        await swarm.clients.pop().close();
      }
    }

    it(`is ${isLocal ? 'not ' : ''}dialled`, async () => {
      const generation = await readTo(client.generate(PROMPT, { ...RAW, maxTokens: 8 }), 1);
      for (const node of swarm.nodes) assert.equal((await node.stats()).gauges.localSessions, Number(isLocal));
      await generation.complete();
    });

    it('waits for a slow reader, and goes on with the same text', async () => {
      const options = { ...RAW, maxTokens: 40 };
      const expected = await answer(PROMPT, options);
      const before = await batches();
      const generation = await readTo(client.generate(PROMPT, options), 1);
      await unread(client, 16 - generation.result.tokenIds.length);
      // A whole answer gives the first one time to run further, if it could.
      await answer('a', { ...RAW, maxTokens: 5 });
      assert.equal((await batches()) - before, 16 + 5);
      assert.deepEqual((await generation.complete()).tokenIds, expected.tokenIds);
    });

    const ENDS = {
      'stop()': (generation) => (generation.stop(), generation.complete()),
      'the reader leaves': (generation) => generation[Symbol.asyncIterator]().return(),
      'the signal': (_, controller) => controller.abort(),
      'the client closes': (_, __, own) => own.close(),
    };
    for (const [how, end] of Object.entries(ENDS)) {
      it(`halts well before its limit after ${how}`, () =>
        withClient({ maxAheadTokens: 4000, maxKeptSessions: 0 }, async (own) => {
          const controller = new AbortController();
          const before = await batches();
          const options = { ...RAW, reuseKey: 'a', signal: controller.signal };
          const generation = await readTo(own.generate(PROMPT, options), 2);
          const { tokenIds } = generation.result;
          await end(generation, controller, own);
          await swarm.atRest();
          assert.ok((await batches()) - before < 2000);
          assert.deepEqual(generation.result.tokenIds, tokenIds);
        }));
    }

    for (const hasRunOn of [true, false]) {
      it(`shows, counts and reuses no token past a stop string, ${hasRunOn ? 'that it has long passed' : 'when the halt crosses a step'}`, () =>
        withClient({}, async (own) => {
          const asked = [{ role: 'user', content: PROMPT }];
          const whole = await answer(asked, { maxTokens: 12 });
          const stop = whole.text.slice(4, 7);
          const text = whole.text.slice(0, whole.text.indexOf(stop));
          const generation = own.generate(asked, { stop: [stop], reuseKey: 'a' });
          if (hasRunOn) await readTo(generation, 1).then(() => unread(own, 16 - generation.result.tokenIds.length));
          const first = await generation.complete();
          assert.deepEqual([first.text, first.finishReason], [text, 'stop']);
          assert.deepEqual(first.tokenIds, whole.tokenIds.slice(0, text.length + stop.length));

          const next = [...asked, { role: 'assistant', content: text }, { role: 'user', content: 'Go on' }];
          const options = { ...SEEDED, maxTokens: 12 };
          const second = await own.generate(next, { ...options, reuseKey: 'a' }).complete();
          assert.deepEqual([second.reusedTokens, second.failovers], [first.promptTokens + text.length, 0]);
          assert.deepEqual(second.tokenIds, (await answer(next, options)).tokenIds);
        }));
    }

    it('frees everything, wherever an abort falls', async () => {
      for (let turns = 0; turns < 400; turns = 1 + Math.floor(1.5 * turns)) {
        const controller = new AbortController();
        const generation = client.generate(PROMPT.repeat(8), { signal: controller.signal });
        await generation.prepare();
        const ended = assert.rejects(generation.complete(), { code: 'CALL_ABORTED' });
        for (let i = 0; i < turns; i++) await new Promise(setImmediate);
        controller.abort();
        await ended;
      }
    });

    if (ranges.length > 1) return;
    it('takes few tasks for many tokens', () =>
      withClient({ maxAheadTokens: 256 }, async (own) => {
        const [before] = await tasksOf(swarm.nodes);
        const { tokenIds } = await own.generate('a', { ...RAW, maxTokens: 128 }).complete();
        await swarm.atRest();
        // One for each time that its cache grows.
        assert.deepEqual([tokenIds.length, await tasksOf(swarm.nodes)], [128, [before + 4]]);
      }));
  });
}

describe('answers that run ahead in a changing swarm', () => {
  const swarm = new Swarm();
  afterEach(() => swarm.close());
  const budget = async (blocks, tokens) => ({
    handlers: 1,
    kvBudgetBytes: blocks * tokens * kvBytes((await openCheckpoint('tiny')).config, 'f32'),
  });

  for (const [which, blocks] of Object.entries({ first: '0:2', middle: '2:4', last: '4:6' })) {
    it(`are unchanged when the ${which} node dies, greedy and seeded with penalties`, async () => {
      await swarm.start(['0:2', '2:4', '4:6'], { handlers: 1 });
      const client = await swarm.client({ maxAheadTokens: 12 });
      const ask = () => [{}, SEEDED].map((options) => client.generate(PROMPT, { maxTokens: 24, ...options }));
      const expected = await Promise.all(ask().map((generation) => generation.complete()));
      const answers = await Promise.all(ask().map((generation) => readTo(generation, 5)));
      await swarm.serving(answers[0], Number(blocks[0])).destroy();
      const [results] = await Promise.all([Promise.all(answers.map((each) => each.complete())), swarm.node(blocks)]);
      assert.notEqual(expected[0].text, expected[1].text);
      assert.deepEqual(
        results.map(({ text, failovers }) => [text, failovers]),
        expected.map(({ text }) => [text, 1]),
      );
      await swarm.atRest();
    });
  }

  it('move off a draining node with tokens still unread', async () => {
    const [, leaving] = await swarm.start(['0:3', '3:6'], { handlers: 1, drainTimeoutMs: Infinity });
    const client = await swarm.client({ maxAheadTokens: 16 });
    const options = { ...SEEDED, maxTokens: 40 };
    const expected = await client.generate(PROMPT, options).complete();
    const generation = await readTo(client.generate(PROMPT, options), 1);
    await swarm.node('3:6', { handlers: 1 });
    await leaving.close();
    const { text, failovers } = await generation.complete();
    assert.deepEqual([text, failovers], [expected.text, 1]);
    await swarm.atRest();
  });

  it('end whole, and keep no cache, if a node dies after it has given the last token', async () => {
    const [first] = await swarm.start(['0:3', '3:6'], { handlers: 1 });
    const client = await swarm.client({ failoverTimeoutMs: 0 });
    const generation = await readTo(client.generate(PROMPT, { maxTokens: 10, reuseKey: 'a' }), 1);
    await unread(client, 10 - generation.result.tokenIds.length);
    await first.destroy();
    const { tokenIds, finishReason, failovers } = await generation.complete();
    assert.deepEqual([tokenIds.length, finishReason, failovers], [10, 'length', 0]);
    await swarm.atRest();
  });

  for (const ranges of [['0:6'], ['0:3', '3:6']]) {
    it(`pause the youngest when ${ranges.length} node(s) run out of room, and read it again later`, async () => {
      await swarm.start(ranges, await budget(6 / ranges.length, 64));
      const client = await swarm.client({ maxAheadTokens: 16 });
      const ask = (prompt) => client.generate(prompt, { raw: true, ...SEEDED, maxTokens: 50 });
      const expected = [await ask('a').complete(), await ask('b').complete()];
      const answers = [await readTo(ask('a'), 1), await readTo(ask('b'), 1)];
      const results = await Promise.all(answers.map((generation) => generation.complete()));
      assert.deepEqual(
        results.map(({ text, pauses, failovers }) => [text, pauses > 0, failovers]),
        expected.map(({ text }, i) => [text, i === 1, 0]),
      );
      await swarm.atRest();
    });
  }

  it('go past the usable context that they began with, once a larger node has joined', async () => {
    await swarm.node('0:6', await budget(6, 64));
    const client = await swarm.client();
    const options = { raw: true, maxTokens: 100 };
    const generation = await readTo(client.generate('a', options), 1);
    await unread(client, 63 - generation.result.tokenIds.length);
    await swarm.node('0:6', { handlers: 1 });
    await until(() => client.contextTokens > 64, 'the larger node to be known');
    const { tokenIds } = await generation.complete();
    assert.deepEqual([tokenIds.length, tokenIds], [100, (await client.generate('a', options).complete()).tokenIds]);
  });

  it('end at a usable context that has shrunk', async () => {
    const large = await swarm.node('0:6', { handlers: 1 });
    const client = await swarm.client({ maxAheadTokens: 16 });
    const generation = await readTo(client.generate('a', { raw: true }), 1);
    await swarm.node('0:6', await budget(6, 64));
    await large.destroy();
    await until(() => client.contextTokens === 64, 'the larger node to be missed');
    const { tokenIds, finishReason } = await generation.complete();
    assert.deepEqual([tokenIds.length, finishReason], [63, 'length']);
  });
});
