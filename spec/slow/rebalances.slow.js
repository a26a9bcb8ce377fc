import assert from 'node:assert/strict';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { writeSeededCheckpoint } from '#lib/model/checkpoint/seeded.js';
import { settledMb } from '../real/support.js';
import { until } from '../support/until.js';
import { PROMPT, range, slowed, Swarm } from '../swarm/support.js';

const OPTIONS = { maxTokens: 48 };

describe('twenty rebalances with ten sessions open', () => {
  const swarm = new Swarm();
  before(async () => {
    // Three blocks are 37 MB, so a range that is not freed shows.
    swarm.model = await mkdtemp(join(tmpdir(), 'sepal-spec-'));
    await writeSeededCheckpoint(swarm.model, { hidden_size: 512, intermediate_size: 1536 });
  });
  after(() => rm(swarm.model, { recursive: true }));
  afterEach(() => swarm.close());

  it('change no answer, and leave gauges and resident memory where they began', async () => {
    await swarm.start(['0:3', '3:6'], { wrapProcessor: slowed({ sampleMs: 2000 }) });
    const lever = await swarm.node('0:3');
    const mover = await swarm.node(3, { cooldownMs: 0 });
    const client = await swarm.client();
    const prompts = Array.from({ length: 10 }, (_, i) => `${i}: ${PROMPT}`);
    const answer = (prompt) => client.generate(prompt, OPTIONS).complete();
    const expected = await Promise.all(prompts.map(answer));
    const counts = { answers: 0, failovers: 0 };

    // The fast pinned node is sent to the other half. That leaves its own half weak, so the free node moves there.
    async function rebalance(times) {
      let moving = true;
      const load = prompts.map(async (prompt, i) => {
        while (moving === true) {
          const { tokenIds, failovers } = await answer(prompt);
          assert.deepEqual(tokenIds, expected[i].tokenIds);
          counts.answers++;
          counts.failovers += failovers;
        }
      });
      const moves = async () => {
        for (let i = 0; i < times; i++) {
          const weak = lever.blocks.start;
          await lever.move(range(weak === 0 ? '3:6' : '0:3'));
          await until(() => mover.state === 'online' && mover.blocks.start === weak, 'the node to move', 120_000);
        }
      };
      await Promise.all([...load, moves().finally(() => (moving = false))]);
      await swarm.atRest();
      return settledMb(swarm, client);
    }

    const before = await rebalance(4);
    const after = await rebalance(20);
    console.log(`      ${JSON.stringify({ ...counts, before, after })}`);
    assert.ok((await mover.stats()).moves >= 24);
    assert.ok(counts.failovers >= 20);
    assert.ok(after.inUse - before.inUse < 74, `resident memory grew by ${after.inUse - before.inUse} MB`);
  });
});
