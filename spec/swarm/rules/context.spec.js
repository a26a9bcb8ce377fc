import assert from 'node:assert/strict';
import fc from 'fast-check';
import { roomiestRoute, routeContext, usableContext } from '#lib/swarm/rules/context.js';
import { member } from './support.js';

const BLOCKS = 5;
const MODEL_TOKENS = 1000;

/** Tries every way of giving each block to one of its nodes. */
function bestByTrial(members, block = 0, taken = members.map(() => 0)) {
  if (block === BLOCKS) {
    return Math.min(MODEL_TOKENS, ...members.map((each, i) => 32 * Math.floor(each.kvBudgetBytes / (32 * taken[i]))));
  }
  const holders = [...members.keys()].filter((i) => members[i].blocks.start <= block && block < members[i].blocks.end);
  if (holders.length === 0) return bestByTrial(members, block + 1, taken);
  return Math.max(...holders.map((i) => bestByTrial(members, block + 1, taken.with(i, taken[i] + 1))));
}

describe('the usable context', () => {
  it('is that of the best of all routes', () => {
    const node = fc.tuple(fc.nat(BLOCKS - 1), fc.nat(BLOCKS - 1), fc.integer({ min: 1, max: 3000 }));
    fc.assert(
      fc.property(fc.array(node, { maxLength: 4 }), (nodes) => {
        const members = nodes.map(([a, b, kvBudgetBytes], i) =>
          member(`${i}`, `${Math.min(a, b)}:${Math.max(a, b) + 1}`, { kvBudgetBytes }),
        );
        assert.equal(usableContext(members, BLOCKS, MODEL_TOKENS), bestByTrial(members));
        const spans = roomiestRoute(members, { start: 0, end: BLOCKS }, MODEL_TOKENS);
        assert.ok(spans.every(({ member: { blocks }, start, end }) => blocks.start <= start && end <= blocks.end));
        assert.ok(routeContext(spans) >= bestByTrial(members));
      }),
      { numRuns: 1000 },
    );
  });
});
