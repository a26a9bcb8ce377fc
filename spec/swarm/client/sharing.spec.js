import assert from 'node:assert/strict';
import { kvBytes, openCheckpoint } from 'sepal/model';
import { until } from '../../support/until.js';
import { brake, LOCKSTEP, midAnswer, readTo, slowed, Swarm, tasksOf } from '../support.js';

const SYSTEM = { role: 'system', content: 'You keep the lighthouse, and know every ship by its lamps. '.repeat(4) };
/** In `tiny`: the system message, and the heading of the user's. */
const SHARED = `^system\n${SYSTEM.content}$^user\n`.length;
/** The penalty makes every token of the prompt count on the last node too. */
const SAMPLING = { maxTokens: 8, temperature: 1, seed: 3, repetitionPenalty: 1.5 };
const about = (content) => [SYSTEM, { role: 'user', content }];
const goOn = (messages, { text }) => [
  ...messages,
  { role: 'assistant', content: text },
  { role: 'user', content: '?' },
];

describe('conversations with one system message', () => {
  const swarm = new Swarm('tiny', { clientOptions: LOCKSTEP });
  let client;
  const start = async (ranges, options) => {
    await swarm.start(ranges, { handlers: 2, ...options });
    client = await swarm.client();
  };
  const ask = (messages, options) => client.generate(messages, { ...SAMPLING, reuseKey: 'a', ...options });
  const alone = async (messages, options) =>
    (await ask(messages, { ...options, reuseKey: undefined }).complete()).tokenIds;
  const keptSessions = async () => (await client.gauges()).keptSessions;
  afterEach(() => swarm.close());

  for (const ranges of [['0:6'], ['0:3', '3:6']]) {
    it(`read it once, and each keeps a cache of its own, on ${ranges.join(' and ')}`, async () => {
      await start(ranges);
      const first = await ask(about('Who is there?')).complete();
      const before = await tasksOf(swarm.nodes);
      const one = await ask(about('What time is it?'), { maxTokens: 1 }).complete();
      // The copy, and one step for the rest of the prompt.
      assert.deepEqual(
        await tasksOf(swarm.nodes),
        before.map((tasks) => tasks + 2),
      );
      const second = await ask(about('Is it foggy?')).complete();
      assert.deepEqual([first.reusedTokens, one.reusedTokens, second.reusedTokens], [0, SHARED, SHARED]);
      assert.deepEqual(second.tokenIds, await alone(about('Is it foggy?')));

      for (const [question, turn] of [
        ['Who is there?', first],
        ['Is it foggy?', second],
      ]) {
        const messages = goOn(about(question), turn);
        const next = await ask(messages).complete();
        assert.ok(next.reusedTokens >= turn.promptTokens);
        assert.deepEqual(next.tokenIds, await alone(messages));
      }
      assert.equal(await keptSessions(), 3);
      assert.equal((await ask(about('Is it foggy?'), { reuseKey: 'b' }).complete()).reusedTokens, 0);
      await swarm.clients.pop().close();
      await swarm.atRest();
    });
  }

  it("share their tools too, and an agent's next turn goes on from its last", async () => {
    await start(['0:6']);
    const tools = [{ name: 'light', description: 'Turns the lamp on' }];
    const turn = async (messages, chat = { tools }) => ask(await client.encode(messages, chat)).complete();
    const first = await turn(about('Why?'));
    const second = await turn(about('When?'));
    assert.ok(second.reusedTokens > SHARED + tools[0].description.length);
    assert.equal(second.reusedTokens, second.promptTokens - 'When?$^assistant\n'.length);
    const messages = [
      ...about('Why?'),
      { role: 'assistant', content: '', toolCalls: [{ id: 'new', name: 'light', arguments: '{}' }] },
      { role: 'tool', toolCallId: 'new', content: 'It is on.' },
    ];
    const { reusedTokens, tokenIds } = await turn(messages);
    const expected = await alone(await client.encode(messages, { tools }));
    assert.deepEqual([reusedTokens, tokenIds, await keptSessions()], [first.promptTokens, expected, 2]);
    assert.equal((await turn(about('Why?'), { tools: [{ name: 'light' }] })).reusedTokens, 0);
  });

  it('share it while one is answering, and outlive each other', async () => {
    await start(['0:3', '3:6']);
    const first = await readTo(ask(about('Who is there?')), 2);
    const [second, third] = [await readTo(ask(about('Why?')), 2), await readTo(ask(about('When?')), 2)];
    await second[Symbol.asyncIterator]().return();
    assert.deepEqual((await first.complete()).tokenIds, await alone(about('Who is there?')));
    const { reusedTokens, tokenIds } = await third.complete();
    assert.deepEqual([reusedTokens, tokenIds], [SHARED, await alone(about('When?'))]);
  });

  it('read a prompt once if it comes several times together', async () => {
    await start(['0:3', '3:6']);
    const seeds = [1, 2, 3, 4];
    let opened = 0;
    const results = await Promise.all(
      seeds.map((seed) => ask(about('Why?'), { seed, onOpen: () => opened++ }).complete()),
    );
    const rest = results[0].promptTokens - 1;
    assert.deepEqual([results.map(({ reusedTokens }) => reusedTokens), opened], [[0, rest, rest, rest], 4]);
    for (const [i, seed] of seeds.entries())
      assert.deepEqual(results[i].tokenIds, await alone(about('Why?'), { seed }));
  });

  it('can be cancelled while one waits for another to read it, and then wait no more', async () => {
    const model = brake();
    await start(['0:6'], { wrapProcessor: model.wrapProcessor });
    const [stopFirst, stopSecond] = [new AbortController(), new AbortController()];
    let opened = 0;
    const run = (signal) => ask(about('Why?'), { signal, onOpen: () => opened++ }).complete();
    model.stop();
    const [first, second, third] = [run(stopFirst.signal), run(stopSecond.signal), run()];
    try {
      await until(() => opened === 3, 'all to be taken');
      stopSecond.abort();
      await assert.rejects(second, { code: 'CALL_ABORTED' });
      stopFirst.abort();
      await assert.rejects(first, { code: 'CALL_ABORTED' });
    } finally {
      model.go();
    }
    const { reusedTokens, tokenIds } = await third;
    assert.deepEqual([reusedTokens, tokenIds, opened], [0, await alone(about('Why?')), 3]);
  });

  it('give the same text through a failover', async () => {
    await start(['0:3', '3:6', '3:6']);
    const expected = await alone(about('Why?'));
    await ask(about('Who is there?')).complete();
    const second = ask(about('Why?'));
    const result = await midAnswer(second, 2, () => swarm.serving(second, 5).destroy());
    assert.deepEqual([result.tokenIds, result.reusedTokens, result.failovers], [expected, SHARED, 1]);
  });

  it('hand the cache on where the nodes have no room for two', async () => {
    const { config } = await openCheckpoint('tiny');
    await start(['0:3', '3:6'], { kvBudgetBytes: 3 * 384 * kvBytes(config, 'f32') });
    const expected = await alone(about('Why?'));
    await ask(about('Who is there?')).complete();
    const { reusedTokens, tokenIds } = await ask(about('Why?')).complete();
    assert.deepEqual([reusedTokens, tokenIds, await keptSessions()], [SHARED, expected, 1]);
  });

  it('go to a faster node once the first has four answers', async () => {
    await start(['0:6'], { wrapProcessor: slowed({ sampleMs: 300, promptMs: 2 }) });
    const answers = [];
    const open = async () => answers.push(await readTo(ask(about(`${answers.length}?`)), 1));
    await open();
    await swarm.node('0:6', { handlers: 1 });
    await client.status();
    for (let i = 0; i < 5; i++) await open();
    assert.deepEqual(
      answers.map((answer) => swarm.nodes.indexOf(swarm.serving(answer, 0))),
      [0, 0, 0, 0, 1, 1],
    );
    assert.deepEqual(
      answers.map(({ result }) => result.reusedTokens),
      [0, SHARED, SHARED, SHARED, 0, SHARED],
    );
  });
});
