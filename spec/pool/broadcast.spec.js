import assert from 'node:assert/strict';
import { inline, useValuePools } from './support.js';

describe('a broadcast', () => {
  const start = useValuePools();

  it("resolves to each thread's answer, and leaves out a thread that goes down", async () => {
    const processor = { module: inline('export default (x) => x; export const onBroadcast = (x) => x') };
    const { pool } = await start({ processor });
    const homes = await Promise.all([0, 1].map(async () => (await pool.open()).ask({ do: 'where' })));
    assert.deepEqual(await pool.broadcast('where'), [
      ...homes.map((value, index) => ({ kind: 'handler', index, value })),
      { kind: 'processor', index: 0, value: 'where' },
    ]);
    const [{ value, error }] = await pool.broadcast('a function');
    assert.deepEqual([value, error.code], [undefined, 'INVALID_ARGUMENT']);
    assert.deepEqual(await pool.broadcast('exit'), [{ kind: 'processor', index: 0, value: 'exit' }]);
  });
});
