import assert from 'node:assert/strict';
import { keepForSuite } from '../support/hooks.js';
import { Swarm } from '../swarm/support.js';
import { GOLDENS, MODEL, Pythons } from './support.js';

/** "The capital of France is", and a shorter prompt that is padded on the left. */
const PROMPT = [504, 3575, 282, 4649, 314];
const PADDED = [2, 2, 6403, 1980, 253];

describe("Petals' client, through two Sepal nodes", () => {
  const swarm = new Swarm(MODEL);
  const pythons = new Pythons();
  let client;
  before(async () => {
    const [first] = await swarm.start(['0:15', '15:30'], { petals: true });
    client = await pythons.client(first.addresses[0]);
  });
  afterEach(() => swarm.atRest());
  afterEach(keepForSuite);
  after(() => Promise.all([pythons.close(), swarm.close()]));

  const SEARCHES = {
    'greedy search': { ids: [PROMPT] },
    'seeded sampling': { ids: [PROMPT], do_sample: true, temperature: 0.8, top_p: 0.9, seed: 7 },
    'a padded batch': { ids: [PROMPT, PADDED] },
    'beam search': { ids: [PROMPT], num_beams: 4, num_return_sequences: 4 },
    'beam search of a batch': { ids: [PROMPT, PADDED], num_beams: 3 },
  };
  for (const [name, options] of Object.entries(SEARCHES)) {
    it(`gives transformers' tokens for ${name}`, async () => {
      const { petals, transformers } = await client.call('generate', { max_new_tokens: 16, ...options });
      assert.deepEqual(petals, transformers);
      assert.equal(petals[0].length, PROMPT.length + 16);
    });
  }

  it('has its steps pushed from the first node to the second', async () => {
    const [first, second] = await Promise.all(swarm.nodes.map((node) => node.stats()));
    console.log(`      ${first.outgoingPushes.sent} pushes taken, and ${second.pool.steps.pushed} used`);
    assert.ok(first.outgoingPushes.sent > 0);
  });

  it('keeps a session across several calls', async () => {
    const { petals, transformers } = await client.call('converse', { first: PROMPT, second: [284, 260], tokens: 4 });
    assert.deepEqual(petals, transformers);
  });

  it("gives transformers' logits from a forward pass and from steps, some without tokens", async () => {
    const ids = GOLDENS.slice(0, 2).map(({ promptIds }) => promptIds.slice(-20));
    const gaps = await client.call('logits', { ids, steps: [0, 9, 1, 0, 1, 8, 1] });
    console.log('      largest differences:', gaps);
    assert.ok(gaps.forward < 1e-3 && gaps.stepping < 1e-3);
  });

  it('gets a forward pass that is streamed in several parts each way', async () => {
    assert.ok((await client.call('forward', { batch: 20, tokens: 100, end: 1 })) < 1e-5);
  });

  it('may send float16 and bfloat16', async () => {
    for (const dtype of ['float16', 'bfloat16']) assert.equal(await client.call('narrow', { dtype }), 0);
  });

  it('leaves nothing behind after 1,000 sessions, some of them abandoned', async () => {
    const sessions = async () => (await swarm.nodes[1].stats()).gauges.sessions;
    const doomed = await pythons.client(swarm.nodes[1].addresses[0]);
    await doomed.call('sessions', { count: 1000 });
    assert.ok((await sessions()) >= 100);
    await doomed.kill();
    await swarm.atRest();
  });

  it('is told what is not served', async () => {
    for (const tokens of [2, 500]) await assert.rejects(client.call('backward', { tokens }), /not serve backward/);
    await assert.rejects(client.call('deep_prompts'), /not serve deep prompts/);
  });
});
