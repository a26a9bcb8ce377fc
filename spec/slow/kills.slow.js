import assert from 'node:assert/strict';
import { readdirSync } from 'node:fs';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { writeSeededCheckpoint } from '#lib/model/checkpoint/seeded.js';
import { openCheckpoint } from 'sepal/model';
import { startBlocks } from '../model/support/blocks.js';
import { assertSame, noise } from '../model/support/values.js';
import { until } from '../support/until.js';

const KILLS = 200;
const WARM_UP_KILLS = 40;
const MB = 2 ** 20;
const PROCESSOR = { kind: 'processor', index: 0 };
/** Cheap to run, with a large cache: each token takes 32 kB, so one slice that leaks is 2 MB. */
const SHAPE = { num_hidden_layers: 1, num_attention_heads: 32, num_key_value_heads: 32, head_dim: 128 };

setFlagsFromString('--expose-gc');
const gc = runInNewContext('gc');

const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

describe("Killing the model's processor", () => {
  let folder, blocks;
  beforeEach(async function () {
    if (process.platform !== 'linux') this.skip(); // Threads are counted in /proc.
    folder = await mkdtemp(join(tmpdir(), 'sepal-kills-'));
    await writeSeededCheckpoint(folder, SHAPE);
    blocks = await startBlocks(await openCheckpoint(folder), { threads: 2 });
  });
  afterEach(async () => {
    await blocks?.close();
    if (folder) await rm(folder, { recursive: true });
  });

  const state = () => blocks.pool.health().threads.find(({ kind }) => kind === 'processor').state;

  async function once(hidden) {
    const { session, run } = await blocks.open();
    return run(hidden).finally(() => session.abort());
  }

  it(`${KILLS} times, at random moments, leaves memory and the thread count level`, async () => {
    const expected = await once(noise(4 * 64));
    const hidden = noise(130 * 64);
    const phases = { starting: 0, ready: 0 };
    const samples = [];
    let lifeMs = 100;

    async function killDuringWork() {
      const stop = new AbortController();
      const load = [0, 1].map(async () => {
        while (!stop.signal.aborted) {
          await once(hidden).catch((error) => assert.match(error.code, /^(PROCESSOR_DIED|STATE_LOST)$/));
        }
      });
      await sleep(Math.random() * 100);
      stop.abort();
      await kill();
      return load;
    }

    async function kill() {
      phases[state()]++;
      await blocks.pool.restart(PROCESSOR);
      await until(() => state() !== 'down', 'a replacement');
    }

    while (phases.starting + phases.ready < WARM_UP_KILLS + KILLS) {
      const load = await killDuringWork();
      await sleep(Math.random() * lifeMs);
      await kill();
      const startMs = performance.now();
      await until(() => state() === 'ready', 'a processor that is ready');
      lifeMs = performance.now() - startMs;
      await Promise.all(load);
      assertSame(await once(noise(4 * 64)), expected);
      if (phases.starting + phases.ready < WARM_UP_KILLS) continue;
      gc();
      samples.push({ bytes: process.memoryUsage.rss(), threads: readdirSync('/proc/self/task').length });
    }

    const [first, last] = [samples.slice(0, 10), samples.slice(-10)];
    const [bytes, threads] = ['bytes', 'threads'].map((key) =>
      [first, last].map((part) => median(part.map((each) => each[key]))),
    );
    console.log(
      `      kills ${JSON.stringify(phases)}, MB ${bytes.map((each) => Math.round(each / MB)).join(' to ')}, threads ${threads.join(' to ')}`,
    );
    assert.ok(phases.starting > KILLS / 4 && phases.ready > KILLS / 4);
    assert.equal(threads[1], threads[0]);
    assert.ok(bytes[1] - bytes[0] < 12 * MB);
  });
});
