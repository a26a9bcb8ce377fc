import assert from 'node:assert/strict';
import { swarmStatus } from 'sepal/swarm';
import { keepForSuite } from '../support/hooks.js';
import { checkSteering } from '../swarm/client/steering.js';
import { midAnswer, PROMPT, Swarm } from '../swarm/support.js';
import { mockPython } from './python.js';

/** Of four slices, and five tokens short of a Python session's first cache. */
const LONG = 'x'.repeat(251);
const NODE = { petals: true, handlers: 1 };

describe('a client with --petals', () => {
  const [plain, engines, swarm] = [new Swarm(), new Swarm(), new Swarm()];
  let reference, client, python;
  const options = { maxTokens: 12, raw: true };
  const pushCounts = async () => (await swarm.nodes[0].stats()).outgoingPushes;
  const expected = async (prompt, more) =>
    (await reference.generate(prompt, { ...options, ...more }).complete()).tokenIds;

  before(async () => {
    const [engine, [first]] = await Promise.all([
      engines.node('0:6', NODE),
      swarm.start(['0:2', '4:6'], NODE),
      plain.node('0:6', { handlers: 1 }),
    ]);
    python = await mockPython('2:4', engine, first);
    [reference, client] = await Promise.all([plain.client(), swarm.client({ petals: true })]);
  });
  afterEach(() => Promise.all([plain.atRest(), engines.atRest(), swarm.atRest()]));
  afterEach(keepForSuite);
  after(() => Promise.all([plain.close(), engines.close(), swarm.close(), python.close()]));

  it('lists both kinds of server, without being told the model', async () => {
    const { nodes, missing, model } = await swarmStatus({ petals: true, join: swarm.join });
    const kinds = nodes.map(({ python, report }) => [python, report?.gauges.sessions]);
    assert.deepEqual(
      [model, missing, kinds],
      [
        'tiny',
        [],
        [
          [undefined, 0],
          [true, undefined],
          [undefined, 0],
        ],
      ],
    );
  });

  it("has steps pushed to a Python server, outgrows its cache, and gives it none of Sepal's keys", async () => {
    python.awaitsPush = true;
    const { tokenIds, failovers } = await client.generate(LONG, options).complete();
    python.awaitsPush = false;
    assert.deepEqual([tokenIds, failovers], [await expected(LONG), 1]);
    assert.ok(python.pushesRun > 0);
    const { report } = (await client.status()).nodes[0];
    assert.ok(report.pushes.sent > 0 && (await pushCounts()).sent >= report.pushes.sent);
    assert.deepEqual(
      [...python.keys].filter((key) => key.startsWith('sepal')),
      [],
    );
  });

  const SAMPLED = { temperature: 1.5, seed: 3, presencePenalty: 0.5, frequencyPenalty: 0.2, repetitionPenalty: 1.3 };

  it('samples as a node does, through a new session too', async () => {
    const { tokenIds, failovers } = await client.generate(LONG, { ...options, ...SAMPLED }).complete();
    assert.deepEqual([tokenIds, failovers], [await expected(LONG, SAMPLED), 1]);
  });

  it('holds an answer to a grammar, and scores it, in its own head', () => checkSteering(client));

  it('asks a Python server for more room than a prompt that would just fit', async () => {
    const prompt = 'x'.repeat(256);
    const { tokenIds, promptTokens, failovers } = await client.generate(prompt, options).complete();
    assert.deepEqual([tokenIds, promptTokens, failovers], [await expected(prompt), 256, 0]);
    assert.equal(python.capacities.at(-1), 256 + options.maxTokens);
  });

  it('has nothing pushed with `pushes: false`', async () => {
    const before = await pushCounts();
    const { tokenIds } = await client.generate(PROMPT, { ...options, pushes: false }).complete();
    assert.deepEqual([tokenIds, await pushCounts()], [await expected(PROMPT), before]);
  });

  it('frees everything when its reader leaves', async () => {
    const generation = client.generate(PROMPT, { raw: true, maxTokens: 200 });
    for await (const _ of generation) break;
    assert.equal(generation.result.finishReason, undefined);
    await swarm.atRest();
  });

  it('goes on in a kept session that needs no rewind', async () => {
    const keeper = await swarm.client({ petals: true });
    const turn = (prompt, more) => keeper.generate(prompt, { ...options, reuseKey: 'one', ...more }).complete();
    const { promptTokens } = await turn(PROMPT, { maxTokens: 1 });
    const { tokenIds, reusedTokens, failovers } = await turn(`${PROMPT} Now.`);
    await swarm.clients.pop().close();
    assert.deepEqual([tokenIds, reusedTokens, failovers], [await expected(`${PROMPT} Now.`), promptTokens, 0]);
  });

  it('replays into a new session, where a Python server would have to rewind', async () => {
    const keeper = await swarm.client({ petals: true });
    const turn = (prompt) => keeper.generate(prompt, { ...options, reuseKey: 'one' }).complete();
    await turn(PROMPT);
    const { tokenIds, reusedTokens, failovers } = await turn(`${PROMPT}?`);
    await swarm.clients.pop().close();
    assert.deepEqual([tokenIds, reusedTokens, failovers], [await expected(`${PROMPT}?`), 0, 1]);
  });

  it('fails over from a Python server to a Sepal node', async () => {
    // Longer than a route runs ahead of its reader.
    const longer = { ...options, maxTokens: 100 };
    const { tokenIds, failovers, route } = await midAnswer(client.generate(PROMPT, longer), 4, async () => {
      await swarm.node('2:4', NODE);
      await python.close();
    });
    assert.deepEqual([tokenIds, failovers], [await expected(PROMPT, longer), 1]);
    assert.equal(route[1].peerId, swarm.nodes[2].peerId);
  });

  it('can use a node that has no --petals', async () => {
    const visitor = await plain.client({ petals: true });
    assert.deepEqual((await visitor.generate(PROMPT, options).complete()).tokenIds, await expected(PROMPT));
    const { nodes } = await swarmStatus({ petals: true, join: plain.join });
    assert.deepEqual(
      nodes.map(({ peerId }) => peerId),
      [plain.nodes[0].peerId],
    );
  });
});

describe('a route of Sepal nodes and a Python server', () => {
  const [engines, swarm] = [new Swarm(), new Swarm()];
  let python;
  afterEach(() => Promise.all([engines.close(), swarm.close(), python.close()]));

  async function start(options) {
    const [engine, [first]] = await Promise.all([engines.node('0:6', NODE), swarm.start(['0:2', '2:4'], options)]);
    python = await mockPython('4:6', engine, first);
    return swarm.client({ petals: true });
  }
  const pushes = () => Promise.all(swarm.nodes.map(async (node) => (await node.stats()).outgoingPushes));
  const ask = (client) => client.generate(PROMPT, { raw: true, maxTokens: 8 }).complete();

  it('has each node push to the next', async () => {
    const client = await start(NODE);
    python.awaitsPush = true;
    const { tokenIds } = await ask(client);
    await swarm.atRest();
    assert.deepEqual(tokenIds, (await ask(await engines.client())).tokenIds);
    for (const { sent, dropped } of await pushes())
      assert.ok(sent > 0 && sent + dropped === 8, `${sent} and ${dropped}`);
  });

  it('needs no push', async () => {
    const { tokenIds, pushesUsed } = await ask(await start({ ...NODE, pushLoss: 1 }));
    assert.deepEqual([tokenIds, pushesUsed, python.pushesRun], [(await ask(await engines.client())).tokenIds, 0, 0]);
    const lost = { sent: 0, dropped: 8 };
    assert.deepEqual(await pushes(), [lost, lost]);
  });

  it('says that a node without --petals cannot be in it', async () => {
    const [engine, first] = await Promise.all([engines.node('0:6', NODE), swarm.node('0:2', NODE)]);
    await swarm.node('2:4', { handlers: 1 });
    python = await mockPython('4:6', engine, first);
    await assert.rejects(ask(await swarm.client({ petals: true })), /Blocks 2:4 .* needs --petals/);
  });
});
