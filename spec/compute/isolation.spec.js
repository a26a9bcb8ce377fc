import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { temporaryFolder } from '../soak/support.js';
import { broadcastTo } from '#lib/threads/broadcast.js';
import { until } from '../support/until.js';
import { cell, fixture, useProcessors } from './support.js';

const DIED = { code: 'PROCESSOR_DIED', status: 503 };

/** A process that has exited and was never reaped still counts. */
function exists(pid) {
  try {
    return process.kill(pid, 0);
  } catch {
    return false;
  }
}

describe("a processor with isolation: 'process'", () => {
  const startAny = useProcessors();
  const temporary = temporaryFolder();
  const start = (options) => startAny({ module: 'isolated', isolation: 'process', watched: {}, ...options });
  const readerOf = (session, input, options) => session.stream(input, options)[Symbol.asyncIterator]();

  it('runs the module in another process, by the same rules', async () => {
    const file = join(temporary.path, 'log');
    const { host, session, run, atRest } = await start({ maxSliceCost: 2, data: { file } });
    const pid = await run({ do: 'pid' });
    assert.notEqual(pid, process.pid);
    assert.ok(host.stats().throughput > 0);

    const value = new Map([[1n, new Float32Array([1.5, 2])]]);
    const inputs = [{ do: 'echo', value }, { do: 'fail' }, { do: 'uncloneable' }, { do: 'echo', value: cell() }];
    const batch = await Promise.all(inputs.map((input) => run(input).catch(({ code, status }) => `${code} ${status}`)));
    assert.deepEqual(batch, [value, 'TASK_FAILED 422', 'BAD_OUTPUT 503', 'INVALID_ARGUMENT 400']);
    assert.equal(batch[0].get(1n).buffer.byteLength, 8);

    const [owner, profiles] = [session('owner'), []];
    assert.equal(await owner.run({ do: 'slices' }, { cost: 5, onProfile: (profile) => profiles.push(profile) }), 5);
    assert.ok(profiles[0].slices === 3 && profiles[0].peakBytes >= 0);
    await assert.rejects(
      owner.run({ do: 'slices', throwAt: 1 }, { cost: 5 }),
      ({ cause }) => cause instanceof RangeError,
    );
    owner.close();
    await broadcastTo(host.threads(), 'hello');
    const notes = await run({ do: 'notes' });
    assert.deepEqual(notes.sort(), ['broadcast hello', 'discard 4', 'release owner SESSION_CLOSED']);
    await atRest();
    await host.close(10_000);
    assert.deepEqual([readFileSync(file, 'utf8'), exists(pid)], ['teardown', false]);
  });

  it('sends an error with a field that cannot leave the process, and spares the rest of its batch', async () => {
    const { host, run, atRest } = await start();
    const isTheError = ({ message, cause }) => message === 'bad upload' && cause.body.includes('not sent');
    const [failed, sound] = [run({ do: 'failWithBlob' }), run({ do: 'echo', value: 1 })];
    await assert.rejects(failed, isTheError);
    assert.equal(await sound, 1);
    await assert.rejects(run({ do: 'throwWithBlob' }), isTheError);
    await assert.rejects(broadcastTo(host.threads(), 'throw'), isTheError);
    await atRest();
  });

  it('refuses an input that holds a Blob, at any depth', async () => {
    const { run, atRest } = await start();
    const blob = new Blob(['x']);
    for (const value of [blob, [{ blob }], new Map([[1, new Set([blob])]])]) {
      await assert.rejects(run({ do: 'echo', value }), { message: /A Blob cannot cross/ });
    }
    await atRest();
  });

  it('tells code that never yields of a cancellation, and holds its stream back', async () => {
    const { session, run, atRest } = await start({ maxStreamParts: 8 });
    const spinning = readerOf(session(), { do: 'spin' });
    await spinning.next();
    await spinning.return();
    assert.deepEqual(await run({ do: 'notes' }), ['saw the flag']);

    const parts = [];
    for await (const part of session().stream({ do: 'emit', parts: 300 })) parts.push(part);
    assert.deepEqual(parts, [...Array(300).keys()]);
    const endless = readerOf(session(), { do: 'emit', parts: 1e9 });
    for (let i = 0; i < 20; i++) await endless.next();
    await endless.return();
    assert.ok((await run({ do: 'emitted' })) <= 20 + 8 + 1);
    await atRest();
  });

  it('costs only its tasks when it crashes, is killed, exits or runs out of heap', async () => {
    const { session, run, atRest } = await start({ maxBatchSize: 1, maxHeapMb: 32 });
    for (const [input, error] of [
      [
        { do: 'kill', signal: 'SIGABRT' },
        { ...DIED, message: /SIGABRT/ },
      ],
      [
        { do: 'kill', signal: 'SIGKILL' },
        { ...DIED, message: /SIGKILL/ },
      ],
      [{ do: 'exit' }, { ...DIED, message: /exited with code 3/ }],
      [{ do: 'exhaust' }, { code: 'OUT_OF_MEMORY', status: 507 }],
    ]) {
      const holder = session();
      const pid = await holder.run({ do: 'pid' });
      const [doomed, queued] = [run(input), run({ do: 'pid' })];
      await assert.rejects(doomed, error);
      assert.notEqual(await queued, pid);
      assert.deepEqual([holder.lostWith.code, exists(pid)], ['STATE_LOST', false]);
    }
    await atRest();
  });

  it('is killed in a call that hangs, before afterExit', async () => {
    const pids = [];
    const alive = [];
    const { host, session, processor } = await start({ afterExit: () => alive.push(exists(pids.at(-1))) });
    const ends = [
      [{ timeoutMs: 500 }, () => {}, 'TASK_TIMEOUT'],
      [{}, () => processor().restart(), 'PROCESSOR_DIED'],
      [{}, () => host.close(50), 'PROCESSOR_DIED'],
    ];
    for (const [options, end, code] of ends) {
      const reader = readerOf(session(), { do: 'hang' }, options);
      pids.push((await reader.next()).value);
      await Promise.all([end(), assert.rejects(reader.next(), { code })]);
    }
    assert.deepEqual(alive, [false, false, false]);
  });

  it("is recycled by the child's memory", async () => {
    const { host, session, run } = await start({ recycleAboveBytes: 60e6 });
    const holder = session();
    await holder.run({ do: 'hoard', bytes: 80e6 });
    holder.close();
    await until(() => host.stats().counts.recycles === 1, 'the recycling');
    assert.equal(await run({ do: 'echo', value: 1 }), 1);
  });

  it('fails to start with the cause', async () => {
    for (const [options, message] of [
      [{ module: 'missing' }, /missing\.js/],
      [{ data: { shared: cell() } }, /SharedArrayBuffer/],
    ]) {
      await assert.rejects(start(options), { code: 'START_FAILED', message });
    }
    assert.throws(() => startAny.create({ isolation: 'vm' }), { message: /isolation must be 'thread' or 'process'/ });
  });

  it('does not outlive a parent that is killed', async () => {
    const program = `import { HandlerPool } from 'sepal';
      const processor = { module: '${fixture('isolated')}', isolation: 'process' };
      const pool = await HandlerPool.start({ handler: '${fixture('handler')}', size: 1, processor });
      const session = await pool.open({ metadata: { input: { do: 'hang' } } });
      await session.send('stream');
      for await (const pid of session) process.stdout.write(pid);`;
    const parent = spawn(process.execPath, ['--input-type', 'module', '-e', program], {
      stdio: ['ignore', 'pipe', 'inherit'],
    });
    const [pid] = await once(parent.stdout, 'data');
    assert.ok(exists(Number(pid)));
    parent.kill('SIGKILL');
    await once(parent, 'close'); // The child has the same stdout, so this waits for both.
  });
});
