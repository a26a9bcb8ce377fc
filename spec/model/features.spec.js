import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { openCheckpoint } from 'sepal/model';
import { localBlocks, localLayers } from './support/local.js';
import { EXACT, largestDifference } from './support/values.js';

const FIXTURES = new URL('./fixtures/', import.meta.url);

const setting = (change) => ({ config: (config) => ({ ...config, ...change(config) }) });
const editing = (change) => ({
  edit: (loaded) => ({ ...loaded, blocks: loaded.blocks.map((block) => ({ ...block, ...change(block) })) }),
});
const unscaled = setting(() => ({ ropeScaling: undefined, ropeTheta: 10_000 }));
const noWindows = setting(() => ({ windows: [] }));
const noBiases = editing((block) =>
  Object.fromEntries(
    ['queryKeyValue', 'output', 'gateUp', 'down'].map((name) => [name, { matrix: block[name].matrix }]),
  ),
);
const usualYarn = { betaFast: 32, betaSlow: 1, attentionFactor: 1 + 0.1 * Math.log(4), truncate: true };

/** As make.py turns each feature off, so the logits must move as far as they do in transformers. */
const OFF = {
  'rope-theta': unscaled,
  'rope-linear': unscaled,
  'rope-llama3': unscaled,
  'rope-yarn': unscaled,
  'rope-yarn-tuned': setting(({ ropeScaling }) => ({ ropeScaling: { ...ropeScaling, ...usualYarn } })),
  'older-keys': unscaled,
  untied: { tie: true },
  'llama-biases': noBiases,
  'qwen2-biases': noBiases,
  'mistral-window': noWindows,
  'qwen2-window': noWindows,
  'qwen3-norms': editing(() => ({ queryNorm: undefined, keyNorm: undefined })),
};

/** These fix the tensors' shapes, so without them there are no logits. */
const SHAPING = {
  'head-dim': setting(({ hiddenSize, heads }) => ({ headSize: hiddenSize / heads })),
  'grouped-heads': setting(({ heads }) => ({ kvHeads: heads })),
};

describe("A fixture's logits", () => {
  const folders = readdirSync(FIXTURES, { withFileTypes: true }).filter((entry) => entry.isDirectory());
  for (const { name } of folders) {
    const folder = new URL(`${name}/`, FIXTURES);
    const { inputIds, logits, effect } = JSON.parse(readFileSync(new URL('expected.json', folder), 'utf8'));

    async function distance({ config = (same) => same, edit, tie, sliceCost }) {
      const opened = await openCheckpoint(fileURLToPath(folder));
      const checkpoint = { ...opened, config: config(opened.config) };
      const blocks = await localBlocks(checkpoint, { edit });
      const outer = await localLayers(checkpoint, { tie });
      try {
        const hidden = blocks.run(blocks.open(), { hidden: outer.layers.embed(inputIds) }, sliceCost);
        return largestDifference(outer.layers.project([hidden.slice(-opened.config.hiddenSize)])(0), logits);
      } finally {
        await Promise.all([blocks.close(), outer.close()]);
      }
    }

    it(`are transformers' for ${name}, in slices and token by token`, async () => {
      for (const sliceCost of [64, 7, 1]) {
        const error = await distance({ sliceCost });
        assert.ok(error < EXACT, `In slices of ${sliceCost}, a logit is off by ${error}`);
      }
    });

    if (effect === undefined) continue;
    it(`are not for ${name} with its feature off`, async () => {
      if (SHAPING[name]) return assert.rejects(distance(SHAPING[name]), { code: 'BAD_CHECKPOINT', message: /shape/ });
      const moved = await distance(OFF[name]);
      assert.ok(moved > EXACT && Math.abs(moved - effect) < 2 * EXACT, `They moved by ${moved}, not ${effect}`);
    });
  }
});
