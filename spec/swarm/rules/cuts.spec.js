import assert from 'node:assert/strict';
import { middleCuts, movableSizes } from '#lib/swarm/rules/cuts.js';
import { Placement } from '#lib/swarm/rules/placement.js';
import { member, range } from './support.js';

const GEMMA = { blocks: 26, cuts: [0, 6, 12, 18, 26], refusedSizes: [] };
const everywhere = (blocks, refusedSizes) => ({ blocks, cuts: [...Array(blocks + 1).keys()], refusedSizes });

describe('cuts', () => {
  it('allow the sizes that hold the longer last part, unless some range of them is refused', () => {
    assert.deepEqual(movableSizes(GEMMA), [8, 14, 20, 26]);
    assert.deepEqual(movableSizes({ ...GEMMA, refusedSizes: [12, 26] }), [8, 20, 26]);
    assert.deepEqual(movableSizes(everywhere(5, [2, 3])), [1, 4, 5]);
  });

  it('split a model most evenly into two ranges that load', () => {
    assert.deepEqual(middleCuts(GEMMA), [12, 18, 6]);
    assert.deepEqual(middleCuts(everywhere(54, [26, 27])).slice(0, 2), [29, 25]);
    assert.deepEqual(middleCuts({ ...GEMMA, cuts: [0, 26] }), []);
  });

  it('place a node on as many parts wherever it goes, and in no more blocks than its size', () => {
    const self = member('self', undefined, { state: 'joining' });
    const place = (...others) => new Placement({ modelBlocks: 26, cuts: GEMMA.cuts, size: 14 }).decide(self, others, 0);
    assert.deepEqual(place().blocks, range('0:12'));
    const { blocks, reason } = place(member('a', '0:12'));
    assert.deepEqual([blocks, reason], [range('12:26'), 'No other node has blocks 12:26.']);
  });
});
