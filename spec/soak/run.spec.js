import assert from 'node:assert/strict';
import { once } from 'node:events';
import { HandlerPool } from 'sepal';
import { deferred, noop } from '#lib/async.js';
import { settingsOf } from '#lib/soak/options.js';
import { Recorder } from '#lib/soak/recorder.js';
import { Run } from '#lib/soak/run.js';
import { inline } from './support.js';

const DURATION_MS = 400;
const handler = inline('export default async function* () { process.exit(7); }');
const startPool = () => HandlerPool.start({ handler, size: 1, freezeTimeoutMs: Infinity });

describe('a timed run under chaos', () => {
  let pool;
  beforeEach(async () => (pool = await startPool()));
  afterEach(() => pool.destroy());

  /** Its clock gains a millisecond with each turn, and every fault is `fault`. Resolves to its record. */
  async function run(fault, onTurn) {
    let nowMs = 0;
    const target = {
      pools: () => ({ '': pool }),
      faults: { 'killed-handler': fault },
      drive: async () => onTurn(++nowMs),
    };
    const settings = settingsOf({ durationMs: DURATION_MS, chaos: true, concurrency: 1, seed: 1, snapshots: false });
    const recorder = new Recorder(target, { mode: 'soak', thresholds: settings.thresholds });
    Object.defineProperty(recorder, 'elapsedMs', { get: () => nowMs });
    await new Run(settings, target, recorder).run();
    recorder.stop();
    return recorder.record();
  }

  it('keeps up its load during a long fault, and says if the fault fails', async () => {
    const fault = deferred();
    const { findings, ended } = await run(
      () => fault.promise,
      (nowMs) => void (nowMs === DURATION_MS - 10 && fault.reject(new Error('no room'))),
    );
    assert.equal(ended, 'finished');
    assert.equal(findings[0].message, 'The fault killed-handler failed: no room');
  });

  it('sees a thread die in a pool that a fault brought', async () => {
    const [first, second] = [pool, await startPool()];
    const { findings } = await run(
      async () => void (pool = second),
      async (nowMs) => {
        if (nowMs !== DURATION_MS / 4) return;
        await Promise.all([once(pool, 'threadExit'), pool.open().catch(noop)]);
      },
    ).finally(() => first.destroy());
    assert.equal(findings[0]?.kind, 'thread-died');
  });
});
