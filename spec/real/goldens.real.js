import assert from 'node:assert/strict';
import { checkGoldens, onNodes, openOrSkip, SMALL } from './support.js';

/** A lost push costs a timeout, so a larger share would only make the suite slow. */
const PUSH_LOSS = 0.1;

/**
 * Every other case has drafts, so that a pass covers both settings at the cost of one. `turn` says which half. Both
 * halves have answers that repeat themselves. Resolves to each node's share of steps that came by a push.
 */
async function checkBothWays(client, turn, pushes) {
  const { keptDrafts, shares } = await checkGoldens(client, (i) => ({ pushes, drafts: (i + turn) % 2 === 0 }));
  console.log(
    `      ${keptDrafts} drafts kept; pushed: ${shares.map((each) => `${Math.round(100 * each)}%`).join(', ')}`,
  );
  assert.ok(keptDrafts > 0);
  return shares;
}

describe(`${SMALL} in f32 gives transformers' tokens, with drafts and without,`, () => {
  let model;
  before(async function () {
    model = await openOrSkip(this, SMALL);
  });

  it('on 1 node', () => onNodes(model, 1, {}, (client) => checkBothWays(client, 0)));

  for (const count of [2, 3]) {
    it(`on ${count} nodes, with pushes all round the ring and with none`, () =>
      onNodes(model, count, {}, async (client) => {
        for (const share of await checkBothWays(client, count, true)) assert.ok(share > 0.9, `${share} were pushed`);
        assert.deepEqual(await checkBothWays(client, count + 1, false), Array(count).fill(0));
      }));

    it(`on ${count} nodes that drop pushes at random`, () =>
      onNodes(model, count, { pushLoss: PUSH_LOSS }, async (client) => {
        for (const share of await checkBothWays(client, count, true)) assert.ok(share > 0 && share < 1);
      }));
  }
});
