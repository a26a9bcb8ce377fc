import assert from 'node:assert/strict';
import { until } from '../support/until.js';
import { assertAtRest, COUNT, inline, take, useValuePools } from './support.js';

const TRACES_FROM_THE_START = Number.parseInt(process.versions.node) >= 24;

describe('an uncaught error', () => {
  const start = useValuePools();

  async function assertContained({ pool, reported }, order) {
    const [culprit, bystander] = [await pool.open({ id: order }), await pool.open()];
    // The error may end the session before its answer has left.
    const answered = culprit.ask({ do: order }).then(() => culprit.interrupt());
    const error = await answered.then(() => take(culprit)).catch((thrown) => thrown);
    assert.deepEqual([error.code, error.sessionId, error.cause.message], ['HANDLER_FAILED', order, 'stray']);
    await reported(order, 'HANDLER_FAILED');
    assert.equal(await bystander.ask(COUNT), 1);
    await bystander.close();
  }

  it("in a listener of a session's signal ends that session alone", async () => {
    await assertContained(await start({ size: 1 }), 'listen');
  });

  it("from a session's promise or timer ends that session alone; before Node 24, from the second time on", async () => {
    const started = await start({ size: 1 });
    const { pool, reported, exits } = started;
    if (!TRACES_FROM_THE_START) {
      const [bystander, culprit] = [await pool.open({ id: 'bystander' }), await pool.open({ id: 'culprit' })];
      await culprit.send({ do: 'reject' });
      await assert.rejects(take(bystander), { code: 'THREAD_DIED', message: /stray.*first: 'culprit', 'bystander'/ });
      await reported('bystander', 'THREAD_DIED');
    }
    for (const order of ['reject', 'timer']) await assertContained(started, order);
    assert.equal(exits.length, TRACES_FROM_THE_START ? 0 : 1);
    await assertAtRest(pool);
  });

  it("from no session's code lets every session clean up, and then ends the thread", async () => {
    const values = JSON.stringify(new URL('./fixtures/values.js', import.meta.url));
    const handler = inline(`export { default, setup } from ${values};
      export const onBroadcast = () => void setTimeout(() => { throw new Error('stray') });`);
    const { pool, reported, exits } = await start({ size: 1, handler });
    const session = await pool.open({ id: 'a' });
    await pool.broadcast();
    await assert.rejects(take(session), ({ code, cause }) => code === 'THREAD_DIED' && cause.message === 'stray');
    await reported('a', 'THREAD_DIED');
    await until(() => exits.length === 1, 'the exit');
  });
});
