import assert from 'node:assert/strict';
import { ask, assertAtRest, next, usePools } from '../pool/support.js';
import { until } from '../support/until.js';
import { cell, fixture, open as openGate, watchJournal } from './support.js';

describe('a pool with a processor', () => {
  const startPool = usePools();

  async function start(processor, options) {
    const watched = watchJournal();
    const { pool } = await startPool({
      handler: fixture('handler'),
      processor: { module: fixture('stateful'), data: { journal: watched.journal }, ...processor },
      ...options,
    });
    const open = (id, metadata) => pool.open({ id, metadata });
    const gauge = (name, value) => until(async () => (await pool.stats()).scheduler.gauges[name] === value, name);
    return { pool, open, gauge, ...watched };
  }

  it('releases each session once, with the reason, however it ends', async () => {
    const { pool, open, gauge, lines } = await start({ budgetBytes: 100 });
    const ends = {
      SESSION_CLOSED: (session) => session.close(),
      SESSION_ABORTED: (session) => session.abort(),
      READER_LEFT: (session) => session[Symbol.asyncIterator]().return(),
      HANDLER_RETURNED: (session) => session.send('return'),
      async TASK_FAILED(session) {
        await assert.rejects(ask(session, 'throw'), { code: 'TASK_FAILED', status: 422, message: 'bad prompt' });
      },
      THREAD_DIED: (session) => session.send('exit'),
    };
    for (const [reason, end] of Object.entries(ends)) {
      // Each needs the whole budget, so it waits for the last one's bytes.
      const session = await open(reason, { input: 1, reserve: 100 });
      assert.equal(await ask(session, 'run'), '1');
      await end(session);
    }
    await gauge('sessions', 0);
    await assertAtRest(pool);
    assert.equal(await ask(await open('last', { input: 1 }), 'run'), '1');
    await pool.close();
    const releases = Object.keys(ends).map((reason) => `release ${reason} ${reason}`);
    assert.deepEqual(lines(/^release|^teardown/), [...releases, 'release last POOL_CLOSED', 'teardown']);
  });

  it('runs one call at a time across handlers, and leaves no task running for a caller who has gone', async () => {
    const { pool, open, gauge, noted, lines } = await start({ maxBatchSize: 1 }, { size: 3 });
    const gate = cell();
    const sessions = await Promise.all(
      ['a', 'b', 'c'].map((name) => open(name, { input: { do: 'wait', name, gate } })),
    );
    assert.equal(new Set(sessions.map((session) => session.handlerIndex)).size, 3);
    const answers = Promise.all(sessions.map((session) => ask(session, 'run')));
    await gauge('queuedTasks', 2);
    openGate(gate);
    assert.deepEqual(await answers, ['"a"', '"b"', '"c"']);
    assert.match(lines(/^call|^returned/).join(), /^(call (\w),returned \2,?){3}$/);
    for (const session of sessions) session.abort();

    const spinning = await open('spinning', { input: { do: 'spin', name: 'spin' }, options: { id: 'spin' } });
    await spinning.send('run');
    await noted('call spin');
    assert.equal(await pool.cancel('spin'), 'failed');
    spinning.interrupt();
    assert.equal(await next(spinning), '"TASK_CANCELLED"');
    spinning.abort();

    const streaming = await open('streaming', { input: { do: 'emit', parts: 1e9 } });
    assert.equal(await ask(streaming, 'stream'), '0');
    streaming.abort();

    const orphaned = await open('orphaned', { input: { do: 'spin', name: 'orphan' } });
    await orphaned.send('run');
    await noted('call orphan');
    await pool.restart({ kind: 'handler', index: orphaned.handlerIndex });
    await assertAtRest(pool);
    assert.equal(lines(/^setup/).length, 1);
  });

  it('has one queue limit and one set of ids for all handlers, while the processor is blocked', async () => {
    const { pool, open, gauge } = await start({ maxQueuedTasks: 2 }, { size: 2 });
    const gate = cell();
    const submit = async (input, options) => {
      const session = await open(undefined, { input, options });
      await session.send('run');
      return session;
    };
    const blocking = await submit({ do: 'block', gate, name: 'done' });
    await gauge('runningTasks', 1);
    const named = await submit(1, { id: 'one' });
    await gauge('queuedTasks', 1);
    const namesake = await submit(1, { id: 'one' });
    assert.notEqual(namesake.handlerIndex, named.handlerIndex);
    assert.equal(await next(namesake), '"TASK_EXISTS"');
    const second = await submit(2);
    await gauge('queuedTasks', 2);
    assert.equal(await next(await submit(3)), '"QUEUE_FULL"');
    assert.equal(await pool.cancel('one'), 'cancelled');
    assert.equal(await next(named), '"TASK_CANCELLED"');
    openGate(gate);
    assert.deepEqual([await next(blocking), await next(second)], ['"done"', '2']);
  });

  it('ends a call at its time limit also when its handler has died', async () => {
    const { pool, open, noted, lines } = await start({ taskTimeoutMs: 500 });
    const session = await open('hangs', { input: { do: 'hang', name: 'hang' } });
    await session.send('run');
    await noted('call hang');
    await pool.restart({ kind: 'handler', index: session.handlerIndex });
    await until(() => lines(/^setup/).length === 2, 'a replacement');
    await assertAtRest(pool);
  });

  it('goes on running tasks while the main thread is blocked', async () => {
    const { pool, open } = await start();
    const count = cell();
    const session = await open('loop', { count });
    await session.send('loop');
    await until(() => count[0] > 0, 'the first task');
    for (let done = count[0], goal = done + 200; done < goal; done = Atomics.load(count, 0)) {
      assert.notEqual(Atomics.wait(count, 0, done, 15_000), 'timed-out');
    }
    Atomics.store(count, 1, 1);
    await session.close();
    await assertAtRest(pool);
  });

  it("tells a session's caller that its state died, and heals", async () => {
    const { pool, open } = await start();
    const session = await open('first', { input: 1 });
    await ask(session, 'run');
    await pool.restart({ kind: 'processor', index: 0 });
    await assert.rejects(next(session), { code: 'STATE_LOST', status: 503 });
    const second = await open('second', { input: 1 });
    assert.equal(await ask(second, 'run'), '1');
    assert.ok(pool.health().healthy);
    await pool.close();
  });
});
