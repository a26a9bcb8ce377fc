import assert from 'node:assert/strict';
import { churn } from './churn.js';

/** `npm run test:simulation` sets it. Fewer nodes are quicker, but each is then a larger part of a block. */
const full = process.env.SEPAL_SIMULATION === 'full';
const { count, seeds, restMinutes, balance } = full
  ? { count: 1_000, seeds: [1, 2, 3], restMinutes: 15, balance: 0.85 }
  : { count: 250, seeds: [1], restMinutes: 5, balance: 0.7 };

describe(`A simulated swarm of ${count} nodes that come and go`, () => {
  for (const [seed, freeShare] of seeds.flatMap((seed) => [0, 1].map((share) => [seed, share]))) {
    it(`stays covered, evens out and settles, with ${freeShare ? 'free' : 'fixed'} sizes and seed ${seed}`, () => {
      const { phases, ...totals } = churn({ seed, count, restMinutes, freeShare });
      if (full) {
        console.table(phases);
        console.log(totals);
      }
      assert.deepEqual([totals.uncovered, totals.brokeModel, totals.failedRoutes], [0, 0, 0]);
      assert.ok(totals.retries > 0, 'No route met a node that was gone');
      assert.ok(phases.outage.lowest < 0.6, 'The outage left nothing to rebalance');
      for (const [name, { median, last }] of Object.entries(phases)) {
        assert.ok(Math.min(median, last) >= balance, `In "${name}": median ${median}, last ${last}`);
      }
      assert.ok(phases.rest.moves <= 5, `${phases.rest.moves} moves at rest`);
    });
  }
});
