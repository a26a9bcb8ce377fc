// SEPAL_KILLS lowers the number of kills, for a quick run.
import assert from 'node:assert/strict';
import { openCheckpoint } from 'sepal/model';
import { killPoolThreads } from '../compute/kills/trial.js';
import { assertOneOutcomeEach, Killer, KILLS_PER_POOL, underLoad } from '../support/kills.js';
import { SEED, seeded } from '../support/seed.js';
import { Swarm } from '../swarm/support.js';

const KILLS = Number(process.env.SEPAL_KILLS ?? 1000);
if (!Number.isSafeInteger(KILLS) || KILLS < 2 * KILLS_PER_POOL) {
  throw new Error(`SEPAL_KILLS must be an integer from ${2 * KILLS_PER_POOL}, not ${process.env.SEPAL_KILLS}`);
}

const PROMPTS = ['One and one is', 'The sea '.repeat(20), 'Tell me a story.'];
const ANSWER = { raw: true, maxTokens: 24 };
const KILL_CODES = ['THREAD_DIED', 'THREAD_REPLACED', 'PROCESSOR_DIED', 'STATE_LOST'];

/** Shares `total` kills between calls of `trial`, each with its own seed, and adds up the counts that they return. */
async function inRounds(total, trial) {
  const seen = {};
  for (let done = 0; done < total; done += KILLS_PER_POOL) {
    const counts = await trial({ kills: Math.min(KILLS_PER_POOL, total - done), seed: SEED * 10_000 + done });
    for (const [name, count] of Object.entries(counts)) seen[name] = (seen[name] ?? 0) + count;
  }
  console.log(`      ${JSON.stringify(seen)}`);
  return seen;
}

/** A node's handlers run Sepal's own module, so only its processor can be told to exit. */
async function killNodeThreads({ kills, seed }) {
  const model = await openCheckpoint('tiny');
  const swarm = new Swarm(model);
  try {
    const module = new URL('../swarm/fixtures/exiting.js', import.meta.url);
    const node = await swarm.node(model.config.blocks, { wrapProcessor: (processor) => ({ ...processor, module }) });
    const client = await swarm.client({ maxKeptSessions: 0 });
    const expected = await Promise.all(PROMPTS.map((prompt) => client.generate(prompt, ANSWER).complete()));
    const seen = { answers: 0, failovers: 0, refused: 0 };
    const jobs = (duringKill) =>
      PROMPTS.map((prompt, i) => async () => {
        const generation = client.generate(prompt, ANSWER);
        try {
          await generation.complete();
        } catch (error) {
          // A new request fails at once if its only node cannot open it. An answer under way must go on.
          if (!duringKill || generation.result.tokenIds.length > 0 || !KILL_CODES.includes(error.code)) throw error;
          seen.refused++;
          return;
        }
        const { tokenIds, failovers } = generation.result;
        assert.deepEqual(tokenIds, expected[i].tokenIds);
        if (!duringKill) assert.equal(failovers, 0);
        seen.answers++;
        seen.failovers += failovers;
      });

    const killer = new Killer(node.pool, seeded(seed), ['processor']);
    await killer.repeat(kills, async (victim) => {
      await underLoad(jobs(true), () => killer.kill(victim));
      await underLoad(jobs(false), () => {});
      assert.equal(node.state, 'online');
      await swarm.atRest();
      await assertOneOutcomeEach(node.pool);
    });
    return seen;
  } finally {
    await swarm.close();
  }
}

describe('Killing any one thread, at random moments under load', function () {
  this.timeout(KILLS * 10_000);
  const half = Math.ceil(KILLS / 2);

  it(`${half} times in a pool with state: it heals, ends each task once and holds nothing`, async () => {
    const seen = await inRounds(half, (round) => killPoolThreads({ ...round, stateful: true }));
    for (const outcome of ['completed', 'reserved', 'TASK_CANCELLED', 'STATE_LOST', 'THREAD_REPLACED']) {
      assert.ok(seen[outcome] > 0, `the load never met ${outcome}`);
    }
  });

  it(`${half} times in a pool without state: the same, and sessions outlive processors`, async () => {
    const seen = await inRounds(half, (round) => killPoolThreads({ ...round, stateful: false }));
    for (const outcome of ['completed', 'TASK_CANCELLED', 'PROCESSOR_DIED', 'THREAD_REPLACED']) {
      assert.ok(seen[outcome] > 0, `the load never met ${outcome}`);
    }
  });

  it(`${KILLS} times in a node: every answer has the right tokens, and the node holds nothing`, async () => {
    const { failovers } = await inRounds(KILLS, killNodeThreads);
    assert.ok(failovers > KILLS / 4, `only ${failovers} answers were hit`);
  });
});
