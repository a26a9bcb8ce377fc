import assert from 'node:assert/strict';
import { soak } from 'sepal/soak';
import { faultPlan } from '#lib/soak/plan.js';
import { FINDING_VERDICTS } from '#lib/soak/report/types.js';
import { inline, MB, temporaryFolder } from './support.js';

const ECHO = new URL('./corpus/clean/echo.js', import.meta.url);
const kinds = ({ findings }) => findings.map(({ kind }) => kind);
/** Whatever is worse than a run that is too short. */
const complaints = ({ findings }) =>
  findings.filter(({ kind }) => !['clean', 'inconclusive'].includes(FINDING_VERDICTS[kind]));

describe('soak', function () {
  this.timeout(120_000);
  const temporary = temporaryFolder();

  it('finds nothing in Sepal under every scenario and every fault', async () => {
    const scenarios = ['churn', 'long', 'pushes', 'slow-readers', 'overload'];
    const report = await soak({ scenarios, chaos: true, sessions: 800, seed: 1 });
    assert.deepEqual(complaints(report), []);
    assert.equal(report.totals.failedSessions, 0);
    assert.deepEqual(new Set(Object.values(report.held)), new Set([0]));
    const { counts } = report.faults;
    assert.equal(Object.values(counts).filter((count) => count > 0).length, 9, JSON.stringify(counts));
    for (const code of ['SESSION_CLOSED', 'SESSION_ABORTED', 'READER_LEFT', 'HANDLER_RETURNED', 'HANDLER_FAILED']) {
      assert.ok(report.totals.ends[code] > 0, code);
    }
    const heaps = report.series.filter(({ metric }) => metric === 'heap');
    const spared = heaps.filter(({ restarts }) => restarts.length === 0).map(({ owner }) => owner);
    for (const owner of ['main', 'handler 0', 'processor 0']) assert.ok(spared.includes(owner), owner);
    assert.ok(heaps.length > spared.length);
  });

  for (const fault of ['doubled-step', 'lost-step', 'misrouted-push', 'wrong-reply', 'hang', 'thread-died']) {
    it(`names a planted ${fault}`, async () => {
      const handler = new URL(`./fixtures/faulty.js?fault=${fault}`, import.meta.url);
      const hangTimeoutMs = fault === 'hang' ? 500 : undefined;
      const report = await soak({ handler, echo: true, sessions: 50, seed: 1, hangTimeoutMs, snapshots: false });
      assert.equal(report.exitCode, 1);
      assert.ok(kinds(report).includes(fault), report.headline);
    });
  }

  describe('with a handler that is still running after its session', () => {
    const lingering = (wait) =>
      inline(`export default async function* (session) {
        try { for await (const step of session) yield step.payload; }
        finally { if (session.id.startsWith('surge')) await new Promise((resolve) => ${wait}); }
      }`);
    const options = { sessions: 50, scenarios: ['churn'], snapshots: false };

    it("waits for a slow one, past the pool's default limit, and samples none of it", async () => {
      const report = await soak({ ...options, handler: lingering('setTimeout(resolve, 6500)') });
      assert.deepEqual(complaints(report), []);
      const { values } = report.series.find(({ metric }) => metric === 'lingering');
      assert.ok(values[0] <= 16, `${values}`);
    });

    it('calls it a zombie after the hang timeout', async () => {
      const report = await soak({ ...options, handler: lingering('{}'), hangTimeoutMs: 1000 });
      assert.equal(report.verdict, 'wrong');
      assert.match(report.findings.find(({ kind }) => kind === 'zombie').message, /still running 1000 ms after/);
    });
  });

  it('expects no reply of a handler, and calls a short run too short', async () => {
    const handler = inline('export default async function* (session) { for await (const step of session); }');
    const report = await soak({ handler, sessions: 50 });
    assert.deepEqual([report.exitCode, kinds(report)], [3, ['too-little-data']]);
  });

  it('fills a free list before the first sample, unless the load is capped', async () => {
    const handler = inline(`const free = [];
      export default async function* (session) {
        const scratch = free.pop() ?? Buffer.alloc(${MB / 16});
        try { for await (const step of session) yield step.payload; } finally { free.push(scratch); }
      }`);
    const externalOf = async (options) => {
      const { series } = await soak({ handler, handlers: 1, sessions: 50, snapshots: false, ...options });
      return series.find(({ owner, metric }) => owner === 'handler 0' && metric === 'external').values;
    };
    const [surged, capped] = [await externalOf({}), await externalOf({ concurrency: 8 })];
    assert.ok(surged[0] > Math.max(...capped) + 4 * MB, `${surged} against ${capped}`);
  });

  it('does not pass a handler that fails most sessions, or does not load', async () => {
    const failing = await soak({
      handler: inline('export default function () { throw new Error("no"); }'),
      sessions: 50,
    });
    assert.equal(failing.exitCode, 4);
    assert.match(failing.headline, /sessions that were left to finish failed. The first: HANDLER_FAILED: no/);
    const broken = await soak({ handler: inline('throw new Error("broken")') });
    assert.equal(broken.exitCode, 4);
    assert.match(broken.headline, /could not start.*broken/);
  });

  it('calls a thread that runs out of heap a leak, and names the variable', async () => {
    const handler = new URL('./fixtures/hoarding.js', import.meta.url);
    const workload = inline(`export const setup = () => ({ maxHeapMb: 24, size: 1 });
      export default async ({ pool, signal }) => (await pool.open({ signal })).close();`);
    const report = await soak({ handler, workload, sessions: 1e6, concurrency: 8, snapshots: temporary.path });
    assert.deepEqual([report.verdict, report.ended], ['leak', 'stopped-early']);
    assert.equal(report.findings.find(({ kind }) => kind === 'out-of-memory').suspects[0].variable, 'hoard');
  });

  it('stops before a fast leak takes the machine', async () => {
    const handler = inline('const all = []; export default async function* () { all.push(Buffer.alloc(2 ** 18, 1)); }');
    const report = await soak({ handler, rate: 400, maxGrowthBytes: 64 * MB, snapshots: false });
    assert.deepEqual([report.verdict, report.ended], ['leak', 'stopped-early']);
  });

  it("sends every step to the user's processor", async () => {
    const processor = inline('export default () => { throw new Error("reached"); }');
    assert.match(
      (await soak({ processor, sessions: 50, scenarios: ['slow-readers'] })).headline,
      /TASK_FAILED: reached/,
    );
  });

  describe('with a workload', () => {
    afterEach(() => delete globalThis.seen);

    it('repeats its draws for a seed, keeps to the concurrency, and tears down', async () => {
      const workload = inline(`let running = 0;
        export const setup = () => ({ handler: '${ECHO}', size: 1 });
        export const teardown = () => { seen.tornDown = true; };
        export default async ({ pool, random }) => {
          seen.draws.push(random());
          seen.most = Math.max(seen.most, ++running);
          await (await pool.open()).close();
          running--;
        };`);
      const run = async (seed) => {
        const seen = (globalThis.seen = { draws: [], most: 0 });
        assert.equal((await soak({ workload, seed, sessions: 20, concurrency: 3 })).totals.sessions, 20);
        return seen;
      };
      const first = await run(7);
      assert.deepEqual([first.most, first.tornDown, new Set(first.draws).size], [3, true, 20]);
      assert.deepEqual(await run(7), first);
      assert.notDeepEqual((await run(8)).draws, first.draws);
    });

    it('counts its calls, though it opens no session', async () => {
      const report = await soak({ workload: inline('export default () => {}'), sessions: 40 });
      assert.match(report.headline, /It had 40 sessions/);
    });

    it('takes its throw for a wrong reply', async () => {
      const report = await soak({ workload: inline('export default () => { throw new Error("2 is not 3"); }') });
      assert.deepEqual([report.verdict, report.headline], ['wrong', 'The workload threw: 2 is not 3']);
    });

    it('finds the sessions that it leaves open', async () => {
      const workload = inline(`export const setup = () => ({ zombieAfterMs: 1 });
        export default ({ pool }) => pool.open();`);
      const report = await soak({ workload, sessions: 5 });
      assert.deepEqual([report.exitCode, kinds(report), report.held.sessions], [1, ['still-held'], 5]);
    });
  });

  it('plans the same faults for the same seed', () => {
    const plan = (seed) =>
      faultPlan({ sessions: 1e6, durationMs: Infinity }, seed, ['killed-handler', 'frozen-handler']).map(
        ({ at, kind, random }) => [at, kind, random()],
      );
    assert.deepEqual(plan(1), plan(1));
    assert.notDeepEqual(plan(1), plan(2));
  });
});
