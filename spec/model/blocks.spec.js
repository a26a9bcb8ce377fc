import assert from 'node:assert/strict';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { writeSeededCheckpoint } from '#lib/model/checkpoint/seeded.js';
import { blockBytes, blocksProcessor, kvBytes, openCheckpoint } from 'sepal/model';
import { device } from './support/blocks.js';
import { localBlocks } from './support/local.js';
import { assertSame, noise, relativeError } from './support/values.js';

const WIDTH = 64;
const rows = (tokens, seed) => noise(tokens * WIDTH, seed);

describe('A range of blocks', () => {
  let tiny, blocks, folder;
  before(async () => {
    tiny = await openCheckpoint('tiny');
    folder = await mkdtemp(join(tmpdir(), 'sepal-blocks-'));
  });
  after(() => rm(folder, { recursive: true }));
  beforeEach(async () => (blocks = await localBlocks(tiny)));
  afterEach(() => blocks.close());

  const alone = (hidden, range) => blocks.run(blocks.open(), { hidden, ...range });

  async function runOn(checkpoint, options, hidden) {
    const other = await localBlocks(checkpoint, options);
    try {
      return other.run(other.open(), { hidden });
    } finally {
      await other.close();
    }
  }

  it('gives the same output in one step as token by token, while its cache grows', () => {
    const hidden = rows(150);
    const session = blocks.open();
    const stepped = Array.from({ length: 150 }, (_, position) => [
      ...blocks.run(session, { hidden: hidden.slice(position * WIDTH, (position + 1) * WIDTH), position }),
    ]);
    assertSame(Float32Array.from(stepped.flat()), alone(hidden));
  });

  it('gives the same output in parts, whether a part is loaded or asked for', async () => {
    const first = alone(rows(20), { end: 2 });
    assertSame(alone(first, { start: 2 }), alone(rows(20)));
    assertSame(await runOn(tiny, { start: 2 }, first), alone(rows(20)));
  });

  it('gives each session of a mixed batch what it gets alone', () => {
    const inputs = Array.from({ length: 40 }, (_, i) => ({
      hidden: rows([1, 64, 3][i % 3], i),
      ...[{}, { start: 1, end: 4 }, { start: 3 }, { end: 1 }][i % 4],
    }));
    const tasks = inputs.map((input) => blocks.task(blocks.open(), input));
    blocks.call(...tasks);
    inputs.forEach(({ hidden, ...range }, i) => assertSame(tasks[i].output, alone(hidden, range)));
  });

  it('forgets what it rewinds over, NaN included, and keeps NaN from the rest of a batch', () => {
    const hidden = rows(100);
    const session = blocks.open();
    blocks.run(session, { hidden: hidden.slice(0, 10 * WIDTH) });
    const poisoned = blocks.task(session, { hidden: rows(64).fill(NaN), position: 10 });
    const neighbour = blocks.task(blocks.open(), { hidden: rows(2) });
    blocks.call(poisoned, neighbour);
    assertSame(neighbour.output, alone(rows(2)));
    blocks.run(session, { hidden: rows(64).fill(Infinity), position: 74 });
    assertSame(
      blocks.run(session, { hidden: hidden.slice(10 * WIDTH), position: 10 }),
      alone(hidden).slice(10 * WIDTH),
    );
  });

  it('decodes past rows that a rewind left NaN in, and goes back before the step that its graph began at', () => {
    const hidden = rows(12);
    const expected = alone(hidden);
    const session = blocks.open();
    blocks.run(session, { hidden: rows(30).fill(NaN) });
    blocks.run(session, { hidden: hidden.slice(0, 5 * WIDTH), position: 0 });
    for (const position of [5, 6, 7, 6, 7, 8, 2, 3]) {
      const row = (values) => values.slice(position * WIDTH, (position + 1) * WIDTH);
      assertSame(blocks.run(session, { hidden: row(hidden), position }), row(expected));
    }
  });

  for (const [weights, threads] of [
    ['f32', 2],
    ['bf16', 1],
    ['q8_0', 1],
    ['q8_0', 2],
  ]) {
    it(`gives one token in ${weights} what it gets in a batch, on ${threads} thread(s)`, async () => {
      const other = await localBlocks(tiny, { weights, threads });
      const tasks = [1, 2].map((seed) => other.task(other.open(), { hidden: rows(1, seed) }));
      other.call(...tasks);
      const outputs = [1, 2].map((seed) => other.run(other.open(), { hidden: rows(1, seed) }));
      await other.close();
      outputs.forEach((output, i) => assertSame(output, tasks[i].output));
    });
  }

  it('takes back the slices of a task that is cancelled, and runs no more of it', () => {
    const session = blocks.open();
    blocks.run(session, { hidden: rows(5) });
    const task = blocks.task(session, { hidden: rows(200), position: 5 });
    blocks.call(task);
    assert.equal(task.left, 136);
    task.cancelled = true;
    blocks.call(task);
    assert.deepEqual(task.input.hidden.subarray(64 * WIDTH), rows(200).subarray(64 * WIDTH));
    assert.throws(() => blocks.run(session, { hidden: rows(1), position: 6 }), /position must be .* 0 to 5/);
  });

  it('fails a task whose session was rewound between two of its slices', () => {
    const session = blocks.open();
    const task = blocks.task(session, { hidden: rows(200) });
    blocks.call(task);
    blocks.run(session, { hidden: rows(1) });
    blocks.call(task);
    assert.match(task.error.message, /Another task of this session/);
  });

  it('runs no token past what its session has reserved', () => {
    const session = blocks.open(96 * 6 * kvBytes(tiny.config, 'f32'));
    blocks.run(session, { hidden: rows(96) });
    assert.throws(() => blocks.run(session, { hidden: rows(1), position: 96 }), { code: 'BUDGET_EXCEEDED' });
  });

  for (const [what, input, message, code = 'INVALID_ARGUMENT'] of [
    ['a part of a row', { hidden: noise(65) }, /hidden must be/],
    ['no rows', { hidden: noise(0) }, /hidden must be/],
    ['another kind of array', { hidden: new Float64Array(WIDTH) }, /hidden must be/],
    ['shared memory', { hidden: new Float32Array(new SharedArrayBuffer(4 * WIDTH)) }, /unshared/],
    ['a position past the end', { position: 3 }, /position must be an integer from 0 to 2, not 3/],
    ['a negative position', { position: -1 }, /position/],
    ['a fractional position', { position: 0.5 }, /position/],
    ['blocks that are not loaded', { end: 7 }, /end must be/],
    ['an empty range', { start: 3, end: 3 }, /end must be/],
    ['a change of range', { end: 3 }, /this session's blocks, 0:6/],
    ['a step past the context', { hidden: rows(4095), position: 2 }, /context is 4096/, 'CONTEXT_EXCEEDED'],
  ]) {
    it(`refuses ${what}, and serves the rest of the batch`, () => {
      const session = blocks.open();
      blocks.run(session, { hidden: rows(2) });
      const bad = blocks.task(session, { hidden: rows(1), ...input });
      const good = blocks.task(blocks.open(), { hidden: rows(1) });
      blocks.call(bad, good);
      assert.equal(bad.error.code, code);
      assert.match(bad.error.message, message);
      assertSame(good.output, alone(rows(1)));
      assert.equal(blocks.run(session, { hidden: rows(1), position: 2 }).length, WIDTH);
    });
  }

  it('gives the same output on two threads', async () => {
    assertSame(await runOn(tiny, { threads: 2, end: 1 }, rows(70)), alone(rows(70), { end: 1 }));
  });

  for (const [weights, bound] of Object.entries({ bf16: 0.01, q8_0: 0.03, q4_0: 0.3 })) {
    it(`stays near f32 in ${weights}, from matrices of several chunks and from rows that cannot be quantised`, async () => {
      for (const intermediate_size of [8224, 100]) {
        const path = join(folder, `${weights}-${intermediate_size}`);
        await writeSeededCheckpoint(path, { num_hidden_layers: 1, intermediate_size }, { dtype: 'F16' });
        const checkpoint = await openCheckpoint(path);
        const error = relativeError(
          await runOn(checkpoint, { weights }, rows(9)),
          await runOn(checkpoint, {}, rows(9)),
        );
        assert.ok(error > 1e-4 && error < bound, `The relative error is ${error}`);
      }
    });
  }

  for (const [weights, bits, bound] of [
    ['q6_k', 6.6, 0.05],
    ['q5_k_m', 5.9, 0.1],
    ['q4_k_m', 5.1, 0.2],
  ]) {
    it(`stays near f32 in ${weights}, at under ${bits} bits for a weight`, async () => {
      const keys = { num_hidden_layers: 2, hidden_size: 256, intermediate_size: 512, num_attention_heads: 4 };
      await writeSeededCheckpoint(join(folder, weights), keys);
      const checkpoint = await openCheckpoint(join(folder, weights));
      const hidden = noise(9 * 256);
      const error = relativeError(await runOn(checkpoint, { weights }, hidden), await runOn(checkpoint, {}, hidden));
      assert.ok(error > 1e-4 && error < bound, `The relative error is ${error}`);
      assert.ok((32 * blockBytes(checkpoint.config, weights)) / blockBytes(checkpoint.config, 'f32') < bits + 0.1);
    });
  }

  it('counts the bytes of a block and of a token', () => {
    const matrices = 64 * (2 * 128 + 2 * 64 + 3 * 128);
    const norms = 2 * 64 * 4;
    assert.deepEqual(
      ['f32', 'bf16', 'q8_0', 'q4_0'].map((weights) => [
        blockBytes(tiny.config, weights) - norms,
        kvBytes(tiny.config, weights),
      ]),
      [4, 2, 34 / 32, 18 / 32].map((each) => [matrices * each, 128 * (each === 4 ? 4 : 2)]),
    );
  });

  describe('as it loads', () => {
    const options = { start: 0, end: 6, weights: 'f32', threads: 1, budgetBytes: 2 ** 20, device };

    it('names a bad option', async () => {
      for (const bad of [
        { start: 6 },
        { end: 7 },
        { weights: 'q5' },
        { threads: 0 },
        { budgetBytes: 0 },
        { device: 'tpu' },
      ]) {
        const message = new RegExp(`^${Object.keys(bad)[0]} must be`);
        await assert.rejects(blocksProcessor(tiny, { ...options, ...bad }), { code: 'INVALID_ARGUMENT', message });
      }
    });

    it('refuses blocks that do not fit in memory, before it looks at a file', async () => {
      const huge = { ...tiny, folder: join(folder, 'absent'), config: { ...tiny.config, intermediateSize: 2 ** 36 } };
      const message = /Blocks 0:6 of tiny in f32 would take 301,989,8\d\d MB, but .* MB free/;
      await assert.rejects(blocksProcessor(huge, options), { code: 'OUT_OF_MEMORY', status: 507, message });
    });

    it('stops at a signal', async () => {
      await assert.rejects(blocksProcessor(tiny, { ...options, signal: AbortSignal.abort() }), {
        code: 'FETCH_ABORTED',
      });
    });

    it('chooses a GPU if there is one, and otherwise says what to install', async () => {
      const chosen = (choice) =>
        blocksProcessor(tiny, { ...options, device: choice }).then((model) => model.dispose().then(() => model.device));
      assert.equal((await chosen('cpu')).kind, 'cpu');
      const auto = await chosen('auto');
      if (auto.kind === 'gpu') assert.deepEqual(await chosen('gpu'), auto);
      else await assert.rejects(chosen('gpu'), { code: 'ENGINE_UNAVAILABLE', message: /install|Metal/ });
    });
  });
});
