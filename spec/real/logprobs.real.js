import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { onNodes, openOrSkip, SMALL } from './support.js';

// Made with Python's transformers 5.17.0 on the CPU in float32: one pass over each text, and a log-softmax of its logits.
const CASES = JSON.parse(readFileSync(new URL('./logprobs.json', import.meta.url), 'utf8'));

const sum = (values) => values.reduce((total, value) => total + value);

describe(`${SMALL} in f32 gives transformers' log-likelihoods within 1e-3`, () => {
  let model;
  before(async function () {
    model = await openOrSkip(this, SMALL);
  });

  for (const count of [1, 2]) {
    it(`on ${count} node(s)`, () =>
      onNodes(model, count, {}, async (client) => {
        for (const { ids, logprobs, likeliest } of CASES) {
          const generation = client.generate(ids, { maxTokens: 0, promptLogprobs: 1 });
          await generation.complete();
          assert.deepEqual(
            generation.promptLogprobs.map(({ top }) => top[0].id),
            likeliest,
          );
          const errors = generation.promptLogprobs.map(({ logprob }, i) => logprob - logprobs[i]);
          const [worst, total] = [Math.max(...errors.map(Math.abs)), Math.abs(sum(errors))];
          console.log(
            `      ${ids.length} tokens: off by ${worst.toExponential(1)} at most, and ${total.toExponential(1)} in all`,
          );
          assert.ok(worst < 1e-3 && total < 1e-3);
        }
      }));
  }
});
