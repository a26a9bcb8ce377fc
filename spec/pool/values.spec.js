import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { MessageChannel } from 'node:worker_threads';
import { SepalError } from 'sepal';
import { LARGE, make, nest, ODD, UNCLONEABLE } from './fixtures/awkward.js';
import { ask, assertAtRest, inline, next, usePools } from './support.js';

const fixture = (name) => new URL(`./fixtures/${name}.js`, import.meta.url);
const named = (makers) => Object.keys(makers).map((name) => [name]);
const nested = (shapes, depths) => shapes.flatMap((shape) => depths.map((depth) => [shape, depth]));

// Each thread writes and reads up to a depth of its own, and these lie between them.
const TOO_DEEP = [
  ...nested(['array', 'object'], [2_001, 3_000, 5_000, 9_000, 14_000, 50_000]),
  ...nested(['map', 'set', 'cause', 'sparse', 'instance'], [2_001, 9_000]),
];
const REFUSED = [...TOO_DEEP, ...named(UNCLONEABLE)];
const THROWN = [...REFUSED, ...named(ODD), ['aggregate', 3_000], ['changing', 3_000]].flatMap((value) => [
  value,
  ['carrying', value],
]);

describe('values that are hard to clone', () => {
  const startPool = usePools();

  async function start(options) {
    const started = await startPool({ handler: fixture('awkward-handler'), size: 1, ...options });
    const { pool, exits } = started;
    const neighbour = await pool.open();
    const act = async (...step) => {
      const session = await pool.open();
      const reply = await ask(session, JSON.stringify(step));
      await session.close();
      return reply;
    };
    const assertUnharmed = async () => {
      assert.equal(await ask(neighbour, '["echo","well"]'), 'well');
      await neighbour.close();
      await assertAtRest(pool);
      assert.deepEqual(exits, []);
    };
    return { ...started, act, assertUnharmed };
  }

  const withProcessor = () => start({ processor: { module: fixture('awkward-processor') } });

  async function failure(promise, code, value) {
    const error = await promise.then(
      () => assert.fail(`${String(value)} did not fail`),
      (thrown) => thrown,
    );
    assert.ok(error instanceof SepalError, String(value));
    assert.equal(error.code, code, `${String(value)}: ${error.message}`);
    return error;
  }

  it('end only the session whose handler throws them', async () => {
    const { act, assertUnharmed } = await start();
    for (const value of THROWN) await failure(act('throw', value), 'HANDLER_FAILED', value);
    await assertUnharmed();
  });

  it('take no reply of another session with them', async () => {
    const { pool } = await start();
    const sessions = await Promise.all(Array.from({ length: 9 }, () => pool.open()));
    const steps = sessions.map((_, i) => (i === 4 ? ['throw', ['carrying', ['array', 5_000]]] : ['echo', 'ok']));
    const ends = sessions.map((session, i) => ask(session, JSON.stringify(steps[i])).catch(({ code }) => code));
    assert.deepEqual(await Promise.all(ends), Array(9).fill('ok').with(4, 'HANDLER_FAILED'));
  });

  it('are described in an error that keeps the rest', async () => {
    const { act, assertUnharmed } = await start();
    const causeOf = async (value) => (await failure(act('throw', value), 'HANDLER_FAILED', value)).cause;
    const deep = await causeOf(['carrying', ['object', 1_001]]);
    assert.deepEqual([deep.message, deep.code, deep.after], ['invalid body', 'E_BODY', [1]]);
    assert.match(deep.body, /not sent: it is nested more than 1000 levels deep/);
    const kept = await causeOf(['carrying', ['object', 1_000]]);
    assert.equal(JSON.stringify(kept.body), JSON.stringify(nest('object', 1_000)));

    const huge = await causeOf(['huge', 17 * 2 ** 20]);
    assert.deepEqual([huge.message.length, huge.code], [2 ** 20 + 1, 'E_HUGE']);
    assert.match(huge.bytes, /not sent: it holds over 16777216 bytes/);

    const { errors } = await causeOf(['members']);
    assert.deepEqual([errors[0] instanceof TypeError, errors[0].code, errors[1]], [true, 'E_ONE', 2]);
    await assertUnharmed();
  });

  it('are left out of an error if they would take long to clone', async () => {
    const { act, assertUnharmed } = await start();
    const carried = async (value) => (await failure(act('throw', ['carrying', value]), 'HANDLER_FAILED', value)).cause;
    for (const value of named(LARGE)) {
      const { code, body } = await carried(value);
      assert.deepEqual([code, typeof body], ['E_BODY', 'string'], String(value));
      assert.match(body, /^A large \w+ \(not sent: it holds over (100000 values|16777216 bytes)\)$/);
    }
    assert.equal((await carried(['emptyObjects', 99_000])).body.length, 99_000);
    assert.equal((await carried(['boxedString', 3_000_000])).body.length, 3_000_000);
    await assertUnharmed();
  });

  it('are not spelled out in a message if that would take long', async () => {
    const { act, assertUnharmed } = await start();
    for (const large of [['bigInt', 100_000], ['boxedString', 100_000], ['fields']]) {
      for (const value of [large, ...['array', 'object', 'map', 'set'].map((shape) => ['holding', [shape, large]])]) {
        assert.match(
          (await failure(act('throw', value), 'HANDLER_FAILED', value)).message,
          /^a large (bigint|object)$/,
        );
      }
    }
    await assertUnharmed();
  });

  it('cost nothing more as the reason of an abort, or in the `finally` after it', async () => {
    const { pool, assertUnharmed } = await start();
    for (const value of THROWN) {
      const session = await pool.open({ metadata: { finally: value } });
      const warned = once(pool, 'warning');
      session.abort(make(value));
      await failure(next(session), 'SESSION_ABORTED', value);
      assert.equal((await warned)[0].code, 'HANDLER_FAILED');
    }
    await assertUnharmed();
  });

  it('fail only the call whose hook throws them', async () => {
    const { pool, assertUnharmed } = await start();
    for (const value of THROWN) {
      await failure(pool.broadcast({ throws: value }), 'HOOK_FAILED', value);
      await failure(pool.pushFrame(Buffer.from(JSON.stringify(value))), 'INVALID_ARGUMENT', value);
    }
    await assertUnharmed();
  });

  it('reach the handler as they were at the call of open', async () => {
    const handler = inline(
      'export default async function* ({ metadata }) { yield `${metadata.n} ${metadata.bytes[0]}`; }',
    );
    const { pool } = await startPool({ handler, size: 1 });
    const metadata = { n: 1, bytes: Uint8Array.of(1) };
    const opening = pool.open({ metadata });
    metadata.n = metadata.bytes[0] = 2;
    const { value } = await (await opening)[Symbol.asyncIterator]().next();
    assert.equal(Buffer.from(value).toString(), '1 1');
  });

  it('are refused as metadata and as a broadcast', async () => {
    const { pool, assertUnharmed } = await start();
    for (const value of REFUSED) {
      await failure(pool.open({ metadata: make(value) }), 'INVALID_ARGUMENT', value);
      await failure(pool.broadcast(make(value)), 'INVALID_ARGUMENT', value);
    }
    await assert.rejects(pool.open({ metadata: nest('array', 2_001) }), /metadata .* more than 2000 levels deep/);
    await assertUnharmed();
  });

  it('fail only their own task as an input, a part or an output', async () => {
    const { act, assertUnharmed } = await withProcessor();
    for (const value of REFUSED) {
      await failure(act('input', value), 'INVALID_ARGUMENT', value);
      await failure(act('stream', value), 'BAD_OUTPUT', value);
      await failure(act('process', ['return', value]), 'BAD_OUTPUT', value);
    }
    // Whether an error that is its own cause can be cloned depends on the version of Node.
    assert.match(await act('input', ['ownCause']).catch(({ code }) => code), /^(done|INVALID_ARGUMENT)$/);
    await assertUnharmed();
  });

  it('fail only their own task when a processor throws them', async () => {
    const { act, assertUnharmed } = await withProcessor();
    for (const [i, value] of THROWN.entries()) {
      await failure(act('process', [['throw', 'fail', 'list'][i % 3], value]), 'TASK_FAILED', value);
    }
    await assertUnharmed();
  });

  it('are sent as they were checked, whatever a getter says next', async () => {
    const { act, assertUnharmed } = await withProcessor();
    assert.equal(await act('input', ['changing', 9_000]), 'done');
    assert.equal(await act('process', ['return', ['changing', 9_000]]), '[object Object]');
    assert.equal(await act('option'), 'done');
    await assertUnharmed();
  });

  it('pass at the limit of 2,000 levels', async () => {
    const { pool, act, assertUnharmed } = await withProcessor();
    for (const value of nested(['array', 'object', 'map', 'set'], [2_000])) {
      await (await pool.open({ metadata: make(value) })).close();
      await pool.broadcast(make(value));
      assert.equal(await act('input', value), 'done');
      assert.equal(await act('stream', value), 'undefined');
    }
    await assertUnharmed();
  });

  it('arrive as structuredClone would make them', async () => {
    const handler = inline(`export default async function* ({ metadata }) {
      throw Object.assign(new Error('back'), { metadata });
    }`);
    const { pool } = await startPool({ handler, size: 1 });
    const shared = { bytes: new Float32Array([1, 2]), at: new Date(5) };
    const plain = { a: shared, map: new Map([[shared, new Set([shared, 1n])]]), ...JSON.parse('{"__proto__":[1]}') };
    plain.self = plain;
    for (const metadata of [
      plain,
      { ...plain, others: [/x/g, nest('sparse', 2), nest('instance', 2), new Error('e')] },
    ]) {
      const { cause } = await failure(next(await pool.open({ metadata })), 'HANDLER_FAILED');
      assert.deepEqual(cause.metadata, structuredClone(metadata));
      assert.ok(cause.metadata.map.get(cause.metadata.a).has(cause.metadata.a));
    }
  });

  it('fail a start with their reason', async () => {
    const handler = fixture('awkward-handler');
    await assert.rejects(startPool({ handler, size: 1, data: nest('array', 2_001) }), {
      code: 'START_FAILED',
      message: /more than 2000 levels deep/,
    });
    await assert.rejects(startPool({ handler, size: 1, data: { throws: ['carrying', ['array', 5_000]] } }), {
      code: 'START_FAILED',
      message: /invalid body/,
    });
  });

  it('leave a port beside them usable at a start', async () => {
    const { port1, port2 } = new MessageChannel();
    const handler = inline(
      `export const setup = (_, { data }) => data.port.postMessage(data.other); export default () => {};`,
    );
    const handlerData = () => ({ data: { port: port2, other: nest('instance', 1) }, transfer: [port2] });
    await startPool({ handler, size: 1, handlerData });
    assert.deepEqual(await once(port1, 'message'), [{ inner: 0 }]);
  });

  for (const action of ['uncaught', 'rejected', 'rethrown']) {
    it(`end their session or thread, and not the process, when they are ${action}`, async () => {
      const { pool } = await start();
      const failed = once(pool, 'sessionError');
      await (await pool.open()).send(JSON.stringify([action, ['carrying', ['array', 5_000]]]));
      const [{ code, message, cause }] = await failed;
      assert.match(
        `${code} ${message}`,
        /^(THREAD_DIED Handler 0 died|HANDLER_FAILED .* uncaught error): invalid body/,
      );
      assert.equal(cause.code, 'E_BODY');
    });
  }

  it("still reach a module's own listener for uncaught errors", async () => {
    const { act, assertUnharmed } = await start();
    assert.equal(await act('caught', ['carrying', ['array', 5_000]]), 'E_BODY');
    await assertUnharmed();
  });

  for (const way of ['link', 'control', 'uncaught']) {
    it(`end a thread with the reason if its message is lost all the same (${way})`, async () => {
      const argv = ['--stack-size=300', fileURLToPath(fixture('small-stack')), way];
      const { stdout } = await promisify(execFile)(process.execPath, argv, { timeout: 30_000 });
      const { code, message, held } = JSON.parse(stdout);
      assert.deepEqual([code, held], ['THREAD_DIED', 0]);
      assert.match(message, /a message between threads was lost/);
    });
  }
});
