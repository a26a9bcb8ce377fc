import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { temporaryFolder } from '../soak/support.js';
import { until } from '../support/until.js';
import { assertAtRest, cell, COUNT, openGate, range, take, useValuePools } from './support.js';

const WHERE = { do: 'where' };
const RUN = { do: 'run' };
const VALUES = new URL('./fixtures/values.js', import.meta.url);
const module = new URL('./fixtures/counting-processor.js', import.meta.url);

describe('a movable session', () => {
  const start = useValuePools();

  it('moves between two steps, with its state, its queues, its ids and its kept replies', async () => {
    const { pool, eventsOf, errors, warnings } = await start();
    const [session, other, gate] = [await pool.open({ id: 'a', keepMs: 60_000 }), await pool.open(), cell()];
    const before = await session.ask(WHERE, { stepId: 'first' });
    await session.ask({ do: 'claim', id: 'alias' });
    await session.ask({ do: 'wait', gate }, { stepId: 0 });
    const [queued, reloaded] = [session.ask(WHERE), pool.reload()];
    await pool.push('a', COUNT, { stepId: 1 });
    await until(async () => (await pool.stats()).handlers.length === 3, 'the new thread');
    await other.ask(COUNT);
    openGate(gate);
    await Promise.all([queued, reloaded]);

    assert.notEqual(await session.ask(WHERE), before);
    for (const stepId of [1, 'first']) assert.equal(await pool.push('a', COUNT, { stepId }), 'duplicate');
    assert.equal(await other.ask({ do: 'push', to: 'alias', step: COUNT }), 'delivered');
    const replies = await take(await pool.attach('a', { after: 2 }), 6);
    assert.deepEqual([replies[0], replies[1], replies[3], replies[5]], [1, 2, 3, 4]);
    assert.deepEqual([session.handlerIndex, (await pool.stats()).moves, errors, warnings], [0, 2, [], []]);
    await Promise.all([session.close(), other.close()]);
    await until(() => eventsOf('a').length === 4, 'the reports of both threads');
    assert.deepEqual(new Set(eventsOf('a')), new Set(['began', 'leaving', 'resumed', 'finished']));
    session.abort();
    await assertAtRest(pool);
  });

  /** Starts a reload that waits in the `finally` of session "a". */
  async function halfMoved(options) {
    const started = await start({ size: 1, ...options });
    const leaveGate = cell();
    const session = await started.pool.open({ id: 'a', metadata: { leaveGate } });
    await session.ask(options?.processor ? RUN : COUNT);
    const reloaded = started.pool.reload();
    reloaded.catch(() => {});
    await started.reported('a', 'leaving');
    return { ...started, session, reloaded, goOn: () => openGate(leaveGate) };
  }

  it('takes steps, an interrupt and a close in the middle of its move', async () => {
    const { pool, session, goOn, reloaded } = await halfMoved();
    const interrupted = session.ask({ do: 'interruptible' });
    session.interrupt();
    const done = Promise.all([session.send(COUNT), session.close(), reloaded]);
    goOn();
    assert.deepEqual([await interrupted, await take(session)], ['STEP_INTERRUPTED', [2]]);
    await done;
    await assertAtRest(pool);
  });

  it('has its handler called again to see an abort that came in the middle of its move', async () => {
    const { pool, session, goOn, reloaded, eventsOf, reported } = await halfMoved();
    session.abort();
    await pool.stats();
    goOn();
    await Promise.all([reloaded, reported('a', 'SESSION_ABORTED')]);
    assert.deepEqual(eventsOf('a'), ['began', 'leaving', 'resumed', 'SESSION_ABORTED']);
    await assertAtRest(pool);
  });

  it('finishes its steps if the pool closes in the middle of its move', async () => {
    const { pool, session, goOn } = await halfMoved();
    await session.send(COUNT);
    const closed = pool.close();
    goOn();
    assert.deepEqual(await take(session), [2]);
    await closed;
  });

  it('waits for another thread if its next one dies', async () => {
    const { pool, session, goOn, reloaded } = await halfMoved();
    await pool.restart({ kind: 'handler', index: 0 });
    goOn();
    assert.equal(await session.ask(COUNT), 2);
    await reloaded;
  });

  it('waits for a push that it has not awaited, whose outcome may still change its state', async () => {
    const { pool, reported } = await start({ size: 1, holdPushMs: 60_000 });
    const session = await pool.open({ id: 'a' });
    await session.ask({ do: 'pushAndGoOn', to: 'late' });
    const reloaded = pool.reload();
    await reported('a', 'leaving');
    await pool.open({ id: 'late' });
    assert.equal(await session.ask({ do: 'outcome' }), 'delivered');
    await reloaded;
  });

  it('moves although work that it does not await rejects at its signal', async () => {
    const { pool, errors, warnings } = await start({ size: 1 });
    const session = await pool.open();
    await session.ask({ do: 'background' });
    await pool.reload();
    assert.deepEqual([await session.ask(COUNT), errors, warnings], [1, [], []]);
  });

  it('stays, with a warning, if its state cannot be cloned', async () => {
    const { pool, warnings, eventsOf } = await start({ size: 1 });
    const [session, other] = [await pool.open({ id: 'a' }), await pool.open()];
    await Promise.all([session.ask(COUNT), session.ask({ do: 'spoil' })]);
    const [before, reloaded] = [await session.ask(WHERE), pool.reload()];
    await until(() => eventsOf('a').includes('resumed') && warnings.length > 0, 'the warning');
    assert.deepEqual([warnings[0].code, warnings[0].sessionId], ['CANNOT_MOVE', 'a']);
    assert.deepEqual([await session.ask(COUNT), await session.ask(WHERE)], [2, before]);
    assert.notEqual(await other.ask(WHERE), before);
    await Promise.all([session.close(), reloaded]);
  });

  it('ends if one step outlasts drainTimeoutMs', async () => {
    const { pool } = await start({ size: 1, drainTimeoutMs: 50 });
    const session = await pool.open();
    await Promise.all([
      assert.rejects(session.ask({ do: 'interruptible' }), { code: 'THREAD_REPLACED' }),
      pool.reload(),
    ]);
  });

  it('keeps its age through moves', async () => {
    const { pool, errors } = await start({ size: 1, lifetimeMs: 1500 });
    await pool.open({ id: 'a' });
    await until(() => pool.reload().then(() => errors.length > 0), 'its end');
    assert.deepEqual(errors, [['a', 'LIFETIME_EXCEEDED']]);
  });

  it('outlives a thread that holds too much', async () => {
    const { pool, exits } = await start({ size: 1, recycleAboveBytes: 60 << 20 });
    const sessions = await Promise.all(range(1, 600).map(() => pool.open()));
    await Promise.all([...sessions.map((session) => session.ask(COUNT)), sessions[0].ask({ do: 'hoard' })]);
    await until(() => exits.length === 1, 'the old thread to go');
    assert.deepEqual(await Promise.all(sessions.map((session) => session.ask(COUNT))), Array(600).fill(2));
  });

  for (const isolation of ['thread', 'process']) {
    it(`keeps its state and its budget on a processor, with isolation: '${isolation}'`, async () => {
      const released = isolation === 'thread' ? cell() : new Int32Array(1);
      const { pool } = await start({ size: 1, processor: { module, data: released, isolation, budgetBytes: 100 } });
      const [session, reserver] = [await pool.open(), await pool.open()];
      await Promise.all([session.ask({ do: 'reserve', bytes: 60 }), reserver.ask({ do: 'reserve', bytes: 40 })]);
      for (const count of [1, 2]) {
        assert.equal(await session.ask(RUN), count);
        await pool.reload();
      }
      assert.equal(await session.ask(RUN), 3);
      const { reservedBytes, sessionsWithState } = (await pool.stats()).scheduler.gauges;
      assert.deepEqual([reservedBytes, sessionsWithState, released[0]], [100, 1, 0]);
      await Promise.all([session.close(), reserver.close()]);
      await assertAtRest(pool);
    });
  }

  it('ends with STATE_LOST if its processor dies in the middle of its move', async () => {
    const { pool, session, goOn, reloaded } = await halfMoved({ processor: { module, data: cell() } });
    const restarted = pool.restart({ kind: 'processor', index: 0 });
    goOn();
    await assert.rejects(take(session), { code: 'STATE_LOST' });
    await Promise.all([restarted, reloaded]);
    await assertAtRest(pool);
  });
});

describe('reload', () => {
  const start = useValuePools();
  const folder = temporaryFolder();

  it('loads the module afresh, lets sessions that cannot move finish, and survives a bad version', async () => {
    const handler = join(folder.path, 'handler.mjs');
    const write = (reply) =>
      writeFileSync(handler, `export default async function* (s) { for await (const _ of s) yield ${reply} }`);
    write(1);
    const { pool, exits } = await start({ handler });
    const old = await pool.open();
    const versions = async () => {
      const sessions = await Promise.all([pool.open(), pool.open(), pool.open()]);
      const answers = await Promise.all(sessions.map((session) => session.ask()));
      await Promise.all(sessions.map((session) => session.close()));
      return answers;
    };

    write('(');
    await assert.rejects(pool.reload(), { code: 'START_FAILED', message: /handler\.mjs/ });
    assert.deepEqual([await versions(), pool.health().healthy], [[1, 1, 1], true]);
    write(2);
    await Promise.all([pool.reload(), pool.reload()]);
    assert.deepEqual([await versions(), await old.ask()], [[2, 2, 2], 1]);
    await old.close();
    await until(() => exits.length === 3, 'the old threads to go');
    assert.deepEqual(
      pool.health().threads.map(({ restarts }) => restarts),
      [1, 1],
    );
    await assertAtRest(pool);
  });

  it('rejects, and leaves the old threads serving, if the module dies just after it has loaded', async () => {
    const handler = join(folder.path, 'dying.mjs');
    const values = `export * from '${VALUES}'; export { default } from '${VALUES}';`;
    writeFileSync(handler, values);
    const { pool } = await start({ handler });
    const session = await pool.open();
    const thread = await session.ask(WHERE);

    writeFileSync(handler, `${values} export const setup = () => void setImmediate(() => process.exit(7));`);
    await assert.rejects(pool.reload(), { code: 'START_FAILED', message: /code 7/ });
    assert.equal(await session.ask(WHERE), thread);
    writeFileSync(handler, values);
    await pool.reload();
    assert.notEqual(await session.ask(WHERE), thread);
  });

  it('replaces no more threads once a new one has died', async () => {
    const { pool, reported } = await start();
    const leaveGate = cell();
    const [first, second] = [await pool.open({ id: 'a', metadata: { leaveGate } }), await pool.open()];
    const thread = await second.ask(WHERE);
    const refused = assert.rejects(pool.reload(), { code: 'START_FAILED', message: /Handler 0 died/ });
    await reported('a', 'leaving');
    await (await pool.open()).send({ do: 'exit' });
    await refused;
    openGate(leaveGate);
    assert.deepEqual([await first.ask(COUNT), await second.ask(WHERE)], [1, thread]);
  });

  it('goes on if the thread that it is replacing dies, and rejects if the pool closes', async () => {
    const { pool } = await start();
    await Promise.all([pool.reload(), pool.restart({ kind: 'handler', index: 0 })]);
    assert.equal(pool.health().healthy, true);
    await Promise.all([assert.rejects(pool.reload(), { code: 'POOL_CLOSED' }), pool.close()]);
  });
});
