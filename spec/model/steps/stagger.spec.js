import assert from 'node:assert/strict';
import { Stagger } from '#lib/model/steps/stagger.js';

describe('staggering', () => {
  it('gives each node of a ring its share of the answers under way, and a whole model all of them', () => {
    const stagger = new Stagger();
    assert.equal(stagger.howMany([1], 2), 1);
    assert.equal(stagger.howMany([2, 3, 4, 5, 6, 7, 8], 2), 4);
    assert.equal(new Stagger().howMany([1, 2, 3], 1), 3);
  });

  it('forgets answers that have stopped coming', () => {
    const stagger = new Stagger();
    stagger.howMany([1, 2, 3, 4, 5, 6, 7, 8], 2);
    assert.deepEqual(
      Array.from({ length: 5 }, () => stagger.howMany([1, 2], 2)),
      [4, 4, 4, 4, 1],
    );
  });
});
