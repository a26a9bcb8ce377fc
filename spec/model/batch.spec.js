import assert from 'node:assert/strict';
import { kvBytes, openCheckpoint } from 'sepal/model';
import { startBlocks } from './support/blocks.js';
import { assertSame } from './support/values.js';

describe('several sequences in one session', () => {
  const range = { start: 0, end: 2 };
  let blocks, config;
  before(async () => {
    const checkpoint = await openCheckpoint('tiny');
    ({ config } = checkpoint);
    blocks = await startBlocks(checkpoint, range);
  });
  after(() => blocks.close());

  const states = (tokens, seed) => Array.from({ length: tokens * config.hiddenSize }, (_, i) => Math.sin(seed * i + 1));
  const reserve = (tokens) => tokens * range.end * kvBytes(config, 'f32');
  const step = async ({ ask }, rows, position, more) => {
    const input = { hidden: Float32Array.from(rows.flat()), position, ...range, sequences: rows.length, ...more };
    return (await ask({ input, cost: input.hidden.length / config.hiddenSize })).output;
  };

  it('gives each the output that its own history gives alone, also after branching', async () => {
    const [batch, alone] = [await blocks.open(), await blocks.open()];
    await batch.ask({ reserve: reserve(3 * 128) });
    let histories = [[], [], []];
    let [position, seed] = [0, 0];
    // 50 tokens each, so that slices end inside a sequence.
    for (const [tokens, parents] of [[50], [1, [2, 2, 0]], [30, [1, 2, 0]], [1, [1, 1, 1]], [1]]) {
      const rows = histories.map(() => states(tokens, ++seed));
      histories = rows.map((row, i) => [...histories[parents?.[i] ?? i], ...row]);
      const output = await step(batch, rows, position, { parents });
      position += tokens;
      for (const [i, { length }] of rows.entries()) {
        const expected = (await alone.run(Float32Array.from(histories[i]), 0)).subarray(-length);
        assertSame(output.subarray(i * length, (i + 1) * length), expected);
      }
    }
    await Promise.all([batch.session.close(), alone.session.close()]);
  });

  it('refuses a change of their number, a parent that is none of them, and more than was reserved', async () => {
    const batch = await blocks.open();
    await batch.ask({ reserve: reserve(2 * 4) });
    const rows = [states(3, 1), states(3, 2)];
    await step(batch, rows, 0);
    await assert.rejects(step(batch, [rows[0]], 0), /sequences must be this session's 2/);
    await assert.rejects(step(batch, [states(1, 1), states(2, 1)], 0), /for each sequence/);
    for (const parents of [[0], [0, 2], [0, -1], [0, 0.5], '01']) {
      await assert.rejects(step(batch, rows, 0, { parents }), /parents must be 2 integers/);
    }
    await assert.rejects(step(batch, rows, 3), { code: 'BUDGET_EXCEEDED' });
    await batch.session.close();
  });
});
