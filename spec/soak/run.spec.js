import assert from 'node:assert/strict';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { HandlerPool } from 'sepal';
import { deferred, noop } from '#lib/async.js';
import { settingsOf } from '#lib/soak/options.js';
import { targetOfPools } from '#lib/soak/load/pool-target.js';
import { Findings } from '#lib/soak/measure/record.js';
import { Recorder } from '#lib/soak/measure/recorder.js';
import { Run } from '#lib/soak/run.js';
import { judge } from '#lib/soak/judge/verdict.js';
import { inline, MB } from './support.js';

const DURATION_MS = 400;
const handler = inline('export default async function* () { process.exit(7); }');
const startPool = () => HandlerPool.start({ handler, size: 1, freezeTimeoutMs: Infinity });

/** Runs pools by the clock `now`, and resolves to the record. */
async function recordRun(pools, settings, now) {
  const findings = new Findings();
  const target = targetOfPools(pools, settings, findings);
  const recorder = new Recorder(target.subject, { mode: 'soak', thresholds: settings.thresholds }, undefined, findings);
  Object.defineProperty(recorder, 'elapsedMs', { get: now });
  await new Run(settings, target, recorder).run();
  target.subject.stop();
  return recorder.record();
}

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
    return recordRun(target, settings, () => nowMs);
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

describe('a run that is stopped with work in flight', () => {
  let pool;
  beforeEach(async () => (pool = await startPool()));
  afterEach(() => pool.destroy());

  /** A late session holds a large buffer, stops the run, and lets go after `windDown`. Resolves to the report. */
  async function run(windDown) {
    const stop = new AbortController();
    const held = new Set();
    let nowMs = 0;
    async function drive({ number, signal }) {
      nowMs++;
      if (number !== DURATION_MS - 10) return;
      held.add(Buffer.alloc(32 * MB));
      stop.abort();
      await once(signal, 'abort');
      await windDown();
      held.clear();
    }
    const target = { pools: () => ({ '': pool }), drive };
    const settings = settingsOf({ durationMs: DURATION_MS, concurrency: 1, snapshots: false, signal: stop.signal });
    return judge(await recordRun(target, settings, () => nowMs));
  }

  const mainBuffers = ({ series }) => series.find(({ owner, metric }) => owner === 'main' && metric === 'external');

  it('takes its last samples once the aborted sessions have let go', async () => {
    const report = await run(() => sleep(500));
    const { values } = mainBuffers(report);
    assert.equal(report.ended, 'interrupted');
    assert.ok(Math.max(...values.slice(-2)) < values[0] + 16 * MB, `${values.slice(-3)}`);
  });

  it('does not call it a leak if they are slow to', async () => {
    const stuck = deferred();
    const report = await run(() => stuck.promise).finally(stuck.resolve);
    assert.equal(report.ended, 'interrupted');
    assert.notEqual(mainBuffers(report).trend.verdict, 'leak');
    assert.equal(report.totals.durationMs, DURATION_MS - 9);
  });
});
