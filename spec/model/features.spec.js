import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { openCheckpoint } from 'sepal/model';
import { localBlocks, localLayers } from './support/local.js';
import { EXACT, largestDifference } from './support/values.js';

const FIXTURES = new URL('./fixtures/', import.meta.url);

describe("A fixture's logits", () => {
  const folders = readdirSync(FIXTURES, { withFileTypes: true }).filter((entry) => entry.isDirectory());
  for (const { name } of folders) {
    const folder = new URL(`${name}/`, FIXTURES);
    const { inputIds, logits, effect = Infinity } = JSON.parse(readFileSync(new URL('expected.json', folder), 'utf8'));

    async function distance(cuts, sliceCost) {
      const checkpoint = await openCheckpoint(fileURLToPath(folder));
      const outer = await localLayers(checkpoint);
      try {
        let hidden = outer.layers.embed(inputIds);
        for (let i = 1; i < cuts.length; i++) {
          const blocks = await localBlocks(checkpoint, { start: cuts[i - 1], end: cuts[i] });
          try {
            hidden = blocks.run(blocks.open(), { hidden }, sliceCost);
          } finally {
            await blocks.close();
          }
        }
        return largestDifference(outer.layers.project([hidden.slice(-checkpoint.config.hiddenSize)])[0], logits);
      } finally {
        await outer.close();
      }
    }

    // Its attention scores are near 10,000, where f32 itself has three decimals.
    const tolerance = name === 'qwen2-large' ? Math.max(EXACT, 2e-3) : EXACT;

    it(`are transformers' for ${name}, whole and split, in slices and token by token`, async () => {
      assert.ok(effect > tolerance, 'Leaving the feature out would not show');
      for (const [cuts, sliceCost] of [
        [[0, 2], 64],
        [[0, 1, 2], 7],
        [[0, 2], 1],
      ]) {
        const error = await distance(cuts, sliceCost);
        assert.ok(error < tolerance, `In slices of ${sliceCost}, a logit is off by ${error}`);
      }
    });

    if (!name.endsWith('-window')) continue;
    it(`are refused past the window of ${name}, where they would be wrong`, async () => {
      const checkpoint = await openCheckpoint(fileURLToPath(folder));
      const blocks = await localBlocks(checkpoint);
      try {
        const hidden = new Float32Array((inputIds.length + 1) * checkpoint.config.hiddenSize);
        assert.throws(() => blocks.run(blocks.open(), { hidden }), { code: 'CONTEXT_EXCEEDED' });
      } finally {
        await blocks.close();
      }
    });
  }
});
