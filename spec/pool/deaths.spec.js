import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { setImmediate } from 'node:timers/promises';
import { promisify } from 'node:util';
import { HandlerPool } from 'sepal';
import { until } from '../support/until.js';
import { ask, assertAtRest, inline, next, pushFrom, readAll, usePools } from './support.js';

const ECHO = 'export default async function* (s) { for await (const { payload } of s) yield payload }';

describe('a handler thread', () => {
  const start = usePools();

  it('that fills its heap never ends the process, wherever its limit falls', async () => {
    for (const maxHeapMb of [44, 50, 56, 62, 68, 74]) {
      const { open } = await start({ size: 1, maxHeapMb });
      const victim = await open('obey');
      await ask(victim, 'grow');
      await assert.rejects(next(victim), { code: 'OUT_OF_MEMORY' });
    }
  });

  const deaths = [
    ['exit', 'THREAD_DIED', /code:? 3/, {}],
    ['grow', 'OUT_OF_MEMORY', /memory/, { maxHeapMb: 48 }],
    ['spin', 'THREAD_FROZEN', /freezeTimeoutMs/, { freezeTimeoutMs: 1000 }],
  ];
  for (const [order, code, message, options] of deaths) {
    it(`that dies by "${order}" costs only its own sessions, and its replacement joins the mesh`, async () => {
      const { pool, open, exits, reports } = await start({ ...options, data: 'shared' });
      const [victim, survivor, bystander] = [await open('obey'), await open('pusher'), await pool.open()];
      assert.equal(await ask(victim, order), order);
      for (const session of [victim, bystander]) await assert.rejects(next(session), { code, message });
      assert.equal(pool.health().healthy, false);
      const meanwhile = await pool.open({ id: 'old' });
      assert.equal(meanwhile.handlerIndex, survivor.handlerIndex);

      await until(() => pool.health().healthy, 'the replacement');
      const [pusher, fresh] = [await open('pusher'), await pool.open({ id: 'new' })];
      assert.deepEqual([pusher.handlerIndex, fresh.handlerIndex], [victim.handlerIndex, victim.handlerIndex]);
      assert.deepEqual(await pushFrom(pusher, ['old', 'a']), ['delivered']);
      assert.deepEqual(await pushFrom(survivor, ['new', 'b']), ['delivered']);
      assert.deepEqual(exits, [[victim.handlerIndex, code]]);
      assert.equal(reports.filter(({ data }) => data === 'shared').length, 3, 'setup runs for a replacement too');
      await Promise.all([survivor, meanwhile, pusher, fresh].map((session) => session.close()));
      await assertAtRest(pool);
    });
  }

  it('is not taken for frozen while it works through many short steps', async () => {
    const { open, exits } = await start({ size: 1, freezeTimeoutMs: 800 });
    const sessions = await Promise.all(Array.from({ length: 80 }, () => open('slow', { ms: 20, busy: true })));
    assert.deepEqual(await Promise.all(sessions.map((session) => ask(session, 'x'))), Array(80).fill('x'));
    assert.deepEqual(exits, []);
  });

  it('is not terminated in the middle of a short start, which could abort the process', async () => {
    const [BEGUN, GO, LOADED] = [0, 1, 2];
    const cells = new Int32Array(new SharedArrayBuffer(12));
    const handler = inline(`export async function setup(cells) {
      if (Atomics.add(cells, ${BEGUN}, 1) !== 1) return;
      Atomics.wait(cells, ${GO}, 0);
      await import('data:text/javascript,export default 1');
      Atomics.store(cells, ${LOADED}, 1);
    }; ${ECHO}`);
    const { pool } = await start({ handler, data: cells, size: 1 });
    await pool.restart({ kind: 'handler', index: 0 });
    await until(() => Atomics.load(cells, BEGUN) === 2, 'the second start');
    const restarted = pool.restart({ kind: 'handler', index: 0 });
    await setImmediate(); // A terminate that does not wait has been made by now.
    Atomics.store(cells, GO, 1);
    Atomics.notify(cells, GO);
    await restarted;
    assert.equal(cells[LOADED], 1);
  });

  it('is waited for by an open, for a bounded time, and is unhealthy if it keeps dying', async () => {
    const starts = new Int32Array(new SharedArrayBuffer(4));
    const handler = inline(`export function setup(n) { if (Atomics.add(n, 0, 1) > 1) throw new Error('no') }; ${ECHO}`);
    const { pool, exits } = await start({ handler, data: starts, size: 1, openTimeoutMs: 2000 });
    await pool.restart({ kind: 'handler', index: 0 });
    assert.equal(await ask(await pool.open(), 'back'), 'back');
    await pool.restart({ kind: 'handler', index: 0 });
    await assert.rejects(pool.open(), { code: 'NO_HANDLER', status: 503 });
    await until(() => pool.health().threads[0].failing, 'it to count as failing');
    assert.ok(exits.length < 12, 'restarts back off');
    await assertAtRest(pool);
  });

  describe('with zombies', () => {
    it('counts and names one that ignores the end of its session', async () => {
      const { pool, open, warnings } = await start({ size: 1, zombieAfterMs: 50 });
      const session = await open('obey', {}, { id: 'walker' });
      await ask(session, 'hang');
      session.abort();
      await until(() => warnings.length > 0, 'the warning');
      assert.deepEqual([warnings[0].code, warnings[0].sessionId], ['ZOMBIE_SESSION', 'walker']);
      assert.equal((await pool.stats()).gauges.zombies, 1);
    });

    it('releases a caller that waits in close', async () => {
      const { open, warnings } = await start({ size: 1, closeGraceMs: 100, zombieAfterMs: 50 });
      const session = await open('stuckInFinally');
      await session.close();
      await assert.rejects(next(session), { code: 'CLOSE_TIMEOUT', status: 504 });
      await until(() => warnings.some(({ code }) => code === 'ZOMBIE_SESSION'), 'the warning');
    });

    it('is drained and replaced past the limit, and opens never wait for that', async () => {
      const { pool, open, exits, reports } = await start({ size: 1, zombieAfterMs: 20, maxZombies: 2 });
      const old = await pool.open({ id: 'old' });
      for (const zombie of await Promise.all([0, 1, 2].map(() => open('stuckInFinally')))) zombie.abort();
      await until(async () => (await pool.stats()).recycledHandlers === 1, 'the drain');
      const fresh = await open('pusher');
      assert.deepEqual(await pushFrom(fresh, ['old', 'across']), ['delivered']);
      assert.equal(await next(old), 'across');
      await Promise.all([old.close(), fresh.close()]);
      await until(() => exits.length > 0 && reports.some(({ teardown }) => teardown), 'the old thread to go');
      assert.deepEqual(exits, [[0, 'THREAD_REPLACED']]);
      await assertAtRest(pool);
    });
  });

  it('is drained and replaced when it holds too much after a collection', async () => {
    const { pool, open, exits, warnings } = await start({ size: 1, recycleAboveBytes: 60 << 20, drainTimeoutMs: 50 });
    const session = await open('obey');
    await session.send('hoard');
    await assert.rejects(readAll(session), { code: 'THREAD_REPLACED', message: /drainTimeoutMs/ });
    await until(() => exits.length === 1 && pool.health().healthy, 'the replacement');
    assert.match(warnings[0].message, /recycleAboveBytes/);
    assert.equal((await pool.stats()).recycledHandlers, 1);
  });

  it('is replaced again while the one before it still drains', async () => {
    const { pool, open } = await start({ size: 1, recycleAboveBytes: 60 << 20 });
    for (const recycled of [1, 2]) {
      await (await open('obey')).send('hoard');
      await until(async () => (await pool.stats()).recycledHandlers === recycled, 'the recycling');
    }
    await open('obey');
    assert.deepEqual(
      (await pool.stats()).handlers.map(({ sessions }) => sessions),
      [1, 1, 1],
    );
  });

  it('gets each broadcast once', async () => {
    const { pool, reports } = await start({ size: 3 });
    await pool.broadcast({ level: 2 });
    await assert.rejects(
      pool.broadcast(() => {}),
      { status: 400 },
    );
    await pool.close();
    await until(() => reports.filter(({ teardown }) => teardown).length === 3, 'the last reports');
    assert.deepEqual(
      reports.filter(({ broadcast }) => broadcast),
      Array.from({ length: 3 }, () => ({ broadcast: { level: 2 } })),
    );
  });

  describe('that cannot start', () => {
    const failures = {
      'is missing': [{ handler: './no-such-handler.js' }, /no-such-handler\.js.*Cannot find module/],
      throws: [{ handler: inline('throw new Error("bad day")') }, /data:text.*: bad day/],
      'has no default export': [{ handler: inline('export const x = 1') }, /default export must be a function/],
      'fails in setup': [{ handler: inline(`export const setup = () => nope; ${ECHO}`) }, /nope is not defined/],
      exits: [{ handler: inline('process.exit(9)') }, /code:? 9/],
      hangs: [{ handler: inline('await new Promise(() => {})'), startTimeoutMs: 300 }, /data:text.*300 ms/],
      spins: [{ handler: inline('for (;;);'), startTimeoutMs: 300 }, /startTimeoutMs/],
      'is given data that cannot be cloned': [{ handler: inline(ECHO), data: () => {} }, /could not be cloned/],
    };
    for (const [what, [options, message]] of Object.entries(failures)) {
      it(`fails the pool's start if its module ${what}`, () =>
        assert.rejects(HandlerPool.start({ size: 1, ...options }), { code: 'START_FAILED', message }));
    }

    it('is never tried with bad options', async () => {
      const handler = inline(ECHO);
      await assert.rejects(HandlerPool.start({ handler, size: 0 }), { status: 400, message: /size must be/ });
      await assert.rejects(HandlerPool.start({ handler, idleTimeout: 5 }), { message: /Unknown option "idleTimeout"/ });
      await assert.rejects(HandlerPool.start({}), { message: /handler must be/ });
    });
  });
});

describe('closing a pool', () => {
  const start = usePools();

  it('runs queued steps, then every teardown', async () => {
    const { pool, open, reports } = await start();
    const session = await open('slow', { ms: 20 });
    await Promise.all([...'abc'].map((body) => session.send(body)));
    await Promise.all([pool.close(), pool.close()]);
    assert.deepEqual(await readAll(session), [...'abc']);
    await assert.rejects(session.send('d'), { code: 'POOL_CLOSED' });
    await until(() => reports.filter(({ teardown }) => teardown).length === 2, 'both teardowns');
  });

  it('ends by its deadline with a handler in a busy loop, and starts no replacement', async () => {
    const { pool, open, reports } = await start({ freezeTimeoutMs: Infinity });
    const [spinning, dying] = [await open('obey'), await open('obey')];
    await ask(spinning, 'spin');
    void dying.send('exit');
    await pool.close({ timeoutMs: 500 });
    await assert.rejects(next(spinning), { code: 'POOL_CLOSED' });
    assert.equal(reports.filter(({ setup }) => setup !== undefined).length, 2);
  });

  it('is cut short by destroy', async () => {
    const { pool, open } = await start({ size: 1, closeTimeoutMs: Infinity });
    await ask(await open('obey'), 'hang');
    await Promise.all([pool.close(), pool.destroy()]);
    assert.equal(pool.health().threads[0].state, 'stopped');
  });

  it('leaves nothing that keeps the process alive, and prints nothing', async () => {
    const script = `
      import { HandlerPool } from 'sepal';
      const pool = await HandlerPool.start({ handler: ${JSON.stringify(inline(`setInterval(() => {}, 5); ${ECHO}`))} });
      await (await pool.open()).send('x');
      await pool.close();`;
    const output = await promisify(execFile)(process.execPath, ['--input-type=module', '-e', script], {
      timeout: 20_000,
    });
    assert.deepEqual({ ...output }, { stdout: '', stderr: '' });
  });
});
