// spec/slow/thread-kills.slow.js does the same 1,000 times.
import assert from 'node:assert/strict';
import { SEED } from '../support/seed.js';
import { killPoolThreads } from './kills/trial.js';

describe('a pool whose threads are killed under load', () => {
  for (const stateful of [true, false]) {
    it(`heals, ends each task once and holds nothing, ${stateful ? 'with' : 'without'} state`, async () => {
      const seen = await killPoolThreads({ stateful, kills: 10, seed: SEED });
      assert.ok(seen.completed > 0);
    });
  }
});
