import assert from 'node:assert/strict';
import { swarmStatus } from 'sepal/swarm';
import { keepForSuite } from '../support/hooks.js';
import { midAnswer, PROMPT, Swarm } from '../swarm/support.js';
import { mockPython } from './python.js';

/** Of two frames, and five tokens short of a Python session's first cache. */
const LONG = 'x'.repeat(251);
const NODE = { petals: true, handlers: 1 };

describe('a client with --petals', () => {
  const [plain, swarm] = [new Swarm(), new Swarm()];
  let reference, client, python;
  const options = { maxTokens: 12, raw: true };
  const expected = async (prompt) => (await reference.generate(prompt, options).complete()).tokenIds;

  before(async () => {
    const [engine, [first]] = await Promise.all([
      plain.node('0:6', { handlers: 1 }),
      swarm.start(['0:2', '4:6'], NODE),
    ]);
    python = await mockPython('2:4', engine, first);
    [reference, client] = await Promise.all([plain.client(), swarm.client({ petals: true })]);
  });
  afterEach(() => Promise.all([plain.atRest(), swarm.atRest()]));
  afterEach(keepForSuite);
  after(() => Promise.all([plain.close(), swarm.close(), python.close()]));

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
    const { tokenIds, failovers } = await client.generate(LONG, options).complete();
    assert.deepEqual([tokenIds, failovers], [await expected(LONG), 1]);
    assert.ok(python.pushesRun > 0);
    assert.deepEqual(
      [...python.keys].filter((key) => key.startsWith('sepal')),
      [],
    );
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
    const { tokenIds, failovers, route } = await midAnswer(client.generate(PROMPT, options), 4, async () => {
      await swarm.node('2:4', NODE);
      await python.close();
    });
    assert.deepEqual([tokenIds, failovers], [await expected(PROMPT), 1]);
    assert.equal(route[1].peerId, swarm.nodes[2].peerId);
  });

  it('can join a node that has no --petals', async () => {
    const { nodes } = await swarmStatus({ petals: true, join: plain.join });
    assert.deepEqual(
      nodes.map(({ peerId }) => peerId),
      [plain.nodes[0].peerId],
    );
  });
});
