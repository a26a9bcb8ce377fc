import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { pushUntilTaken } from '../pool/fixtures/counting.js';
import { assertAtRest, range, usePools } from '../pool/support.js';
import { until } from '../support/until.js';

const MB = 1024 * 1024;
const OPTIONS = { handler: new URL('../pool/fixtures/counting.js', import.meta.url), messages: 'values' };

describe('movable sessions', function () {
  this.timeout(3_600_000);
  const start = usePools();

  it('lose, double and reorder nothing: 10,000 of them under steps and pushes, through 100 reloads', async () => {
    const [SESSIONS, RELOADS, CALLERS] = [10_000, 100, 8];
    const { pool, errors, warnings } = await start(OPTIONS);
    const open = (i) => pool.open({ id: `s${i}`, metadata: { next: `s${(i + 1) % SESSIONS}` } });
    const all = (await Promise.all(range(0, SESSIONS - 1).map(open))).map((session) => ({ session, sent: 0, read: 0 }));
    const reading = all.map(async (each) => {
      for await (const count of each.session) assert.equal(count, ++each.read);
    });

    let isLoading = true;
    const callers = range(0, CALLERS - 1).map(async (first) => {
      for (let i = first; isLoading; i = i + CALLERS < SESSIONS ? i + CALLERS : first) {
        const { session } = all[i];
        const n = ++all[i].sent;
        await session.send({ from: 'send', n });
        await pushUntilTaken(() => pool.push(session.id, { from: 'push', n }));
        await sleep(10);
      }
    });
    for (let reload = 0; reload < RELOADS; reload++) await pool.reload();
    isLoading = false;
    await Promise.all(callers);

    const hasAll = ({ sent, read }, i) => read === 2 * sent + all.at(i - 1).sent;
    await until(() => errors.length > 0 || all.every(hasAll), 'the last replies', 60_000);
    assert.deepEqual([errors, warnings], [[], []]);
    await Promise.all([...all.map(({ session }) => session.close()), ...reading]);
    const { moves, steps } = await pool.stats();
    console.log(`      ${moves} moves, ${steps.sent} steps sent and ${steps.pushed} pushed`);
    assert.ok(all.every(hasAll) && all.every(({ sent }) => sent > 0));
    assert.equal(moves, SESSIONS * RELOADS);
    await assertAtRest(pool);
  });

  it('outlive a handler that leaks 1 KB a step, for 10 million steps in level memory', async () => {
    const [SESSIONS, STEPS] = [100, 10_000_000];
    const { pool, errors } = await start({ ...OPTIONS, data: 1024, recycleAboveBytes: 100 * MB });
    const sessions = await Promise.all(range(1, SESSIONS).map(() => pool.open()));
    /** The most resident memory in each fifth of the run. */
    const peaks = Array(5).fill(0);
    await Promise.all(
      sessions.map(async (session, index) => {
        for (let n = 1; n <= STEPS / SESSIONS; n++) {
          assert.equal(await session.ask({ from: 'send', n }), n);
          const part = Math.floor(((n - 1) * SESSIONS * peaks.length) / STEPS);
          if (index === 0 && n % 50 === 0) peaks[part] = Math.max(peaks[part], process.memoryUsage.rss());
        }
      }),
    );
    const { recycledHandlers } = await pool.stats();
    console.log(
      `      ${recycledHandlers} recycles; peaks of ${peaks.map((bytes) => Math.round(bytes / MB)).join(', ')} MB`,
    );
    assert.deepEqual(errors, []);
    assert.ok(recycledHandlers > 30 && peaks.at(-1) < 1.5 * Math.max(...peaks.slice(0, 2)));
    await Promise.all(sessions.map((session) => session.close()));
    await assertAtRest(pool);
  });
});
