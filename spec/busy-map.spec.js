import assert from 'node:assert/strict';
import { getHeapSpaceStatistics } from 'node:v8';
import { BusyMap } from '#lib/busy-map.js';
import { MB } from '#lib/limits.js';
import { collect } from '#lib/threads/heap.js';

const oldBytes = () => getHeapSpaceStatistics().find((space) => space.space_name === 'old_space').space_used_size;

describe('BusyMap', () => {
  it('passes over the values that are deleted during a loop', () => {
    const map = new BusyMap();
    for (const key of [1, 2, 3]) map.set(key, `value ${key}`);
    const seen = [];
    for (const value of map.values()) seen.push(value, map.delete(2));
    assert.deepEqual(seen, ['value 1', true, 'value 3', false]);
    assert.deepEqual([map.size, map.has(2), map.get(2), map.get(3)], [2, false, undefined, 'value 3']);
  });

  it('lets deleted values die young', () => {
    const map = new BusyMap();
    collect(); // Its table is now in the old generation.
    const before = oldBytes();
    let grown = 0;
    for (let key = 0; key < 20_000; key++) {
      map.set(key, Array(1000).fill(key));
      map.delete(key - 4);
      if (key % 100 === 0) grown = Math.max(grown, oldBytes() - before);
    }
    assert.ok(grown < 8 * MB, `${grown} of 160 MB were moved to the old generation`);
  });
});
