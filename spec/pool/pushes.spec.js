import assert from 'node:assert/strict';
import { until } from '../support/until.js';
import { ask, assertAtRest, block, cell, identity, next, pushFrom, readAll, usePools } from './support.js';

describe('pushes', () => {
  const start = usePools();

  it('take no hop from the owner, and one from any other handler', async () => {
    const { pool, open } = await start({ size: 3 });
    const target = await open('describe', {}, { id: 'target' });
    for (let i = 0; i < 3; i++) {
      const pusher = await open('pusher');
      const before = (await pool.stats()).pushes.crossedMesh;
      assert.deepEqual(await pushFrom(pusher, ['target', 'hi', i]), ['delivered']);
      assert.deepEqual(JSON.parse(await next(target)), { id: i, pushed: true, text: 'hi', pinned: 2 });
      assert.equal(
        (await pool.stats()).pushes.crossedMesh - before,
        pusher.handlerIndex === target.handlerIndex ? 0 : 1,
      );
    }
    assert.equal((await pool.stats()).pushes.crossedMesh, 2);
  });

  it('each end in one counted outcome', async () => {
    const { pool, open } = await start();
    const [target, pusher] = [await open('echo', {}, { id: 't' }), await open('pusher')];
    const outcomes = await pushFrom(pusher, ['t', 'a', 0], ['t', 'b', 0], ['t', 'c', 5], ['nobody', 'd'], ['t', 'e']);
    assert.deepEqual(outcomes, ['delivered', 'duplicate', 'out-of-order', 'unknown-session', 'delivered']);
    assert.equal(await pool.push('t', 'f', { stepId: 1 }), 'delivered');
    await Promise.all([target.close(), pusher.close()]);
    assert.equal(await pool.push('t', 'g'), 'unknown-session');
    assert.deepEqual(await readAll(target), ['a', 'e', 'f']);
    await assertAtRest(pool);
    assert.deepEqual((await pool.stats()).pushes.outcomes, {
      delivered: 3,
      duplicate: 1,
      'out-of-order': 1,
      'unknown-session': 2,
      'queue-full': 0,
      lost: 0,
    });
  });

  it('that outrun the open are held, in order and in a bounded place', async () => {
    const { pool } = await start({ holdPushMs: 20_000, maxHeldPushes: 3 });
    const early = ['0', '1', '2', '3'].map((body) => pool.push('soon', body));
    assert.equal(await early[3], 'unknown-session');
    assert.equal((await pool.stats()).gauges.heldPushes, 3);
    const session = await pool.open({ id: 'soon' });
    const outcomes = await Promise.all([...early.slice(0, 3), pool.push('soon', '4')]);
    assert.deepEqual(outcomes, Array(4).fill('delivered'));
    await session.close();
    assert.deepEqual(await readAll(session), ['0', '1', '2', '4']);
    await assertAtRest(pool);
  });

  it("run a step once when they race the caller's copy", async () => {
    const { pool } = await start();
    for (const idOf of [Number, (i) => `step-${i}`]) {
      const session = await pool.open();
      const reading = readAll(session);
      const bodies = Array.from({ length: 2000 }, (_, i) => String(i));
      for (const [i, body] of bodies.entries()) {
        const copies = [
          () => pool.push(session.id, body, { stepId: idOf(i) }),
          () => session.send(body, { stepId: idOf(i) }),
        ];
        await Promise.all((i % 2 ? copies : copies.reverse()).map((copy) => copy()));
      }
      await session.close();
      assert.deepEqual(await reading, bodies);
    }
    const { steps } = await pool.stats();
    assert.ok(steps.pushed > 0 && steps.sent > 0 && steps.pushed + steps.sent === 4000, JSON.stringify(steps));
  });

  it('do not run a copy that is 200,000 steps late', async () => {
    const { pool, open } = await start();
    const results = [Number, String].map(async (idOf) => {
      const session = await open('count');
      const push = (i) => pool.push(session.id, '', { stepId: idOf(i) });
      await push(0);
      for (let i = 1; i <= 200_000; i += 1000) {
        await Promise.all(Array.from({ length: 1000 }, (_, j) => session.send('', { stepId: idOf(i + j) })));
      }
      await session.send('', { stepId: idOf(0) });
      await until(async () => (await pool.stats()).gauges.queuedSteps === 0, 'the queue to empty');
      assert.ok((await pool.stats()).gauges.rememberedStepIds <= 2 * pool.limits.maxRememberedStepIds);
      const outcomes = [await push(1), await push(200_001)];
      await session.close();
      return [...outcomes, ...(await readAll(session))];
    });
    assert.deepEqual(await Promise.all(results), [
      ['duplicate', 'delivered', '200002'],
      ['out-of-order', 'out-of-order', '200001'],
    ]);
  }).timeout(90_000);

  it('can be frames that only a handler reads, for an id that a handler claimed', async () => {
    const { pool, open } = await start();
    const frame = (body) => Buffer.from(body);
    const session = await open('echo', { claim: 'wire' });
    await session.sendFrame(frame('wire:0:a'));
    assert.equal(await next(session), 'wire:0:a');
    assert.equal(await pool.pushFrame(frame('wire:1:b'), { lane: 0 }), 'delivered');
    assert.equal(await pool.pushFrame(frame('wire:2:c'), { lane: 1 }), 'delivered');
    await assert.rejects(pool.pushFrame(frame('junk')), { status: 400, message: 'not a frame' });
    await assert.rejects(readAll(await open('echo', { claim: 'wire' })), { code: 'SESSION_EXISTS' });
    await assert.rejects(pool.open({ id: 'wire' }), { code: 'SESSION_EXISTS' });

    await session.sendFrame(frame('wire:2:again'));
    assert.deepEqual([await next(session), await next(session)], ['wire:1:b', 'wire:2:c']);
    await session.sendFrame(frame('junk'));
    await assert.rejects(next(session), { status: 400 });
    await assertAtRest(pool);
    assert.equal((await pool.stats()).pushes.crossedMesh, 1);
  });

  it('reach exactly one session when two claims on an id cross', async () => {
    const { pool, open } = await start();
    for (let round = 0; round < 200; round++) {
      const rivals = await Promise.all([0, 1].map(() => open('echo', { claim: `id${round}` })));
      const results = rivals.map((session) => next(session).catch((error) => error.status));
      assert.equal(await Promise.race(results), 409);
      assert.equal(await pool.push(`id${round}`, 'won'), 'delivered');
      assert.deepEqual(new Set(await Promise.all(results)), new Set([409, 'won']));
      for (const session of rivals) session.abort();
    }
    await assertAtRest(pool);
  });

  it('and session.run go on while the main thread is blocked for 2 s', async () => {
    const { pool, open, exits } = await start({ processor: { module: identity }, freezeTimeoutMs: 1000 });
    const hits = cell();
    const left = await open('rally', { partner: 'right', hits, run: true }, { id: 'left' });
    const right = await open('rally', { partner: 'left', hits, run: true }, { id: 'right' });
    assert.notEqual(left.handlerIndex, right.handlerIndex);
    await left.send('ball');
    const counts = [0, 1, 2].map((i) => (block(i && 1000), Atomics.load(hits, 0)));
    assert.ok(counts[1] > counts[0] + 2 && counts[2] > counts[1] + 2, String(counts));
    await Promise.all([left.close(), right.close()]);
    await assertAtRest(pool);
    assert.deepEqual(exits, [], 'a blocked main thread made a thread look frozen');
  });

  it('between two sessions of one handler do not starve the others', async () => {
    const { pool, open } = await start({ size: 1 });
    const hits = cell();
    await open('rally', { partner: 'self', hits }, { id: 'self' });
    await pool.push('self', 'ball');
    await until(() => Atomics.load(hits, 0) > 1000, 'the rally');
    assert.equal(await ask(await pool.open(), 'me too'), 'me too');
  });
});
