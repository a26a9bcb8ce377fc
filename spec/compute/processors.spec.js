import assert from 'node:assert/strict';
import { SepalError } from '#lib/errors.js';
import { broadcastTo } from '#lib/threads/broadcast.js';
import { until } from '../support/until.js';
import { cell, later, open, useProcessors, watchJournal } from './support.js';

const DIED = { code: 'PROCESSOR_DIED', status: 503 };

describe('a processor', () => {
  const start = useProcessors();

  /** Hooks that write to the journal, each after a turn of the event loop. */
  function hooks(watched = watchJournal()) {
    let lives = 0;
    const noteSoon = (line) => new Promise(setImmediate).then(() => watched.note(line));
    return {
      watched,
      beforeStart: () => noteSoon(`beforeStart ${++lives}`).then(() => `life ${lives}`),
      beforeTerminate: ({ data }) => noteSoon(`beforeTerminate ${data}`),
      afterExit: ({ data, reason }) => noteSoon(`afterExit ${data} ${reason.code}`),
    };
  }

  it('has its options checked', () => {
    for (const [options, message] of [
      [{ concurrency: 0 }, /concurrency must be/],
      [{ batchSize: 4 }, /Unknown option "batchSize"/],
      [{ afterExit: 1 }, /afterExit must be a function/],
      [{ maxBatchCost: 8, maxSliceCost: 8 }, /maxSliceCost must be below maxBatchCost/],
    ]) {
      assert.throws(() => start.create(options), { code: 'INVALID_ARGUMENT', message });
    }
  });

  it('keeps each session with state, spreads them, and gets each broadcast once', async () => {
    const { host, session, lines, atRest } = await start({ module: 'stateful', count: 2 });
    const sessions = [session('a'), session('b'), session('c'), session('d')];
    const homes = [];
    for (const each of sessions) homes.push((await each.run({ do: 'describe' })).index);
    assert.deepEqual(
      homes.toSorted((a, b) => a - b),
      [0, 0, 1, 1],
    );
    for (const order of [[3, 2, 1, 0], [1, 3], [2]]) {
      const again = await Promise.all(order.map((i) => sessions[i].run({ do: 'describe' })));
      assert.deepEqual(
        again.map(({ index }) => index),
        order.map((i) => homes[i]),
      );
    }
    await broadcastTo(host.threads(), 'hello');
    assert.deepEqual(lines(/^broadcast/).sort(), ['broadcast hello 0', 'broadcast hello 1']);
    await assert.rejects(broadcastTo(host.threads(), 'throw'), { code: 'HOOK_FAILED', message: 'not that' });
    await atRest();
    assert.deepEqual(
      lines(/^release/).sort(),
      ['a', 'b', 'c', 'd'].map((id) => `release ${id} SESSION_CLOSED`),
    );
  });

  it('lends its budget first come, first served, and takes it back only after release', async () => {
    const released = cell();
    const { host, session, gauge, noted, warnings, atRest } = await start({
      module: 'stateful',
      budgetBytes: 100,
      data: { released },
    });
    const holder = session('cursed');
    await holder.reserve(30);
    await holder.reserve(40);
    assert.deepEqual((await holder.run({ do: 'describe' })).session, { id: 'cursed', number: 0, reservedBytes: 70 });
    await assert.rejects(holder.reserve(31), { code: 'BUDGET_EXCEEDED', status: 413 });
    await assert.rejects(holder.reserve(-1), { code: 'INVALID_ARGUMENT' });
    for (const timeoutMs of [0, 20]) {
      await assert.rejects(session().reserve(31, { timeoutMs }), { code: 'BUDGET_FULL', status: 429 });
    }

    const granted = [];
    const [stop, ending] = [new AbortController(), session()];
    const waits = [
      session()
        .reserve(60)
        .then(() => granted.push(60)),
      session()
        .reserve(5)
        .then(() => granted.push(5)),
    ];
    const gone = [later(session().reserve(1, { signal: stop.signal })), later(ending.reserve(1))];
    await gauge('waitingReservations', 4);
    stop.abort();
    ending.close();
    for (const each of gone) await assert.rejects(each, { status: 499 });
    holder.close();
    await noted('release cursed SESSION_CLOSED');
    assert.equal(host.stats().gauges.reservedBytes, 70);
    assert.deepEqual(granted, []);
    open(released);
    await Promise.all(waits);
    assert.deepEqual(granted, [60, 5]);
    await until(() => warnings.length > 0, 'a warning');
    assert.match(warnings[0].message, /release failed .*'cursed': stuck/);
    assert.equal((await atRest()).refusedReservations, 3);
  });

  it('that dies fails what was on it, ends sessions with state, and lets queued tasks go on', async () => {
    const freed = cell();
    const afterExit = () => until(() => freed[0], 'leave to free');
    const made = await start({ module: 'stateful', maxBatchSize: 1, maxSliceCost: 1, budgetBytes: 100, afterExit });
    const { host, session, run, gauge, noted, lines, atRest } = made;
    const [idle, unseen, gate] = [session(), session(), cell()];
    await Promise.all([idle.reserve(50), unseen.reserve(10), idle.run(1)]);
    const suspended = run({ do: 'slices', name: 'long', gate }, { cost: 9 });
    await noted('call long');
    const running = run({ do: 'exit' }, { priority: 1 });
    const [queued, orphan] = [unseen.run('queued'), later(idle.run('orphan'))];
    await gauge('queuedTasks', 3);
    open(gate);
    for (const task of [running, suspended]) await assert.rejects(task, { ...DIED, message: /exited with code 3/ });
    await assert.rejects(orphan, { code: 'STATE_LOST' });
    assert.deepEqual(
      [idle.lostWith.code, idle.lostWith.status, idle.lostWith.cause.code],
      ['STATE_LOST', 503, 'THREAD_DIED'],
    );
    assert.equal(host.stats().gauges.reservedBytes, 60);
    open(freed);
    assert.equal(await queued, 'queued');
    assert.equal(host.stats().gauges.reservedBytes, 10);
    assert.deepEqual([unseen.lostWith, lines(/^release/)], [undefined, []]);
    await atRest();
  });

  it('that dies leaves a queued input as it was given, and fails one whose buffers had moved', async () => {
    const { run, occupy, processor, atRest } = await start();
    await occupy();
    const [copied, moved] = [new Uint8Array([1]), new Uint8Array([2])];
    const tasks = [run(copied), run(moved, { transfer: [moved.buffer] })];
    copied[0] = 9;
    await processor().restart();
    assert.deepEqual(await tasks[0], new Uint8Array([1]));
    await assert.rejects(tasks[1], DIED);
    await atRest();
  });

  it('that is killed by reading an input is given it only once more', async () => {
    const { run, lines, atRest } = await start({ maxHeapMb: 24, maxPayloadBytes: 1e7 });
    await assert.rejects(run(Array.from({ length: 500_000 }, () => ({}))), { code: 'OUT_OF_MEMORY' });
    assert.equal(await run(1), 1);
    assert.equal(lines(/^setup/).length, 3);
    await atRest();
  });

  it('that is busy is passed over, and one that dies hands its queue to another', async () => {
    const { run, occupy, processor, gauge, atRest } = await start({ count: 2 });
    await occupy();
    assert.equal((await run({ do: 'describe' })).index, 1);
    const gate = cell();
    const heavy = run({ do: 'block', gate }, { cost: 100 });
    await gauge('runningTasks', 2);
    const queued = run({ do: 'describe' });
    await processor(0).restart();
    open(gate);
    assert.equal((await queued).index, 1);
    await heavy;
    await atRest();
  });

  it('lends its budget while it computes', async () => {
    const { session, occupy, atRest } = await start({ budgetBytes: 10 });
    const letGo = await occupy();
    const [first, second] = [session(), session()];
    await first.reserve(10, { timeoutMs: 0 });
    const waiting = second.reserve(10);
    first.close();
    await waiting;
    await letGo(0);
    await atRest();
  });

  it('that is replaced lends its budget, as soon as it is ready, to a reservation that waits', async () => {
    const { host, session, processor, atRest } = await start({ module: 'stateful', count: 2, budgetBytes: 10 });
    for (const holder of [session(), session()]) await holder.reserve(10).then(() => holder.run(1));
    const waiting = later(session().reserve(10, { timeoutMs: 3_600_000 }));
    await processor(0).restart();
    await until(() => host.stats().gauges.waitingReservations === 0, 'the grant');
    await waiting;
    await atRest();
  });

  it('that is slow to exit does not hold the places of cancelled tasks that it never began', async () => {
    const freed = cell();
    const afterExit = () => until(() => freed[0], 'leave to free');
    const { run, occupy, processor, gauge, atRest } = await start({ maxQueuedTasks: 2, maxBatchSize: 1, afterExit });
    await occupy();
    for (let i = 0; i < 4; i++) {
      const stop = new AbortController();
      void run(i, { signal: stop.signal });
      stop.abort();
    }
    await processor().restart();
    await gauge('runningTasks', 0);
    const next = run('next');
    open(freed);
    assert.equal(await next, 'next');
    await atRest();
  });

  it('without state costs no session when it runs out of heap or is killed while idle', async () => {
    const { session, processor, atRest } = await start({ maxHeapMb: 32 });
    const survivor = session();
    await assert.rejects(survivor.run({ do: 'exhaust' }), { code: 'OUT_OF_MEMORY', status: 507 });
    assert.equal(await survivor.run(1), 1);
    const restarted = processor().restart();
    assert.equal(await restarted.then(() => survivor.run(2)), 2);
    assert.equal(survivor.lostWith, undefined);
    await atRest();
  });

  it('is replaced by force and by a time limit, with its hooks in order', async () => {
    const { host, session, run, noted, lines, atRest } = await start({ module: 'stateful', ...hooks() });
    const bystander = session();
    await bystander.run(1);
    const stop = new AbortController();
    const forced = run({ do: 'hang', name: 'forced' }, { id: 'stuck', signal: stop.signal, onProfile() {} });
    await noted('call forced');
    stop.abort();
    await assert.rejects(forced, { status: 499 });
    assert.equal(host.cancel('stuck'), 'cancelled');
    assert.deepEqual(lines(/Terminate/), []);
    const answers = [host.cancel('stuck', { force: true }), host.cancel('stuck', { force: true })];
    assert.equal(answers[0], 'cancelled');
    assert.equal(await run(2), 2);
    assert.match(bystander.lostWith.message, /task 'stuck' was cancelled by force/);

    await assert.rejects(run({ do: 'hang' }, { timeoutMs: 50 }), { code: 'TASK_TIMEOUT', status: 504 });
    const last = session('last');
    assert.equal(await last.run(3), 3);
    await Promise.all([host.close(10_000), host.close(10_000)]);
    const life = (n, ...rest) => [`beforeStart ${n}`, `setup life ${n}`, ...rest, `beforeTerminate life ${n}`];
    assert.deepEqual(lines(/^(?!call)/), [
      ...[...life(1), 'afterExit life 1 THREAD_REPLACED', ...life(2), 'afterExit life 2 THREAD_REPLACED'],
      ...[...life(3, 'release last POOL_CLOSED', 'teardown'), 'afterExit life 3 POOL_CLOSED'],
    ]);
    assert.equal((await atRest()).timedOut, 1);
  });

  it('that cannot start again is failing, and tasks stop waiting for it until it can', async () => {
    const broken = cell();
    const { run, processor, observer, atRest } = await start({ data: { broken } });
    open(broken);
    await assert.rejects(run({ do: 'exit' }), DIED);
    await assert.rejects(run('waits'), { ...DIED, message: /could not start .*no weights/ });
    await assert.rejects(run('does not wait'), DIED);
    assert.ok(processor().health().failing);
    Atomics.store(broken, 0, 0);
    // The task comes before this handler's port has told it of the start.
    await new Promise((resolve) => (observer.ready = resolve));
    assert.equal(processor().health().state, 'ready');
    assert.equal(await run(1), 1);
    await atRest();
  });

  it('is recycled when it stays above its limit, once its sessions have ended', async () => {
    const { host, session, run, gauge, lines, atRest } = await start({ module: 'stateful', recycleAboveBytes: 60e6 });
    const holder = session('holder');
    await holder.run({ do: 'hoard', bytes: 80e6 });
    // It drains from the moment at which a new session's task stays in the queue.
    const [waiting] = await until(async () => {
      const probe = session();
      const task = later(probe.run('new').finally(probe.close));
      await holder.run('old');
      await holder.run('old');
      return probe.busy && [task];
    }, 'the drain');
    await gauge('queuedTasks', 1);
    assert.equal(host.stats().counts.recycles, 0);
    holder.close();
    assert.equal(await waiting, 'new');
    assert.deepEqual(lines(/^setup|holder/), ['setup 0', 'release holder SESSION_CLOSED', 'setup 0']);
    await run(1);
    assert.equal((await atRest()).recycles, 1);
  });

  it('that does not drain in time is recycled anyway', async () => {
    const { session } = await start({ module: 'stateful', recycleAboveBytes: 60e6, drainTimeoutMs: 20 });
    const holder = session();
    await holder.run({ do: 'hoard', bytes: 80e6 });
    assert.match((await until(() => holder.lostWith, 'the end')).message, /recycleAboveBytes/);
  });

  describe('at its start and end', () => {
    it('has its hooks run when it is destroyed while loading', async () => {
      const { host, noted, lines } = start.create({ data: { loaded: cell() }, ...hooks() });
      const starting = later(host.start());
      await noted('setup life 1');
      await host.close(0);
      await assert.rejects(starting, SepalError);
      assert.deepEqual(lines().slice(2), ['beforeTerminate life 1', 'afterExit life 1 START_FAILED']);
    });

    it('fails to start with the cause, and frees what beforeStart made', async () => {
      const sample = { input: { do: 'throw', message: 'bad shape' } };
      for (const [options, message, exits] of [
        [{ module: 'missing' }, /missing\.js/, 1],
        [{ module: 'sampled', data: { sample } }, /sample failed: bad shape/, 1],
        [{ beforeStart: () => () => {} }, /could not be cloned/, 1],
        [{ beforeStart: () => Promise.reject(new Error('no memory left')) }, /no memory left/, 0],
      ]) {
        const { host, lines } = start.create({ ...hooks(), ...options });
        await assert.rejects(host.start(), { code: 'START_FAILED', message });
        await host.close(1000);
        assert.equal(lines(/^afterExit/).length, exits);
      }
    });

    it('tells a beforeStart that is still running to stop', async () => {
      const watched = watchJournal();
      const beforeStart = ({ signal }) => {
        watched.note('waiting');
        return new Promise((_, reject) => signal.addEventListener('abort', () => reject(signal.reason)));
      };
      const { host } = start.create({ beforeStart });
      const starting = later(host.start());
      await watched.noted('waiting');
      await host.close(0);
      await assert.rejects(starting, { message: /pool was closed/ });
    });

    it('is closed by the deadline in a busy loop, whatever its hooks do', async () => {
      const { host, run, noted, lines, warnings } = await start({
        hookTimeoutMs: 20,
        beforeTerminate: () => new Promise(() => {}),
        afterExit: () => Promise.reject(new Error('double free')),
      });
      const task = run({ do: 'hang', name: 'hang' });
      await noted('call hang');
      await host.close(200);
      await assert.rejects(task, SepalError);
      await until(() => warnings.length === 2, 'two warnings');
      assert.deepEqual(lines(/teardown/), []);
      assert.deepEqual(
        warnings.map(({ code, message }) => `${code} ${message}`),
        [
          'HOOK_FAILED beforeTerminate failed for processor 0: it did not return within 20 ms (hookTimeoutMs)',
          'HOOK_FAILED afterExit failed for processor 0: double free',
        ],
      );
    });
  });
});
