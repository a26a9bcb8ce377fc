import assert from 'node:assert/strict';
import PQueue from 'p-queue';
import { Swarm } from '../swarm/support.js';
import { openOrSkip, settledMb, SMALL } from '../real/support.js';

describe(`sessions of ${SMALL}`, () => {
  const swarm = new Swarm();
  before(async function () {
    swarm.model = await openOrSkip(this, SMALL);
  });
  after(() => swarm.close());

  it('leave resident memory level, over 5,000 on each of two nodes', async () => {
    await swarm.start(['0:15', '15:30'], { weights: 'q8_0' });
    const client = await swarm.client({ weights: 'q8_0' });
    const queue = new PQueue({ concurrency: 16 });
    const session = (i) => async () => {
      // Every other one is cancelled with a step in flight.
      for await (const _ of client.generate(`${i % 97} and`, { raw: true, maxTokens: 2 })) if (i % 2) break;
    };
    const levels = [];
    for (let round = 0; round < 12; round++) {
      await queue.addAll(Array.from({ length: 500 }, (_, i) => session(i)));
      await swarm.atRest();
      levels.push(await settledMb(swarm, client));
    }
    await swarm.close();
    const [resident, inUse] = ['resident', 'inUse'].map((key) => levels.map((level) => Math.round(level[key])));
    console.log(`      MB after each 500: ${resident.join(' ')}; in use: ${inUse.join(' ')}`);
    // One token's cache is 22 KB. Keeping that much of each session would add 75 MB between these two spans.
    const growth = Math.min(...inUse.slice(-3)) - Math.min(...inUse.slice(2, 5));
    assert.ok(growth < 30, `resident memory grew by ${growth} MB`);
  });
});
