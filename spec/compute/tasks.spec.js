import assert from 'node:assert/strict';
import { getEventListeners } from 'node:events';
import { until } from '../support/until.js';
import { cell, later, open, useProcessors } from './support.js';

const CANCELLED = { code: 'TASK_CANCELLED', status: 499 };

describe('a task', () => {
  const start = useProcessors();

  it('carries any value that can be cloned, and is refused with a reason otherwise', async () => {
    const { run, atRest } = await start();
    const values = [undefined, null, 0, '', 1n, new Map([[1, new Float32Array([1.5])]]), { list: [new Date(0)] }];
    assert.deepEqual(await Promise.all(values.map((value) => run(value))), values);
    const changing = { n: 1 };
    const sent = run(changing);
    changing.n = 2;
    assert.deepEqual(await sent, { n: 1 });

    for (const input of [() => {}, Symbol('s'), { port: () => {} }]) {
      await assert.rejects(run(input), { code: 'INVALID_ARGUMENT', message: /input cannot be sent/ });
    }
    await assert.rejects(run(new Uint8Array(1_000_001)), { status: 413, message: /maxPayloadBytes/ });
    const bad = { priority: [-1, NaN, Infinity, '1'], cost: [-1, Infinity], id: [7], timeoutMs: [0], signal: [{}] };
    for (const [name, wrong] of Object.entries(bad)) {
      for (const value of wrong)
        await assert.rejects(run(1, { [name]: value }), { status: 400, message: RegExp(name) });
    }
    await assert.rejects(run(1, { priorty: 1 }), { status: 400, message: /Unknown option "priorty"/ });
    assert.equal((await atRest()).admitted, values.length + 1);
  });

  it('fails alone, with a status that says why', async () => {
    const { run, occupy, atRest } = await start();
    const cases = [
      [{ do: 'throw', message: 'broke' }, 'TASK_FAILED', 503, /^broke$/],
      [{ do: 'throw', message: 'bad prompt', status: 422 }, 'TASK_FAILED', 422, /^bad prompt$/],
      [{ do: 'throw', message: 'too far', code: 'INVALID_ARGUMENT' }, 'INVALID_ARGUMENT', 400, /^too far$/],
      [{ do: 'throw', message: 'CUDA out of memory' }, 'OUT_OF_MEMORY', 507, /CUDA/],
      [{ do: 'allocate' }, 'OUT_OF_MEMORY', 507, /allocation/],
      [{ do: 'return', value: 'text' }, 'BAD_OUTPUT', 503, /'text', not a list/],
      [{ do: 'return', value: [1, 2] }, 'BAD_OUTPUT', 503, /wrong length: 2 outputs for 1 inputs/],
    ];
    for (const [input, code, status, message] of cases) {
      await assert.rejects(run(input), { name: 'SepalError', code, status, message });
      assert.equal(await run('next'), 'next');
    }
    assert.match((await run({ do: 'throw', message: 'broke' }).catch((error) => error)).cause.stack, /stateless\.js/);

    const letGo = await occupy();
    const inputs = ['a', { do: 'fail', message: 'no', status: 404 }, { do: 'uncloneable' }, 'b'];
    const batch = inputs.map((input) => run(input).catch((error) => `${error.code} ${error.status}`));
    await letGo(4);
    assert.deepEqual(await Promise.all(batch), ['a', 'TASK_FAILED 404', 'BAD_OUTPUT 503', 'b']);

    // Somewhere in this range a clone can be written but not read.
    for (let depth = 10_000; depth <= 16_000; depth += 2000) {
      await assert.rejects(run({ do: 'nested', depth }), { code: 'BAD_OUTPUT' });
    }
    await atRest();
  });

  it('waits for a free processor, then joins a batch in order, with one task for each session', async () => {
    const { session, run, occupy, lines, atRest } = await start({ module: 'stateful', maxBatchSize: 3 });
    const letGo = await occupy();
    const twice = session();
    const tasks = [twice.run({ name: 'a1' }), twice.run({ name: 'a2' }), run({ name: 'b' }), run({ name: 'c' })];
    tasks.push(run({ name: 'urgent' }, { priority: 2 }));
    assert.ok(twice.busy);
    await letGo(5);
    await Promise.all(tasks);
    assert.ok(!twice.busy);
    assert.deepEqual(lines(/^call|^ret/), ['call urgent a1 b', 'returned urgent a1 b', 'call a2 c', 'returned a2 c']);
    await atRest();
  });

  it("shares a batch with its session's other tasks, where the module keeps no state", async () => {
    const { host, session, atRest } = await start();
    const [one, inputs] = [session(), Array.from({ length: 32 }, (_, i) => ({ values: new Float32Array([i]) }))];
    assert.deepEqual(await Promise.all(inputs.map((input) => one.run(input))), inputs);
    assert.equal(host.stats().counts.batches, 1);
    await atRest();
  });

  it('moves the buffers that it is told to, unless it is refused', async () => {
    const { run, occupy, atRest } = await start({ maxQueuedTasks: 1 });
    const letGo = await occupy();
    const [moved, refused] = [new Uint8Array([1, 2]), new Uint8Array([3])];
    const task = run({ moved }, { transfer: [moved.buffer] });
    await assert.rejects(run(refused, { transfer: [refused.buffer] }), { code: 'QUEUE_FULL' });
    assert.deepEqual([moved.length, refused.length], [0, 1]);
    await letGo(1);
    assert.deepEqual(await task, { moved: new Uint8Array([1, 2]) });
    await assert.rejects(run(refused, { transfer: [refused] }), { status: 400, message: /transfer must be/ });
    await assert.rejects(run(moved, { transfer: [moved.buffer] }), { status: 400, message: /input cannot be sent/ });
    await atRest();
  });

  it('is refused while too many cancelled ones have not reached a busy processor', async () => {
    const { run, occupy, atRest } = await start({ maxQueuedTasks: 2, maxBatchSize: 1 });
    const letGo = await occupy();
    const codes = [];
    for (let i = 0; i < 5; i++) {
      const stop = new AbortController();
      const task = run(i, { signal: stop.signal });
      stop.abort();
      codes.push(await task.catch(({ code }) => code));
    }
    assert.deepEqual(codes, [...Array(4).fill('TASK_CANCELLED'), 'QUEUE_FULL']);
    await letGo(0);
    assert.equal((await atRest()).started, 1);
  });

  it('is visited once when its session ends, however many the session has', async () => {
    const { session, occupy, atRest } = await start();
    const [letGo, owner] = [await occupy(), session()];
    for (let i = 0; i < 500; i++) void later(owner.run(i));
    let visits = 0;
    owner.tasks[Symbol.iterator] = function* () {
      for (const task of this.values()) yield (visits++, task);
    };
    owner.close();
    await letGo(0);
    await atRest();
    assert.equal(visits, 500);
  });

  it('ends between two slices once they add up to its time limit, and keeps its processor', async () => {
    const { run, lines, atRest } = await start({ maxSliceCost: 1 });
    await assert.rejects(run({ do: 'slices' }, { cost: 1e12, timeoutMs: 300 }), { code: 'TASK_TIMEOUT' });
    assert.equal((await atRest()).timedOut, 1);
    await run('after the discard');
    assert.deepEqual(
      lines(/^setup|^discard/).map((line) => line.split(' ')[0]),
      ['setup', 'discard'],
    );
  });

  it('waits batchDelayMs for company', async () => {
    const { run, gauge, lines } = await start({ batchDelayMs: 60_000, maxBatchSize: 2 });
    const first = run({ name: 'a' });
    await gauge('queuedTasks', 1);
    await Promise.all([first, run({ name: 'b' })]);
    assert.deepEqual(lines(/^call/), ['call a b']);
  });

  it('overlaps others up to the concurrency, and is answered when it is done', async () => {
    const { session, gauge, noted, lines, atRest } = await start({ concurrency: 2, maxBatchSize: 1 });
    const gates = [cell(), cell(), cell()];
    const one = session();
    const [a, b, c] = ['a', 'b', 'c'].map((name, i) => one.run({ do: 'wait', name, gate: gates[i] }));
    await noted('call b');
    await gauge('queuedTasks', 1);
    open(gates[2]);
    open(gates[1]);
    assert.deepEqual([await b, await c], ['b', 'c']);
    open(gates[0]);
    assert.equal(await a, 'a');
    assert.deepEqual(lines(/^call|^ret/), ['call a', 'call b', 'returned b', 'call c', 'returned c', 'returned a']);
    await atRest();
  });

  it('is refused with 429 and a time to retry when the queue is full, and never starts', async () => {
    const { run, occupy, gauge, atRest } = await start({ maxQueuedTasks: 2, maxWaitMs: Infinity });
    const letGo = await occupy();
    const profiles = [];
    const onProfile = ({ outcome }) => profiles.push(outcome);
    const tasks = [run(1), run(2), run(3, { onProfile })];
    await gauge('queuedTasks', 2);
    for (const refused of [tasks.pop(), run(4, { onProfile })]) {
      await assert.rejects(
        refused,
        (error) => error.code === 'QUEUE_FULL' && error.status === 429 && error.retryAfterMs > 0,
      );
    }
    await letGo(2);
    assert.deepEqual(await Promise.all(tasks), [1, 2]);
    assert.deepEqual(profiles, ['rejected', 'rejected']);
    const { started, rejected } = await atRest();
    assert.deepEqual({ started, rejected }, { started: 3, rejected: 2 });
  });

  it('is refused by the wait that a sample predicts, before any real task has finished', async () => {
    const sample = { input: { do: 'slices', name: 'sample' }, cost: 4 };
    const { host, run, lines, atRest } = await start({ module: 'sampled', data: { sample }, maxSliceCost: 2 });
    const once = ['call sample', 'call sample', 'release sample SESSION_CLOSED'];
    assert.deepEqual(lines(/^call|^release/), [...once, ...once]);
    assert.ok(host.stats().throughput > 0);
    const gate = cell();
    const huge = run({ do: 'wait', gate }, { cost: 1e12 });
    await assert.rejects(
      run(1),
      (error) => error.code === 'OVERLOADED' && error.status === 429 && error.retryAfterMs > 0,
    );
    open(gate);
    await huge;
    assert.equal((await atRest()).started, 1);
  });

  it('runs in slices, with one copy of its input, while short tasks ride along', async () => {
    const { run, noted, gauge, lines, atRest } = await start({ maxBatchCost: 12, maxSliceCost: 10 });
    const gate = cell();
    const long = run({ do: 'slices', name: 'long', gate }, { cost: 25 });
    await noted('call long');
    const short = run({ name: 'short' });
    await gauge('queuedTasks', 1);
    open(gate);
    assert.deepEqual(await long, { done: 25, slices: 3, sameInput: true });
    await short;
    await assert.rejects(run({ do: 'slices', throwAt: 1 }, { cost: 25 }), { message: 'in a slice' });
    assert.deepEqual(lines(/^call|^discard/), ['call long', 'call long short', 'call long', 'discard 20']);
    await atRest();
  });

  it('has a profile, also when it fails', async () => {
    const { run, occupy, host } = await start();
    const profiles = [];
    const onProfile = (profile) => profiles.push(profile);
    const letGo = await occupy();
    const task = run({ do: 'burn', rounds: 300_000, bytes: 30e6, thenThrow: true }, { onProfile });
    await letGo(1);
    await assert.rejects(task, { code: 'TASK_FAILED' });
    await run(1, { onProfile });
    const [heavy, light] = profiles;
    assert.deepEqual([heavy.outcome, heavy.slices, light.outcome], ['failed', 1, 'completed']);
    assert.ok(heavy.queuedMs > 0 && heavy.runningMs > 0);
    if (process.platform === 'linux') assert.ok(heavy.cpuMs > light.cpuMs, `${heavy.cpuMs} ms, ${light.cpuMs} ms`);
    assert.ok(heavy.peakBytes > 20e6 && light.peakBytes < 5e6, `${heavy.peakBytes} bytes, ${light.peakBytes} bytes`);
    assert.ok(host.stats().latencyMs.total.max >= light.runningMs);
  });

  describe('that is cancelled', () => {
    it('while queued is never seen, and the others keep their order', async () => {
      const { host, session, run, occupy, gauge, lines, atRest } = await start();
      const letGo = await occupy();
      const [stop, kept, ending] = [new AbortController(), new AbortController(), session()];
      const first = run({ name: 'first' }, { signal: kept.signal });
      const gone = [
        run({ name: 'x' }, { signal: stop.signal }),
        later(ending.run({ name: 'y' })),
        run({ name: 'z' }, { id: 'z' }),
      ];
      const last = run({ name: 'last' });
      await assert.rejects(run(1, { id: 'z' }), { code: 'TASK_EXISTS', status: 409 });
      await gauge('queuedTasks', 5);
      stop.abort('bored');
      ending.close();
      assert.deepEqual([host.cancel('z'), host.cancel('z')], ['cancelled', 'not-found']);
      await assert.rejects(gone[0], { ...CANCELLED, cause: 'bored' });
      for (const task of [...gone, later(ending.run(1)), run(1, { signal: stop.signal })])
        await assert.rejects(task, CANCELLED);
      await letGo(2);
      await Promise.all([first, last]);
      assert.deepEqual(lines(/^call/), ['call first last']);
      assert.deepEqual(getEventListeners(kept.signal, 'abort'), []);
      assert.equal((await atRest()).cancelled, 3);
    });

    it('while running is told by signal or flag, and its call keeps its place until it returns', async () => {
      const { host, session, run, occupy, noted, gauge, lines, atRest } = await start({ module: 'stateful' });
      const letGo = await occupy();
      const [gate, ending] = [cell(), session('ending')];
      const cancelled = later(ending.run({ do: 'heed', name: 'a', gate }));
      const neighbour = run({ name: 'b' }, { id: 'b' });
      await letGo(2);
      await noted('call a b');
      assert.equal(host.cancel('b'), 'failed');
      ending.close();
      await assert.rejects(cancelled, CANCELLED);
      await noted('aborted 499 one');
      const next = run({ name: 'c' });
      await gauge('queuedTasks', 1);
      open(gate);
      assert.deepEqual(await Promise.all([neighbour, next]), [{ name: 'b' }, { name: 'c' }]);
      const order = lines(/^call|^re/);
      assert.deepEqual(order.slice(0, 4), ['call a b', 'returned a b', 'release ending SESSION_CLOSED', 'call c']);

      for (const [script, line] of [
        ['spin', 'saw the flag'],
        ['heed', 'aborted 499 all'],
      ]) {
        const stop = new AbortController();
        const task = run({ do: script, name: script }, { signal: stop.signal });
        await noted(`call ${script}`);
        stop.abort();
        await assert.rejects(task, CANCELLED);
        await noted(line);
      }
      await atRest();
    });

    it('while suspended never runs again, and is discarded before its session is released', async () => {
      const { host, session, run, noted, gauge, lines, atRest } = await start({
        module: 'stateful',
        maxBatchSize: 1,
        maxSliceCost: 1,
      });
      const [slice, other, owner] = [cell(), cell(), session('owner')];
      const long = later(owner.run({ do: 'slices', name: 'long', gate: slice }, { cost: 9, id: 'long' }));
      await noted('call long');
      const urgent = run({ do: 'wait', gate: other }, { priority: 1 });
      await gauge('queuedTasks', 1);
      open(slice);
      await gauge('suspendedTasks', 1);
      assert.equal(host.cancel('long'), 'cancelled');
      await assert.rejects(long, CANCELLED);
      owner.close();
      open(other);
      await urgent;
      await atRest();
      assert.deepEqual(lines(/long|discard|owner/), [
        'call long',
        'returned long',
        'discard 1',
        'release owner SESSION_CLOSED',
      ]);
    });

    it('as its result arrives has one outcome, the same for its caller and in the counts', async () => {
      const { session, atRest } = await start({ module: 'stateful', maxSliceCost: 1 });
      const seen = { completed: 0, cancelled: 0 };
      const race = async (_, lane) => {
        const tasks = session();
        for (let turns = 0; turns < 60; turns++) {
          const stop = new AbortController();
          let done = false;
          const task = tasks.run({ do: 'slices' }, { cost: 1 + (lane % 3), signal: stop.signal });
          const outcome = task.then(
            () => 'completed',
            (error) => (assert.equal(error.status, 499), 'cancelled'),
          );
          void outcome.then(() => (done = true));
          for (let i = 0; i < 2 * turns && !done; i++) await new Promise(setImmediate);
          stop.abort();
          seen[await outcome]++;
        }
      };
      await Promise.all(Array.from({ length: 8 }, race));
      const { completed, cancelled } = await atRest();
      assert.deepEqual({ completed, cancelled }, seen);
      assert.equal(completed + cancelled, 480);
    });
  });

  describe('that streams', () => {
    const range = (length) => Array.from({ length }, (_, i) => i);
    const drain = async (stream, parts = []) => {
      for await (const part of stream) parts.push(part);
      return parts;
    };

    it('yields its parts in order, then its failure', async () => {
      const { session, run, atRest } = await start({ maxSliceCost: 1, maxStreamParts: 4 });
      assert.deepEqual(await drain(session().stream({ do: 'emit', parts: 300 })), range(300));
      assert.deepEqual(await drain(session().stream({ do: 'slices', emits: true }, { cost: 30 })), range(30));
      const parts = [];
      await assert.rejects(drain(session().stream({ do: 'emit', parts: 3, thenThrow: true }), parts), { status: 503 });
      assert.deepEqual(parts, range(3));
      assert.equal(await run({ do: 'emit', parts: 300 }), 'the end');
      await atRest();
    });

    it('is not timed out by its reader, but is if it hangs after the reader has made room', async () => {
      const { session, lines, atRest } = await start({ maxStreamParts: 2, taskTimeoutMs: 300 });
      const reader = session().stream({ do: 'emitAndHang', parts: 4 })[Symbol.asyncIterator]();
      await reader.next();
      const readAtMs = performance.now();
      await until(() => performance.now() > readAtMs + 700, 'the limit to pass twice');
      const parts = [];
      await assert.rejects(drain(reader, parts), { code: 'TASK_TIMEOUT' });
      assert.deepEqual(parts, [1, 2, 3]);
      await until(() => lines(/^setup/).length === 2, 'a replacement');
      await atRest();
    });

    it('runs only so far ahead of its reader, holds its place, and stops when the reader leaves', async () => {
      const { host, session, run, gauge, atRest } = await start({ maxStreamParts: 8 });
      for (const [input, ahead] of [
        [{ do: 'emit' }, 8],
        [{ do: 'emit', bytes: 400_000 }, 3],
        [{ do: 'emitWithoutWaiting' }, 9],
      ]) {
        const count = cell();
        const reader = session()
          .stream({ ...input, parts: 1e9, count })
          [Symbol.asyncIterator]();
        await reader.next();
        await until(() => count[0] >= ahead, 'a full stream');
        const behind = run('behind');
        await gauge('queuedTasks', 1);
        assert.equal(count[0], ahead);
        for (let i = 1; i < 40; i++) assert.equal((await reader.next()).done, false);
        assert.ok(count[0] <= 40 + ahead);
        await reader.return();
        assert.equal(await behind, 'behind');
      }
      assert.equal(host.stats().counts.cancelled, 3);

      const stop = new AbortController();
      const reader = session().stream({ do: 'emit', parts: 1e9 }, { signal: stop.signal })[Symbol.asyncIterator]();
      await reader.next();
      stop.abort();
      await assert.rejects(reader.next(), CANCELLED);
      await atRest();
    });
  });
});
