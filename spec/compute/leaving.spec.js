// A caller that leaves or stops reading costs only its own session.
import assert from 'node:assert/strict';
import { ask, cell, inline, next, openGate, readAll, usePools } from '../pool/support.js';
import { until } from '../support/until.js';

describe('a caller that goes away', () => {
  const start = usePools();
  const running = (pool, count) =>
    until(async () => (await pool.stats()).scheduler.gauges.runningTasks === count, `${count} running tasks`);

  it('frees the processor from its unread stream, at the idle limit', async () => {
    const handler = inline(`export default async function* (session) {
      if (session.id === 'unread') yield* session.stream('parts');
      else yield await session.run('whole');
    }`);
    const module = inline(`export default async (inputs, { tasks: [task] }) => {
      while (inputs[0] === 'parts' && !task.cancelled) await task.emit('part');
      return inputs;
    }`);
    const { pool, errors } = await start({ handler, idleTimeoutMs: 300, maxQueueEntries: 4, processor: { module } });
    await pool.open({ id: 'unread' });
    await running(pool, 1);
    assert.deepEqual(await readAll(await pool.open()), ['whole']);
    assert.deepEqual(errors, [['unread', 'IDLE_TIMEOUT']]);
  });

  it('does not end the thread of a handler that has yet to await its task', async () => {
    const handler = inline(`export default async function* (session) {
      for await (const step of session) {
        if (session.id === 'leaves') session.run(0);
        yield 'started';
      }
    }`);
    const module = inline(`export default (inputs, { signal }) =>
      signal.aborted ? inputs : new Promise((resolve) => signal.addEventListener('abort', () => resolve(inputs)))`);
    const { pool, exits } = await start({ handler, size: 1, processor: { module } });
    const [stays, leaves] = [await pool.open(), await pool.open({ id: 'leaves' })];
    await ask(leaves, 'x');
    await running(pool, 1);
    leaves.abort();
    await running(pool, 0);
    assert.equal(await ask(stays, 'x'), 'started');
    assert.deepEqual(exits, []);
  });

  it("takes its time limit with it, and leaves its batch's processor alone", async () => {
    const handler = inline(`export default async function* (session) {
      yield await session.run('done', session.metadata);
    }`);
    const module = inline(`let gate;
      export const setup = (data) => void (gate = data);
      export default (inputs) => (Atomics.wait(gate, 0, 0), inputs);`);
    const gate = cell();
    const processor = { module, data: gate, maxBatchSize: 2, batchDelayMs: 60_000 };
    const { pool, exits } = await start({ handler, processor });
    const [limited, patient] = [await pool.open({ metadata: { timeoutMs: 1000 } }), await pool.open()];
    await running(pool, 2);
    const limitAtMs = performance.now() + 1000;
    limited.abort();
    await until(() => performance.now() > limitAtMs + 100, 'the limit to pass');
    openGate(gate);
    assert.equal(await next(patient), 'done');
    assert.deepEqual(exits, []);
  });
});
