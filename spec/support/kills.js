// Kills a pool's threads at random moments, through the public API.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { until } from './until.js';

/**
 * A thread that exits by itself is replaced after a pause that doubles each time, and its third exit makes the pool
 * unhealthy for 10 s. So each thread exits only twice, and a long run takes a new pool after `KILLS_PER_POOL` kills.
 */
const EXITS_PER_THREAD = 2;
export const KILLS_PER_POOL = 20;
/** Long enough for a busy machine. Whatever takes longer has hung. */
export const HANG_MS = 45_000;

const nameOf = ({ kind, index }) => `${kind} ${index}`;

export class Killer {
  kills = 0;
  /** What the last kill was, for messages. */
  last = 'no kill';
  #pool;
  #random;
  #canExit;
  #exits = new Map();
  #deaths = [];

  /** `canExit` lists the kinds of thread whose module exports the `onBroadcast` of fixtures/exit.js. */
  constructor(pool, random, canExit) {
    this.#pool = pool;
    this.#random = random;
    this.#canExit = canExit;
    pool.on('threadExit', (thread, reason) => this.#deaths.push({ thread, reason }));
  }

  chooseVictim() {
    const { threads } = this.#pool.health();
    const { kind, index } = threads[Math.floor(this.#random() * threads.length)];
    return { kind, index };
  }

  /** Kills the thread, sometimes its replacement too, and resolves when the pool is healthy again. */
  async kill(victim) {
    const [pool, random, name] = [this.#pool, this.#random, nameOf(victim)];
    const exits = this.#exits.get(name) ?? 0;
    const byExit = this.#canExit.includes(victim.kind) && exits < EXITS_PER_THREAD && random() < 0.5;
    const expected = [byExit ? 'THREAD_DIED' : 'THREAD_REPLACED'];
    this.last = `kill ${this.kills + 1}, of ${name} by ${byExit ? 'process.exit' : 'restart'}`;
    await sleep(random() * 40);
    if (byExit) {
      this.#exits.set(name, exits + 1);
      await pool.broadcast({ exit: name, afterChances: Math.floor(random() * 20) });
    } else await pool.restart(victim);
    await until(() => this.#deaths.length > 0, `${name} to exit`, HANG_MS);

    if (random() < 0.15) {
      const state = () => pool.health().threads.find((thread) => nameOf(thread) === name).state;
      await until(() => state() !== 'down', `the replacement of ${name}`, HANG_MS);
      await sleep(5 + random() * 100);
      this.last += ', and of its replacement';
      expected.push('THREAD_REPLACED');
      await pool.restart(victim);
    }
    const healed = () => this.#deaths.length >= expected.length && pool.health().healthy;
    await until(healed, 'the pool to be healthy', HANG_MS);
    assert.deepEqual(
      this.#deaths.splice(0).map(({ thread, reason }) => `${nameOf(thread)}: ${reason.code}`),
      expected.map((code) => `${name}: ${code}`),
    );
    this.kills += expected.length;
  }

  /** Calls `round(victim)` until there have been `count` kills. A failure says which kill it followed. */
  async repeat(count, round) {
    try {
      while (this.kills < count) await round(this.chooseVictim());
    } catch (cause) {
      throw new Error(`After ${this.last}: ${cause.message}`, { cause });
    }
  }
}

/** Repeats each of `jobs` side by side while `action` runs, then waits for the last call of each. */
export async function underLoad(jobs, action) {
  const failures = [];
  let stopped = false;
  let running = jobs.length;
  const repeat = async (job) => {
    while (!stopped) await job();
  };
  for (const job of jobs) {
    repeat(job)
      .catch((error) => failures.push(error))
      .finally(() => running--);
  }
  try {
    await action();
  } finally {
    stopped = true;
  }
  await until(() => running === 0 || failures.length > 0, 'the work in flight to end', HANG_MS);
  if (failures.length > 0) throw failures[0];
}

/** Call it when no task is in flight. */
export async function assertOneOutcomeEach(pool) {
  const { counts } = (await pool.stats()).scheduler;
  const outcomes = counts.completed + counts.failed + counts.cancelled + counts.timedOut;
  assert.equal(counts.admitted, outcomes, `admitted tasks and outcomes differ in ${JSON.stringify(counts)}`);
}
