import assert from 'node:assert/strict';
import { keepForSuite } from '../../support/hooks.js';
import { GgufSwarm, useGgufs } from '../gguf/support.js';
import { PROMPT, readTo, slowed, Swarm } from '../support.js';

/** A step takes long beside what a draft adds to it, so drafts pay however busy the machine is. */
const NODE = { handlers: 1, wrapProcessor: slowed({ decodeMs: 10 }) };
/** A random model repeats itself only when it is rewarded for that. */
const REPEATING = { raw: true, maxTokens: 48, presencePenalty: -2, frequencyPenalty: -0.05 };
const SAMPLING = { greedy: {}, seeded: { temperature: 0.5, topK: 4, seed: 3 } };

for (const ranges of [['0:6'], ['0:2', '2:4', '4:6']]) {
  describe(`drafts on ${ranges.length} node(s)`, () => {
    const swarm = new Swarm();
    let client;
    const ask = (options) => client.generate(PROMPT, { ...REPEATING, ...options });

    before(async () => {
      await swarm.start(ranges, NODE);
      client = await swarm.client({ maxAheadTokens: 24 });
    });
    afterEach(() => swarm.atRest());
    after(() => swarm.close());
    afterEach(keepForSuite); // Heartbeats and push streams outlive a session.

    for (const [name, sampling] of Object.entries(SAMPLING)) {
      it(`leave a ${name} text as it is, and save steps`, async () => {
        const plain = await ask({ ...sampling, drafts: false }).complete();
        const { tokenIds, draftedTokens, keptDraftTokens, route } = await ask(sampling).complete();
        assert.deepEqual([tokenIds, plain.draftedTokens], [plain.tokenIds, 0]);
        assert.ok(keptDraftTokens > 0 && draftedTokens > keptDraftTokens, `${keptDraftTokens} of ${draftedTokens}`);
        assert.equal(route[0].decodeSteps + keptDraftTokens, REPEATING.maxTokens - 1);
      });
    }

    it('never pass `maxTokens`', async () => {
      const { tokenIds } = await ask({ drafts: false }).complete();
      for (const maxTokens of [27, 28]) {
        assert.deepEqual((await ask({ maxTokens }).complete()).tokenIds, tokenIds.slice(0, maxTokens));
      }
    });

    it('leave the text as it is when the last node dies', async () => {
      const options = { ...SAMPLING.seeded, maxTokens: 48 };
      const plain = await ask({ ...options, drafts: false }).complete();
      const generation = await readTo(ask(options), 12);
      await swarm.node(ranges.at(-1), NODE);
      await swarm.serving(generation, 5).destroy();
      const { tokenIds, failovers, keptDraftTokens } = await generation.complete();
      assert.deepEqual([tokenIds, failovers, keptDraftTokens > 0], [plain.tokenIds, 1, true]);
    });
  });
}

describe('drafts for a model that cannot rewind', () => {
  const write = useGgufs();
  let swarm;
  afterEach(() => swarm.close());

  for (const [name, blocks, ranges] of [
    ['qwen35moe', 8, ['0:4', '4:8']],
    ['rwkv7', 4, ['0:4']],
  ]) {
    it(`are not made by ${name}, though its text repeats`, async () => {
      swarm = new GgufSwarm(await write(name, { blocks }));
      await swarm.start(ranges, NODE);
      const client = await swarm.client({ maxAheadTokens: 64 });
      const options = { ...REPEATING, maxTokens: 40, frequencyPenalty: -2 };
      const { tokenIds, draftedTokens, failovers } = await client.generate(PROMPT, options).complete();
      assert.equal(new Set(tokenIds.slice(20)).size, 1);
      assert.deepEqual([draftedTokens, failovers], [0, 0]);
    });
  }
});
