import assert from 'node:assert/strict';
import { until } from '../support/until.js';
import { ask, assertAtRest, block, cell, next, openGate, pushFrom, readAll, text, usePools } from './support.js';

const MB = 1 << 20;

describe('bounds', () => {
  const start = usePools();
  const gaugesOf = async (pool) => (await pool.stats()).gauges;

  it('make sends wait in order, and refuse those past their own bound', async () => {
    const { pool, open } = await start({ size: 1, maxQueueEntries: 4, maxWaitingSends: 3 });
    const gate = cell();
    const session = await open('echo', { gate });
    assert.equal(await pool.push(session.id, 'p'), 'delivered');
    const sends = [...'abcdef'].map((body) => session.send(body));
    await assert.rejects(session.send('g'), { code: 'TOO_MANY_SENDS', status: 429 });
    assert.equal(await pool.push(session.id, 'q'), 'queue-full');
    const { queuedSteps, waitingSends } = await gaugesOf(pool);
    assert.deepEqual([queuedSteps, waitingSends], [4, 3]);

    const closed = session.close();
    openGate(gate);
    await closed; // Nobody reads, and the replies do not all fit.
    assert.deepEqual(await readAll(session), [...'pabcdef']);
    await Promise.all(sends);
    await assertAtRest(pool);
  });

  it('count bytes, and let an empty queue take one payload of any allowed size', async () => {
    const { pool, open } = await start({ size: 1 });
    const gate = cell();
    const session = await open('echo', { gate });
    await session.send(new Uint8Array(20 * MB));
    assert.equal(await pool.push(session.id, 'x'), 'queue-full');
    const waiting = session.send('x');
    assert.equal((await gaugesOf(pool)).queuedStepBytes, 20 * MB);
    openGate(gate);
    assert.equal((await next(session)).length, 20 * MB);
    await waiting;
    assert.equal(await next(session), 'x');
  });

  it('reject a waiting send with the reason that its session ended', async () => {
    const { pool, open } = await start({ size: 1, maxQueueEntries: 1 });
    const gate = cell();
    const session = await open('echo', { gate });
    await session.send('a');
    const waiting = session.send('b');
    void session.send('nobody awaits this');
    session.abort();
    await assert.rejects(waiting, { code: 'SESSION_ABORTED' });
    openGate(gate);
    await assertAtRest(pool);
  });

  it('stop only the session whose reader has stopped', async () => {
    const { pool, open } = await start({ size: 1 });
    const made = cell();
    const stalled = await open('endless', { made });
    await until(() => Atomics.load(made, 0) === 1025, 'the reply queue to fill');
    assert.equal(await ask(await pool.open(), 'served'), 'served');
    assert.equal((await gaugesOf(pool)).queuedReplies, 1024);
    assert.equal(Atomics.load(made, 0), 1025);
    for (let i = 0; i < 3000; i++) await next(stalled);
    await until(() => Atomics.load(made, 0) === 4025, 'it to fill again');
  });

  it('keep memory flat under a flood of pushes, and serve the neighbours', async () => {
    const { pool, open } = await start();
    await open('echo', { gate: cell() }, { id: 'deaf' });
    const before = process.memoryUsage.rss();
    const flood = await open('flood', { target: 'deaf', count: 50_000, size: 64 * 1024 });
    const [neighbour, pusher] = [await pool.open(), await open('pusher')];
    assert.deepEqual(await pushFrom(pusher, [neighbour.id, 'hello']), ['delivered']);
    assert.equal(await next(neighbour), 'hello');
    assert.deepEqual(JSON.parse(await next(flood)), { delivered: 256, 'queue-full': 50_000 - 256 });
    assert.equal((await gaugesOf(pool)).queuedStepBytes, 16 * MB);
    assert.ok(process.memoryUsage.rss() - before < 100 * MB, 'of 3,125 MB that were pushed');
  });

  it('hold on the links, in both directions, while the other side does not read', async () => {
    const { pool, open } = await start({ maxLinkEntries: 8, freezeTimeoutMs: Infinity });
    const made = cell();
    const opening = open('endless', { made });
    await Promise.resolve();
    while (Atomics.load(made, 0) < 9) block(1);
    block(50);
    assert.equal(Atomics.load(made, 0), 9, 'eight replies on the link, and one waiting');
    (await opening).abort();

    const [stuck, pusher] = [await open('obey', {}, { id: 'stuck' }), await open('pusher')];
    await ask(stuck, 'spin');
    const sends = Array.from({ length: 20 }, () => stuck.send('x'));
    const pushes = Array.from({ length: 10 }, () => pool.push('stuck', 'x'));
    const crossing = pushFrom(pusher, ...Array.from({ length: 10 }, () => ['stuck', 'x']));
    const { stepLinkEntries, waitingSends, unansweredPushes, silentHandlers } = await gaugesOf(pool);
    assert.deepEqual([stepLinkEntries, waitingSends, unansweredPushes, silentHandlers], [8, 12, 16, 1]);

    await pool.restart({ kind: 'handler', index: stuck.handlerIndex });
    const expected = [...Array(8).fill('lost'), 'queue-full', 'queue-full'];
    assert.deepEqual([await Promise.all(pushes), await crossing], [expected, expected]);
    await assert.rejects(sends[19], { code: 'THREAD_REPLACED' });
    await pusher.close();
    await assertAtRest(pool);
  });

  it('lose and reorder nothing when every queue and link is tiny', async () => {
    const tiny = { maxQueueEntries: 2, maxLinkEntries: 3, maxQueueBytes: 50, maxLinkBytes: 70 };
    const { pool } = await start(tiny);
    const bodies = Array.from({ length: 100 }, (_, i) => `${i}`.repeat(1 + ((i * 7) % 60)));
    const run = async () => {
      const session = await pool.open();
      const sends = bodies.map((body) => session.send(body));
      void session.close();
      const replies = [];
      for await (const reply of session) replies.push(text(reply));
      await Promise.all(sends);
      assert.deepEqual(replies, bodies);
    };
    await Promise.all(Array.from({ length: 40 }, run));
    await assertAtRest(pool);
  });
});
