import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { HandlerPool } from 'sepal';
import {
  assertAtRest,
  cell,
  COUNT,
  openGate,
  range,
  scripted,
  take,
  text,
  usePools,
  useValuePools,
} from './support.js';

const echo = (value) => ({ do: 'echo', value });
const nested = (depth) => range(1, depth).reduce((inner) => [inner], 0);

describe("messages: 'values'", () => {
  const start = useValuePools();

  it('carry what can be cloned, by send, push, frame and from handler to handler', async () => {
    const { pool } = await start();
    const [session, other] = [await pool.open({ id: 'to' }), await pool.open()];
    const cycle = { shared: cell() };
    cycle.self = cycle;
    const values = [undefined, null, -0, '', 'é\ud800', 1n, new Date(5), new Map([[1, new Set([2])]]), /x/g];
    for (const value of [...values, new Float32Array([0.5]), cycle]) {
      await session.send(echo(value));
      assert.equal(await pool.push('to', echo(value)), 'delivered');
      assert.equal(await pool.pushFrame({ ...echo(value), to: 'to' }), 'delivered');
      assert.equal(await other.ask({ do: 'push', to: 'to', step: echo(value) }), 'delivered');
      assert.deepEqual(await take(session, 4), Array(4).fill(value));
    }
    assert.equal(JSON.stringify(await session.ask(echo(nested(999)))), JSON.stringify(nested(999)));
    await Promise.all([session.close(), other.close()]);
    await assertAtRest(pool);
  });

  it('are copied as they are sent or yielded', async () => {
    const { pool } = await start({ size: 1 });
    const session = await pool.open();
    const value = { list: [1], bytes: new Uint8Array([1]) };
    const answer = session.ask(echo(value));
    value.list[0] = value.bytes[0] = 2;
    const before = await answer;
    await session.send({ do: 'reuse' });
    assert.deepEqual(await take(session, 2), [before, value]);
    assert.deepEqual(before, { list: [1], bytes: new Uint8Array([1]) });
  });

  it('are bounded in bytes, and one that cannot be sent fails only its call or its session', async () => {
    const { pool, exits } = await start({ size: 1, maxPayloadBytes: 20_000, maxQueueBytes: 2500 });
    const [session, gate] = [await pool.open({ id: 'a' }), cell()];
    await assert.rejects(session.send(echo('x'.repeat(20_000))), { code: 'PAYLOAD_TOO_LARGE' });
    await assert.rejects(session.ask(echo(() => {})), { code: 'INVALID_ARGUMENT', message: /could not be cloned/ });
    await assert.rejects(pool.push('a', echo(nested(1001))), { code: 'INVALID_ARGUMENT', message: /1000 levels/ });
    await session.ask({ do: 'wait', gate });
    const outcomes = await Promise.all([1, 2, 3].map(() => pool.push('a', echo('x'.repeat(1000)))));
    assert.deepEqual(outcomes, ['delivered', 'delivered', 'queue-full']);
    openGate(gate);
    await assert.rejects((await pool.open()).ask({ do: 'function' }), { code: 'HANDLER_FAILED', message: /A reply/ });
    assert.equal((await take(session, 3)).length, 3);
    assert.deepEqual(exits, []);
  });

  it('must be asked for by name', () =>
    assert.rejects(HandlerPool.start({ handler: scripted, messages: 'json' }), { message: /'bytes' or 'values'/ }));

  it('are typed from end to end, so that a wrong one does not compile', async () => {
    const flags = '--ignoreConfig --noEmit --strict --skipLibCheck --module nodenext --target esnext --types node';
    const args = ['node_modules/typescript/bin/tsc', ...flags.split(' '), 'spec/pool/fixtures/types.ts'];
    const { stdout } = await promisify(execFile)(process.execPath, args).catch((error) => error);
    assert.equal(stdout, '');
  });
});

describe('ask', () => {
  const start = useValuePools();
  const startBytes = usePools();

  it("resolves to its own step's first reply, and leaves the rest to the loop", async () => {
    const { pool } = await start({ size: 1, maxQueueEntries: 4 });
    const session = await pool.open();
    await session.send(COUNT);
    assert.equal(await session.ask({ do: 'counts', times: 3 }), 2);
    assert.deepEqual(await take(session, 3), [1, 3, 4]);
    assert.deepEqual(await Promise.all(range(5, 104).map(() => session.ask(COUNT))), range(5, 104));
    await session.close();
    assert.deepEqual(await take(session), []);
    await assertAtRest(pool);
  });

  it('rejects if the step yields nothing, is a duplicate, throws or never runs', async () => {
    const { pool } = await start({ size: 1 });
    const session = await pool.open();
    await assert.rejects(session.ask({ do: 'silent' }), { code: 'NO_REPLY', message: /no reply/ });
    assert.equal(await session.ask(COUNT, { stepId: 0 }), 1);
    await assert.rejects(session.ask(COUNT, { stepId: 0 }), { code: 'NO_REPLY', message: /stepId/ });
    const failure = { code: 'HANDLER_FAILED', message: 'stray' };
    await Promise.all([{ do: 'throw' }, COUNT].map((step) => assert.rejects(session.ask(step), failure)));
    await assertAtRest(pool);
  });

  it('works on bytes too', async () => {
    const { pool, open } = await startBytes({ size: 1 });
    assert.equal(text(await (await pool.open()).ask('hello')), 'hello');
    await assert.rejects((await open('count')).ask('x'), { code: 'NO_REPLY' });
  });
});
