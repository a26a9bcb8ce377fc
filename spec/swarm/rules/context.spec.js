import assert from 'node:assert/strict';
import fc from 'fast-check';
import { roomiestRoute, routeContext, usableContext } from '#lib/swarm/rules/context.js';
import { member } from './support.js';

const BLOCKS = 5;
const MODEL_TOKENS = 1000;

/** Tries every way of giving each block to one of its nodes. Each entry pays for all the blocks of its node. */
function bestByTrial(members, block = 0, entries = members.map(() => 0), last = -1) {
  if (block === BLOCKS) {
    const rooms = members.map(({ blocks, kvBudgetBytes, stateBytes }, i) => {
      const bytes = kvBudgetBytes / (entries[i] * (blocks.end - blocks.start)) - stateBytes;
      return 32 * Math.floor(Math.max(0, bytes) / 32);
    });
    return Math.min(MODEL_TOKENS, ...rooms);
  }
  const holders = [...members.keys()].filter((i) => members[i].blocks.start <= block && block < members[i].blocks.end);
  if (holders.length === 0) return bestByTrial(members, block + 1, entries);
  const entering = (i) => entries.with(i, entries[i] + Number(i !== last));
  return Math.max(...holders.map((i) => bestByTrial(members, block + 1, entering(i), i)));
}

describe('the usable context', () => {
  it('is that of the best of all routes', () => {
    const node = fc.tuple(fc.nat(BLOCKS - 1), fc.nat(BLOCKS - 1), fc.integer({ min: 1, max: 3000 }), fc.nat(200));
    fc.assert(
      fc.property(fc.array(node, { maxLength: 4 }), (nodes) => {
        const members = nodes.map(([a, b, kvBudgetBytes, stateBytes], i) =>
          member(`${i}`, `${Math.min(a, b)}:${Math.max(a, b) + 1}`, { kvBudgetBytes, stateBytes }),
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
