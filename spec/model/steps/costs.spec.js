import assert from 'node:assert/strict';
import { smooth, TokenCost } from '#lib/model/steps/costs.js';

function record(cost, count, sizes, msFor) {
  for (let i = 0; i < count; i++) cost.record(sizes[i % sizes.length], msFor(sizes[i % sizes.length]));
  return cost;
}

const assertNear = (ms, expected) => assert.ok(Math.abs(ms - expected) < 0.1 * expected + 0.5, `${ms} ms`);

describe("A token's cost", () => {
  it('is a share of a step until batches of two sizes have run', () => {
    assert.equal(new TokenCost().ms, 0);
    assertNear(record(new TokenCost(), 20, [1], () => 100).ms, 30);
  });

  for (const sizes of [
    [1, 4],
    [3, 4, 6],
    [16, 20],
  ]) {
    it(`is found from batches of ${sizes.join(', ')} tokens`, () => {
      for (const each of [2, 20, 90]) {
        assertNear(record(new TokenCost(), 20, sizes, (tokens) => 100 + each * (tokens - 1)).ms, each);
      }
    });
  }

  it('follows a machine that becomes slower, with no batch of one token', () => {
    const cost = record(new TokenCost(), 100, [1, 3], (tokens) => 40 + 10 * tokens);
    assertNear(record(cost, 300, [2, 4], (tokens) => 120 + 30 * tokens).ms, 30);
  });

  it('knows each size that has run lately, and hopes for the best of the others', () => {
    const cost = record(new TokenCost(), 30, [1, 2, 3], (tokens) => [100, 130, 230][tokens - 1]);
    const added = () => [0, 1, 2, 3].map((drafts) => Math.round(cost.ms * cost.weightOf(drafts)));
    assert.deepEqual(added(), [0, 30, 130, 90]);
    record(cost, 202, [1, 2], (tokens) => [100, 130][tokens - 1]);
    assert.deepEqual(added(), [0, 30, 60, 90]);
  });

  it('is hardly moved by one long pause', () => {
    const cost = record(new TokenCost(), 100, [1, 4], (tokens) => 80 + 20 * tokens);
    cost.record(4, 60_000);
    assert.ok(cost.ms < 26);
    assert.equal(smooth(100, 60_000), 120);
  });

  it('comes down again after it has ended all drafts', () => {
    const cost = record(new TokenCost(), 100, [1, 4], (tokens) => 100 * tokens);
    assertNear(record(cost, 600, [1], () => 100).ms, 30);
  });
});
