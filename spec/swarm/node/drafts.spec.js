import assert from 'node:assert/strict';
import { Models, withTokens } from '../../support/models.js';
import { PROMPT, Swarm } from '../support.js';

describe('a node with a draft model', () => {
  const [swarm, models] = [new Swarm(), new Models()];
  afterEach(() => swarm.close().then(() => models.remove()));

  async function answer(client, options) {
    const generation = client.generate(PROMPT, { maxTokens: 80, ...options });
    for await (const _ of generation);
    return generation.result;
  }

  for (const ranges of [['0:6'], ['0:3', '3:6']]) {
    it(`answers as it does without drafts on ${ranges.join(' and ')}, and holds nothing afterwards`, async () => {
      await swarm.start(ranges, { draft: 'tiny', handlers: 1 });
      const client = await swarm.client();
      let kept = 0;
      for (const sampling of [{ temperature: 0 }, { temperature: 1, seed: 3, frequencyPenalty: 0.5 }]) {
        const result = await answer(client, sampling);
        assert.deepEqual(result.tokenIds, (await answer(client, { ...sampling, drafts: false })).tokenIds);
        kept += result.keptDraftTokens;
      }
      assert.ok(kept > 0);
      await swarm.atRest();
    });
  }

  it('makes no drafts if an earlier node allows none', async () => {
    await swarm.node('0:3', { drafts: false, handlers: 1 });
    await swarm.node('3:6', { draft: 'tiny', handlers: 1 });
    assert.equal((await answer(await swarm.client())).draftedTokens, 0);
  });

  it('refuses to start with one that does not suit, or with drafts off', async () => {
    const other = await models.make({}, { 'tokenizer.json': withTokens({ b: 'bee' }, false) });
    for (const [options, message] of [
      [{ draft: other }, /cannot draft for tiny: they must have the same vocabulary/],
      [{ draft: 'tiny', drafts: false }, /not both/],
      [{ draft: 3 }, /^draft must be/],
      [{ drafts: 'no' }, /^drafts must be/],
    ]) {
      await assert.rejects(swarm.node('0:6', options), { code: 'INVALID_ARGUMENT', message });
    }
  });
});
