import assert from 'node:assert/strict';
import { getEventListeners } from 'node:events';
import { until } from '../support/until.js';
import { assertAtRest, cell, COUNT, openGate, range, readAll, take, usePools, useValuePools } from './support.js';

const KEPT = { id: 'a', keepMs: 60_000 };
const counts = (times) => ({ do: 'counts', times });
const gauge = (pool, name, value) => until(async () => (await pool.stats()).gauges[name] === value, `${name} ${value}`);

describe('a session with keepMs', () => {
  const start = useValuePools();
  const startBytes = usePools();

  it('gives a reader that comes back the rest, however long the answer', async () => {
    const { pool } = await start({ maxQueueEntries: 4, maxKeptReplies: 2 });
    const first = await pool.open(KEPT);
    await first.send(counts(50));
    for await (const reply of first) if (reply === 5) break;
    await assert.rejects(first.send(COUNT), { code: 'READER_LEFT' });
    await gauge(pool, 'keptReplies', 6); // The handler waits, and drops nothing that is unread.

    const second = await pool.attach('a', { after: first.lastReply - 2 });
    const closed = second.close();
    assert.deepEqual([await take(second), second.lastReply], [range(4, 50), 50]);
    await closed;
    second.abort();
    await assertAtRest(pool);
  });

  it('gives each reader every reply, answers included, as a copy of its own', async () => {
    const { pool } = await startBytes();
    const first = await pool.open(KEPT);
    (await first.ask('one')).fill(0);
    const [late, live] = [await pool.attach('a'), await pool.attach('a', { after: 'now' })];
    await late.send('two');
    for (const reply of await take(first, 2)) reply.fill(0);
    await live.close();
    assert.deepEqual([await readAll(late), await readAll(live)], [['one', 'two'], ['two']]);
  });

  it('can be asked for ever by a reader that has no loop', async () => {
    const { pool } = await start({ size: 1, maxQueueEntries: 2, maxKeptReplies: 2 });
    const session = await pool.open(KEPT);
    for (const count of range(1, 20)) assert.equal(await session.ask(COUNT), count);
  });

  it('can be asked for ever again, once the replies that answer no ask have been read', async () => {
    const { pool } = await start({ size: 1, maxQueueEntries: 4 });
    const session = await pool.open(KEPT);
    assert.deepEqual([await session.ask(counts(2)), await session.ask(COUNT)], [1, 3]);
    assert.deepEqual(await take(session, 2), [1, 2]);
    for (const count of range(4, 20)) assert.equal(await session.ask(COUNT), count);
  });

  for (const [limit, value] of [
    ['maxKeptReplies', 3],
    ['maxKeptBytes', 24],
  ]) {
    it(`gives an error, and never a gap, past ${limit}`, async () => {
      const { pool } = await start({ size: 1, maxQueueEntries: 2, [limit]: value });
      const [fast, slow] = [await pool.open(KEPT), await pool.attach('a')];
      await fast.send(counts(10));
      assert.deepEqual(await take(fast, 10), range(1, 10));
      await assert.rejects(take(slow), { code: 'READER_BEHIND', status: 410 });
      await assert.rejects(pool.attach('a', { after: 6 }), { code: 'REPLIES_GONE', message: /after number 7/ });
      assert.deepEqual(await take(await pool.attach('a', { after: 7 }), 3), [8, 9, 10]);
      const { keptReplies, keptReplyBytes, readers } = (await pool.stats()).gauges;
      assert.deepEqual([keptReplies, keptReplyBytes, readers], [3, 24, 2]);
    });
  }

  it('ends keepMs after its last reader has gone, by a signal or by dispose', async () => {
    const { pool, reported, errors } = await start({ size: 1 });
    const gone = new AbortController();
    const first = await pool.open({ id: 'a', keepMs: 50, signal: gone.signal });
    const second = await pool.attach('a');
    const reading = take(first);
    gone.abort('the socket closed');
    await assert.rejects(reading, { code: 'READER_LEFT', cause: 'the socket closed' });
    await assert.rejects(pool.attach('a', { signal: gone.signal }), { code: 'READER_LEFT' });
    assert.equal(await second.ask(COUNT), 1);
    await second[Symbol.asyncDispose]();
    await reported('a', 'READER_LEFT');
    await assert.rejects(pool.attach('a'), { code: 'SESSION_NOT_FOUND', status: 404 });
    assert.deepEqual([errors, getEventListeners(gone.signal, 'abort')], [[], []]);
    await assertAtRest(pool);
  });

  it('can still be read, up to its error, after it has ended while nobody was there', async () => {
    const { pool } = await start({ size: 1 });
    const first = await pool.open(KEPT);
    await Promise.all([first.send(counts(3)), first.send({ do: 'throw' }), first[Symbol.asyncDispose]()]);
    await gauge(pool, 'keptSessions', 1);
    const second = await pool.attach('a', { after: 1 });
    assert.deepEqual(await take(second, 2), [2, 3]);
    await assert.rejects(take(second), { code: 'HANDLER_FAILED' });

    await (await pool.open({ id: 'a', keepMs: 20 })).close();
    await assertAtRest(pool);
  });

  it('stops opening and attaching at their signal, while the thread is busy', async () => {
    const { pool } = await start({ size: 1 });
    const [first, gate, gone] = [await pool.open(KEPT), cell(), new AbortController()];
    await first.ask(COUNT);
    await first.send({ do: 'block', gate });
    const { signal } = gone;
    const refused = [
      assert.rejects(pool.open({ keepMs: 60_000, signal }), { code: 'SESSION_ABORTED' }),
      assert.rejects(pool.attach('a', { signal }), { code: 'READER_LEFT' }),
    ];
    await new Promise(setImmediate);
    gone.abort();
    await Promise.all(refused);
    openGate(gate);
    assert.deepEqual(await take(await pool.attach('a'), 2), [1, 'passed']);
    first.abort();
    await assertAtRest(pool);
  });

  it('refuses bad arguments by name', async () => {
    const { pool } = await start({ size: 1, maxReaders: 1 });
    await Promise.all([pool.open(KEPT), pool.open({ id: 'plain' })]);
    await assert.rejects(pool.open({ keepMs: Infinity }), { status: 400, message: /keepMs must be/ });
    await assert.rejects(pool.attach('plain'), { status: 400, message: /without keepMs/ });
    await assert.rejects(pool.attach('a', { after: '1' }), { status: 400, message: /after must be/ });
    await assert.rejects(pool.attach('a', { after: 1 }), { status: 400, message: /at most 0/ });
    await assert.rejects(pool.attach('a'), { code: 'TOO_MANY_READERS' });
  });
});

describe('two loops over one session object', () => {
  const start = useValuePools();

  for (const keepMs of [undefined, 60_000]) {
    it(`are an error, and lose no reply, ${keepMs ? 'with' : 'without'} keepMs`, async () => {
      const { pool } = await start({ size: 1 });
      const session = await pool.open({ keepMs });
      const reading = take(session, 2);
      await assert.rejects(take(session), { code: 'ALREADY_READING', status: 409 });
      await session.send(counts(5));
      assert.deepEqual(await reading, [1, 2]);

      const busy = session[Symbol.asyncIterator]();
      assert.deepEqual([(await busy.next()).value, await take(session, 1)], [3, [4]]);
      await assert.rejects(busy.next(), { code: 'ALREADY_READING' });
    });
  }
});

describe('opening an id that is ending', () => {
  const start = useValuePools();

  for (const end of ['close', 'abort']) {
    it(`waits for the old handler's finally after ${end}()`, async () => {
      const { pool, eventsOf, reported } = await start({ size: 1 });
      const endGate = cell();
      void (await pool.open({ id: 'a', metadata: { endGate } }))[end]();
      const [opening, rival] = [pool.open({ id: 'a' }), pool.open({ id: 'a' }).catch((error) => error.code)];
      await gauge(pool, 'waitingOpens', 2);
      openGate(endGate);
      await (await opening).close();
      await until(() => eventsOf('a').length === 4, 'the reports');
      await reported('a', 'finished');
      assert.deepEqual(eventsOf('a'), ['began', end === 'close' ? 'finished' : 'SESSION_ABORTED', 'began', 'finished']);
      assert.equal(await rival, 'SESSION_EXISTS');
      await assertAtRest(pool);
    });
  }

  it('fails once at openTimeoutMs, and then gives the old handler up', async () => {
    const { pool } = await start({ size: 1, openTimeoutMs: 50 });
    (await pool.open({ id: 'a', metadata: { endGate: cell() } })).abort();
    await assert.rejects(pool.open({ id: 'a' }), { code: 'SESSION_EXISTS', message: /openTimeoutMs/ });
    assert.equal(await (await pool.open({ id: 'a' })).ask(COUNT), 1);
  });

  it('stops waiting at its signal, and when the old thread dies', async () => {
    const { pool } = await start({ size: 1, openTimeoutMs: Infinity });
    (await pool.open({ id: 'a', metadata: { endGate: cell() } })).abort();
    await assert.rejects(pool.open({ id: 'a', signal: AbortSignal.timeout(5) }), { code: 'SESSION_ABORTED' });
    const [session] = await Promise.all([pool.open({ id: 'a' }), pool.restart({ kind: 'handler', index: 0 })]);
    await session.close();
    await assertAtRest(pool);
  });
});
