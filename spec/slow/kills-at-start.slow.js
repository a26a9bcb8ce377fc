import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { until } from '../support/until.js';
import { ask, assertAtRest, inline, usePools } from '../pool/support.js';

const ECHO = 'export default async function* (s) { for await (const { payload } of s) yield payload }';
const KILLS = 1000;

describe('a thread that is terminated while it loads', () => {
  const start = usePools();

  it('never takes the process with it', async () => {
    const { pool, exits } = await start({ handler: inline(ECHO), size: 1 });
    const restart = () => pool.restart({ kind: 'handler', index: 0 });
    await restart();
    const began = performance.now();
    await (await pool.open()).close();
    const startMs = performance.now() - began;

    // The pauses spread the kills over every moment of a start.
    for (let kill = 0; kill < KILLS; kill++) {
      await restart();
      await sleep(startMs * (0.3 + 0.75 * Math.random()));
    }
    await until(() => pool.health().healthy, 'the last replacement');
    assert.ok(exits.length > KILLS / 2, `only ${exits.length} threads were killed`);
    const session = await pool.open();
    assert.equal(await ask(session, 'alive'), 'alive');
    await session.close();
    await assertAtRest(pool);
  });
});
