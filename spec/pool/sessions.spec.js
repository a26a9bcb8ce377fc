import assert from 'node:assert/strict';
import { getEventListeners } from 'node:events';
import { SepalError } from 'sepal';
import { until } from '../support/until.js';
import { ask, assertAtRest, next, readAll, usePools } from './support.js';

describe('sessions', () => {
  const start = usePools();

  it('spread evenly, and an id that is open is refused', async () => {
    const { pool } = await start({ size: 3 });
    const sessions = await Promise.all(Array.from({ length: 30 }, (_, i) => pool.open({ id: `s${i}` })));
    assert.deepEqual(
      (await pool.stats()).handlers.map(({ gauges }) => gauges.ownedSessions),
      [10, 10, 10],
    );
    await assert.rejects(pool.open({ id: 's7' }), { code: 'SESSION_EXISTS', status: 409 });
    assert.equal(await ask(sessions[7], 'still mine'), 'still mine');
  });

  it('can reuse an id at once, and the earlier end never reaches the later one', async () => {
    const { pool, open } = await start({ size: 3 });
    const pusher = await open('pusher');
    for (let round = 0; round < 300; round++) {
      const session = await pool.open({ id: 'same' });
      assert.equal(await ask(pusher, JSON.stringify([['same', `p${round}`]])), '["delivered"]');
      assert.equal(await next(session), `p${round}`);
      if (round % 2) session.abort();
      else await session.close();
    }
    await pusher.close();
    await assertAtRest(pool);
  });

  it('run steps that were sent in the same tick as the close, and keep every reply', async () => {
    const { pool, open } = await start();
    const session = await pool.open();
    await Promise.all([session.send('a'), session.send(Buffer.from('é')), session.send(''), session.close()]);
    await assertAtRest(pool);
    assert.deepEqual(await readAll(session), ['a', 'é', '']);

    const counter = await open('count');
    await Promise.all([counter.send('a'), counter.send('b'), counter.close()]);
    assert.deepEqual(await readAll(counter), ['2'], 'a handler may go on working after its loop');
  });

  it('reach one release by every kind of end, and say which it was', async () => {
    const { pool, open, reports, errors } = await start();
    const ends = {
      SESSION_CLOSED: (session) => session.close(),
      SESSION_ABORTED: (session) => session.abort('bored'),
      HANDLER_RETURNED: (session) => session.send('return').then(() => readAll(session)),
      HANDLER_FAILED: (session) => session.send('throw').then(() => assert.rejects(readAll(session))),
      READER_LEFT: async (session) => {
        await session.send('hello');
        for await (const _ of session) break;
      },
    };
    for (const [code, end] of Object.entries(ends)) {
      const session = await open('obey', { watch: true }, { id: code });
      await end(session);
      await assert.rejects(session.send('late'), { code });
      await until(() => reports.filter(({ id }) => id === code).length === 2, `the reports of ${code}`);
      assert.equal(reports.find(({ id, reason }) => id === code && reason).reason, code);
    }
    await assertAtRest(pool);
    assert.deepEqual((await pool.stats()).sessions, {
      opened: 5,
      ended: Object.fromEntries(Object.keys(ends).map((code) => [code, 1])),
    });
    assert.deepEqual(errors, [['HANDLER_FAILED', 'HANDLER_FAILED']]);

    await open('obey', { watch: true }, { id: 'last' });
    await pool.close();
    await until(() => reports.some(({ id, reason }) => id === 'last' && reason === 'POOL_CLOSED'), 'the last report');
  });

  it("give a handler's throw as the cause, after the replies before it", async () => {
    const { open } = await start({ size: 1 });
    const session = await open('obey');
    assert.equal(await ask(session, 'throw'), 'throw');
    const error = await next(session).catch((thrown) => thrown);
    assert.ok(error instanceof SepalError && error.cause instanceof TypeError);
    assert.deepEqual(
      [error.status, error.message, error.cause.code, error.cause.cause],
      [500, 'broken', 'E_MINE', 'root'],
    );
    assert.match(error.cause.stack, /scripted\.js/);

    const outcomes = {
      teapot: { code: 'HANDLER_FAILED', status: 418 },
      number: { status: 500, message: /A reply must be a Uint8Array or a string, not 7/ },
      run: { code: 'NO_PROCESSOR' },
    };
    for (const [order, expected] of Object.entries(outcomes)) {
      const other = await open('obey');
      await other.send(order);
      await assert.rejects(readAll(other), expected);
    }
  });

  it('discard replies on abort, and give the reader the reason', async () => {
    const { pool } = await start({ size: 1 });
    const controller = new AbortController();
    const session = await pool.open({ signal: controller.signal });
    await session.send('unread');
    await until(async () => (await pool.stats()).gauges.queuedReplies === 1, 'the reply');
    controller.abort('why not');
    await assert.rejects(next(session), { code: 'SESSION_ABORTED', status: 499, cause: 'why not' });
    await assert.rejects(pool.open({ signal: controller.signal }), { code: 'SESSION_ABORTED' });

    const early = new AbortController();
    const opening = pool.open({ signal: early.signal });
    early.abort();
    await assert.rejects(opening, { code: 'SESSION_ABORTED' });
    await assertAtRest(pool);
  });

  it('end when idle, but not while a step runs', async () => {
    const { pool, open } = await start({ size: 1, idleTimeoutMs: 300 });
    const session = await open('slow', { ms: 700 });
    assert.equal(await ask(session, 'long'), 'long');
    await assert.rejects(next(session), { code: 'IDLE_TIMEOUT', status: 408 });
    await assertAtRest(pool);
  });

  it('end at their lifetime, even in the middle of a step', async () => {
    const { pool, open } = await start({ size: 1, lifetimeMs: 200 });
    const session = await open('interruptible');
    await session.send('long');
    await assert.rejects(readAll(session), { code: 'LIFETIME_EXCEEDED' });
    await assertAtRest(pool);
  });

  it('stay open after an interrupt, which reaches one step only', async () => {
    const { open } = await start({ size: 1 });
    const session = await open('interruptible');
    for (let round = 0; round < 200; round++) {
      await session.send('long');
      if (round % 2) session.interrupt(); // Before the handler has started on it.
      assert.equal(await next(session), 'started');
      if (round % 2 === 0) session.interrupt();
      assert.equal(await next(session), 'STEP_INTERRUPTED');
    }
    assert.deepEqual([await ask(session, 'short'), await next(session)], ['started', 'finished']);
  });

  it('leave a buffer alone unless asked to transfer it', async () => {
    const { pool, open } = await start({ size: 1 });
    const session = await pool.open();
    for (const size of [3, 100_000]) {
      const kept = new Uint8Array(size).fill(97);
      const sent = session.send(kept);
      kept.fill(98);
      await sent;
      assert.equal(await next(session), 'a'.repeat(size));
      assert.equal(await ask(session, kept.subarray(1), { transfer: true }), 'b'.repeat(size - 1));
      assert.equal(await ask(session, kept, { transfer: true }), 'b'.repeat(size));
      assert.equal(kept.byteLength, 0);
      await assert.rejects(session.send(kept), { status: 400, message: /detached/ });
    }
    const view = new Uint8Array(8 << 20).subarray(5, 15);
    assert.equal(JSON.parse(await ask(await open('describe'), view)).pinned, 10);
  });

  it('refuse bad arguments by name, and go on', async () => {
    const { pool } = await start({ size: 1, maxPayloadBytes: 1000, maxSessions: 2 });
    const session = await pool.open();
    await assert.rejects(session.send({}), { status: 400, message: /Uint8Array or a string/ });
    await assert.rejects(session.send('x', { stepId: -1 }), { status: 400, message: /stepId/ });
    await assert.rejects(session.send(new Uint8Array(1001)), { status: 413, message: /maxPayloadBytes/ });
    await assert.rejects(pool.push(7, 'x'), { status: 400, message: /session id/ });
    await assert.rejects(session.send('x', { stepID: 0 }), { status: 400, message: /"stepID".*stepId, transfer/ });
    await assert.rejects(pool.close(5), { status: 400, message: /options must be an object/ });
    await assert.rejects(pool.open({ id: '' }), { status: 400, message: /id must be/ });
    await assert.rejects(pool.open({ metadata: { f() {} } }), { status: 400, message: /metadata/ });
    await assert.rejects(pool.open({ metadata: new Uint8Array(2000) }), { status: 413 });
    const second = await pool.open();
    await assert.rejects(pool.open(), { code: 'TOO_MANY_SESSIONS', status: 429 });
    assert.equal(await ask(session, 'fine'), 'fine');
    await Promise.all([session.close(), second.close()]);
    await assertAtRest(pool);
  });

  it('are disposed of, as pools are, by `await using`', async () => {
    const { pool, open } = await start({ size: 1 });
    const sessions = [await pool.open(), await open('endless')];
    await sessions[0].send('ran');
    for (const session of sessions) await session[Symbol.asyncDispose]();
    await assertAtRest(pool);
    assert.deepEqual(await readAll(sessions[0]), ['ran']);
    await pool[Symbol.asyncDispose]();
    await assert.rejects(pool.open(), { code: 'POOL_CLOSED' });
  });

  it('leave no listener on a signal that 100,000 of them shared', async () => {
    const { pool } = await start();
    const { signal } = new AbortController();
    for (let round = 0; round < 20; round++) {
      const sessions = await Promise.all(Array.from({ length: 5000 }, () => pool.open({ signal })));
      assert.equal(getEventListeners(signal, 'abort').length, 1);
      await Promise.all(sessions.map((session) => session.close()));
    }
    assert.equal(getEventListeners(signal, 'abort').length, 0);
    await assertAtRest(pool);
  }).timeout(90_000);
});
