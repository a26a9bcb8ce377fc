import assert from 'node:assert/strict';
import { checkGoldens, openOrSkip, SMALL } from './support.js';

describe(`${SMALL} in f32 gives transformers' tokens`, () => {
  let model;
  before(async function () {
    model = await openOrSkip(this, SMALL);
  });

  it('on 1 node', () => checkGoldens(model, 1));

  for (const count of [2, 3]) {
    it(`on ${count} nodes, where most decode steps run from a push`, async () => {
      const [first, ...rest] = await checkGoldens(model, count);
      console.log(`      from a push: ${rest.map((share) => `${Math.round(100 * share)}%`).join(', ')}`);
      assert.equal(first, 0);
      for (const share of rest) assert.ok(share > 0.5, `only ${share} of a node's steps ran from a push`);
    });

    it(`on ${count} nodes without pushes`, async () => {
      assert.deepEqual(await checkGoldens(model, count, { pushes: false }), Array(count).fill(0));
    });

    it(`on ${count} nodes that drop half of their pushes`, async () => {
      const [, ...rest] = await checkGoldens(model, count, { pushLoss: 0.5 });
      for (const share of rest) assert.ok(share > 0 && share < 0.7);
    });
  }
});
