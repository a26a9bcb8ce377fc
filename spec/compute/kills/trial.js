import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { HandlerPool } from 'sepal';
import { assertAtRest, readAll } from '../../pool/support.js';
import { assertOneOutcomeEach, HANG_MS, Killer, underLoad } from '../../support/kills.js';
import { seeded } from '../../support/seed.js';
import { until } from '../../support/until.js';
import { createLedger, hasProfile, taskName } from './ledger.js';

const HANDLERS = 2;
const PROCESSORS = 2;
const SESSIONS = 8;

/** How each kind of work may end when no thread dies. */
const OUTCOMES = {
  plain: ['completed'],
  stream: ['completed'],
  'left stream': ['left'],
  named: ['completed', 'TASK_CANCELLED'],
  aborted: ['completed', 'TASK_CANCELLED'],
  reservation: ['reserved', 'BUDGET_FULL'],
};
const TASK_KINDS = ['plain', 'plain', 'stream', 'left stream', 'named', 'aborted'];

/** One pool, the load on it, and the checks. */
class Trial {
  /** How often each outcome of a task, and each error of a session, was seen. */
  seen = {};
  #pool;
  #ledger;
  #stateful;
  #random;

  constructor(pool, ledger, stateful, random) {
    this.#pool = pool;
    this.#ledger = ledger;
    this.#stateful = stateful;
    this.#random = random;
  }

  /** The jobs that make up the load. `victim` is the thread that is about to die, if any. */
  jobs(victim) {
    return [...Array.from({ length: SESSIONS }, () => () => this.#runSession(victim)), () => this.#cancelByName()];
  }

  async assertNothingLeft() {
    const { taskCount, submitter, starts, settled, profiles, handlerThreads, sessionsWithState } = this.#ledger;
    await assertAtRest(this.#pool);
    await assertOneOutcomeEach(this.#pool);
    const serials = Array.from({ length: Atomics.load(taskCount, 0) }, (_, serial) => serial);
    // A task whose handler has died has nobody to tell. Its session's error and the counts stand for it.
    const waits = (serial) =>
      handlerThreads.includes(submitter[serial]) && (!settled[serial] || (hasProfile(serial) && !profiles[serial]));
    await until(() => !serials.some(waits), 'every task to have an outcome', HANG_MS);
    await until(() => sessionsWithState.every((count) => count === 0), 'every state to be released', HANG_MS);
    const repeated = (counts) => serials.filter((serial) => counts[serial] > 1);
    assert.deepEqual(repeated(starts), [], 'tasks were given to predict twice');
    assert.deepEqual(repeated(profiles), [], 'tasks had two outcomes');
  }

  #below(count) {
    return Math.floor(this.#random() * count);
  }

  #script() {
    const some = (most, make) => Array.from({ length: 1 + this.#below(most) }, make);
    const task = () => ({
      kind: TASK_KINDS[this.#below(TASK_KINDS.length)],
      slices: [1, 1, 2, 5][this.#below(4)],
      busyMs: [0, 0, 0, 1][this.#below(4)],
      priority: this.#below(3),
      abortAfterMs: this.#below(6),
    });
    const stateful = this.#stateful;
    return { stateful, reserveBytes: stateful ? 200 * this.#below(3) : 0, groups: some(3, () => some(3, task)) };
  }

  async #runSession(victim) {
    const stateLost = this.#stateful ? ['STATE_LOST'] : [];
    const sessionErrors = { handler: ['THREAD_DIED', 'THREAD_REPLACED'], processor: stateLost }[victim?.kind] ?? [];
    const taskErrors = victim?.kind === 'processor' ? ['PROCESSOR_DIED', ...stateLost] : [];
    const signal = this.#random() < 0.1 ? AbortSignal.timeout(this.#below(10)) : undefined;
    let replies;
    try {
      replies = await readAll(await this.#pool.open({ metadata: this.#script(), signal }));
    } catch (error) {
      if (signal?.aborted && error.status === 499) return;
      if (!sessionErrors.includes(error.code)) throw error;
      return this.#count(error.code);
    }
    assert.equal(replies.length, 1);
    for (const { kind, outcome } of JSON.parse(replies[0])) {
      assert.ok([...OUTCOMES[kind], ...taskErrors].includes(outcome), `"${kind}" ended with: ${outcome}`);
      this.#count(outcome);
    }
  }

  /** Any recent task will do: those without a name are not found. */
  async #cancelByName() {
    const serial = Atomics.load(this.#ledger.taskCount, 0) - this.#below(2 * SESSIONS);
    assert.match(await this.#pool.cancel(taskName(serial)), /^(not-found|cancelled|failed)$/);
    await sleep(1);
  }

  #count(outcome) {
    this.seen[outcome] = (this.seen[outcome] ?? 0) + 1;
  }
}

/**
 * Starts a pool, and kills its threads `kills` times under load. Everything is checked after each kill, because the
 * next one would clear away a task that hangs or a gauge that is stuck. Returns how often each outcome was seen.
 */
export async function killPoolThreads({ stateful, kills, seed }) {
  const ledger = createLedger(HANDLERS, PROCESSORS);
  const pool = await HandlerPool.start({
    handler: new URL('./handler.js', import.meta.url),
    data: ledger,
    size: HANDLERS,
    processor: {
      module: new URL(stateful ? './stateful.js' : './stateless.js', import.meta.url),
      data: ledger,
      count: PROCESSORS,
      maxBatchSize: 4,
      maxStreamParts: 2,
      ...(stateful && { budgetBytes: 600 }),
    },
  });
  try {
    // The kills have random numbers of their own, so they do not depend on how much load ran between them.
    const killer = new Killer(pool, seeded(seed), ['handler', 'processor']);
    const trial = new Trial(pool, ledger, stateful, seeded(~seed));
    await killer.repeat(kills, async (victim) => {
      await underLoad(trial.jobs(victim), () => killer.kill(victim));
      await underLoad(trial.jobs(), () => {}); // Each job runs once more, and now no session may break.
      await trial.assertNothingLeft();
    });
    return trial.seen;
  } finally {
    await pool.destroy();
  }
}
