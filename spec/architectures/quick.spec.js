// The part of `npm run test:architectures` that is quick enough for every run.
import assert from 'node:assert/strict';
import { useScratch } from '../model/checkpoint/support.js';
import { compareModel, TOLERANCES } from './compare.js';
import { modelNamed, MODELS } from './models.js';

describe('architectures', () => {
  const scratch = useScratch();

  for (const model of MODELS.filter(({ quick }) => quick)) {
    it(`${model.name} in slices gives the whole model's logits`, async () => {
      const { cuts } = await compareModel(model, scratch.root, { isQuick: true });
      assert.ok(cuts.length > 2, 'It runs only whole');
    });
  }

  it("a model that runs only whole gives the reference's logits", async () => {
    assert.deepEqual((await compareModel(modelNamed('rwkv6qwen2'), scratch.root)).cuts, [0, 8]);
  });

  it('a wrong cut fails the comparison', async () => {
    await assert.rejects(
      compareModel(modelNamed('gpt-oss'), scratch.root, { cuts: [0, 3, 8] }),
      ({ distance }) => distance > 3 * Math.max(...Object.values(TOLERANCES)),
    );
  });
});
