import assert from 'node:assert/strict';
import { open } from 'node:fs/promises';
import { kvBytes, openCheckpoint } from 'sepal/model';
import { Sequence } from '#lib/model/blocks/cache.js';
import { Models } from '../support/models.js';
import { fetchBlocks } from './checkpoint/support.js';
import { localBlocks } from './support/local.js';
import { assertSame, noise } from './support/values.js';

const WIDTH = 64;
const rows = (tokens, seed) => noise(tokens * WIDTH, seed);

describe('The KV cache', () => {
  const models = new Models();
  let tiny, blocks;
  before(async () => (tiny = await openCheckpoint('tiny')));
  afterEach(() => blocks.close());
  after(() => models.remove());

  const cells = () => blocks.sessions.cache.gauges.cells;
  const alone = (hidden) => {
    const session = blocks.open();
    const output = blocks.run(session, { hidden });
    blocks.sessions.release(session);
    return output;
  };

  it('grows with its sessions up to the budget, keeps what they had, and shrinks when they end', async () => {
    const tokenBytes = kvBytes(tiny.config, 'f32');
    blocks = await localBlocks(tiny, { end: 1, budgetBytes: 4096 * tokenBytes });
    const first = blocks.open();
    blocks.run(first, { hidden: rows(10) });
    assert.equal(cells(), 256);
    const others = [1000, 3000].map((tokens) => {
      const session = blocks.open();
      blocks.run(session, { hidden: rows(tokens, 1) });
      assert.equal(cells(), tokens === 1000 ? 1024 : 4096);
      return session;
    });
    assert.throws(() => blocks.run(blocks.open(), { hidden: rows(1000) }), { code: 'BUDGET_FULL' });
    assert.equal(blocks.sessions.cache.gauges.sequences, 256);
    blocks.sessions.release(others[1]);
    assert.equal(cells(), 4096, 'A smaller one would be nearly full');
    blocks.sessions.release(others[0]);
    assert.equal(cells(), 256);
    const next = blocks.run(first, { hidden: rows(12).slice(10 * WIDTH), position: 10 });
    assertSame(next, alone(rows(12)).slice(10 * WIDTH));
    blocks.sessions.release(first);
    assert.deepEqual(blocks.sessions.cache.gauges, { cells: 256, sequences: 32, resident: 0, parkedBytes: 0 });
  });

  it('moves idle sessions out of the way of one that decodes, and brings them back', async () => {
    blocks = await localBlocks(tiny, { end: 1 });
    const [idle, busy] = [blocks.open(), blocks.open()];
    blocks.run(idle, { hidden: rows(600) });
    for (let position = 0; position < 40; position++) blocks.run(busy, { hidden: rows(1, position), position });
    assert.equal(blocks.sessions.cache.gauges.resident, 1);
    const next = blocks.run(idle, { hidden: rows(601).slice(590 * WIDTH), position: 590 });
    assertSame(next, alone(rows(601)).slice(590 * WIDTH));
  });

  it('keeps a copy and its original whole when the cells that they share are parked', async () => {
    blocks = await localBlocks(tiny, { end: 1 });
    const { cache } = blocks.sessions;
    const run = (sequence, hidden) => {
      cache.admit([sequence], hidden.length / WIDTH);
      return cache.run([{ sequence, hidden, start: 0, end: 1 }])[0].slice();
    };
    const original = new Sequence();
    run(original, rows(40));
    assert.equal(cache.copyStart(original, 41), undefined);
    const copy = cache.copyStart(original, 30);
    cache.wipe();
    const expected = alone(rows(50));
    assertSame(run(copy, rows(50).slice(30 * WIDTH)), expected.slice(30 * WIDTH));
    assertSame(run(original, rows(50).slice(40 * WIDTH)), expected.slice(40 * WIDTH));
  });

  it('lets more sessions than libllama has sequences take turns', async () => {
    blocks = await localBlocks(tiny, { end: 1 });
    const sessions = Array.from({ length: 300 }, () => blocks.open());
    blocks.call(...sessions.map((session, seed) => blocks.task(session, { hidden: rows(3, seed) })));
    assert.equal(blocks.sessions.cache.gauges.resident, 256);
    // One token back, so that a parked sequence is rewound too.
    const outputs = sessions.map((session, seed) =>
      blocks.run(session, { hidden: rows(4, seed).slice(2 * WIDTH), position: 2 }),
    );
    for (const session of sessions) blocks.sessions.release(session);
    assert.equal(blocks.sessions.cache.gauges.parkedBytes, 0);
    outputs.forEach((output, seed) => assertSame(output, alone(rows(4, seed)).slice(2 * WIDTH)));
  });

  it("keeps one session's overflow from its batch, from idle sessions, and from whoever gets its cells", async () => {
    // A value overflows f16 for any token whose first input is not 0.
    const checkpoint = await models.make({ num_hidden_layers: 1 });
    const { 'blk.0.attn_v.weight': values } = await fetchBlocks(checkpoint, { start: 0, end: 1 });
    const file = await open(values.path, 'r+');
    await file.write(new Uint8Array(Float32Array.of(1e9).buffer), 0, 4, values.offset);
    await file.close();
    // Vulkan's attention clamps a NaN to a finite value, which cannot be noticed.
    blocks = await localBlocks(checkpoint, { weights: 'bf16', device: 'cpu' });
    const safe = (tokens, seed) => rows(tokens, seed).map((value, i) => (i % WIDTH === 0 ? 0 : value));
    const expected = alone(safe(128));
    const assertNear = (output, from, to) =>
      output.forEach((value, i) =>
        assert.ok(Math.abs(value - expected[from * WIDTH + i]) < 0.05 && i < (to - from) * WIDTH, `${value} at ${i}`),
      );

    const [idle, faulty] = [blocks.open(), blocks.open()];
    blocks.run(idle, { hidden: safe(5) });
    const tasks = [blocks.task(faulty, { hidden: rows(40) }), blocks.task(blocks.open(), { hidden: safe(64) })];
    blocks.call(...tasks);
    assert.ok(tasks[0].output.every(Number.isNaN));
    assertNear(tasks[1].output, 0, 64);
    assertNear(blocks.run(idle, { hidden: safe(128).slice(5 * WIDTH), position: 5 }), 5, 128);
    assert.ok(blocks.run(faulty, { hidden: safe(1), position: 40 }).every(Number.isNaN));
    assertNear(blocks.run(faulty, { hidden: safe(64) }), 0, 64);
  });
});
