import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { Head, openCheckpoint } from 'sepal/model';
import { until } from '../support/until.js';
import { device, generate, startBlocks } from './support/blocks.js';
import { assertSame, noise } from './support/values.js';

describe('The model as a processor', () => {
  let tiny, blocks;
  before(async () => (tiny = await openCheckpoint('tiny')));
  afterEach(() => blocks?.close());

  const scheduler = async () => (await blocks.pool.stats()).scheduler;

  it('gives sessions that share batches the tokens that each gets alone', async () => {
    blocks = await startBlocks(tiny);
    assert.ok((await scheduler()).throughput > 0, 'It is measured at start-up');
    const head = await Head.start(tiny, { weights: 'f32', threads: 1, device });
    try {
      const prompts = Array.from({ length: 6 }, (_, i) => `Count from ${i}. `.repeat(1 + 3 * i));
      const answer = (prompt) => generate(head, blocks, prompt, { maxTokens: 12 });
      const together = await Promise.all(prompts.map(answer));
      assert.equal(new Set(together.map(({ text }) => text)).size, prompts.length);
      for (const [i, prompt] of prompts.entries()) assert.deepEqual(together[i], await answer(prompt));
    } finally {
      await head.close();
    }
    await until(async () => Object.values((await scheduler()).gauges).every((value) => value === 0), 'zero gauges');
  });

  it('reads a long input in slices whatever cost it was given, and stops one that is cancelled', async () => {
    blocks = await startBlocks(tiny);
    const { session, ask } = await blocks.open();
    const input = (tokens, position = 0) => ({ hidden: noise(tokens * 64), position, start: 0, end: 6 });
    assert.equal((await ask({ reserve: 2 ** 24, input: input(640), cost: 640 })).slices, 10);
    assert.equal((await ask({ input: input(129), cost: 1 })).slices, 3);

    const long = assert.rejects(ask({ input: input(3900, 129), cost: 3900 }), { code: 'TASK_CANCELLED' });
    const { batches } = (await scheduler()).counts;
    await until(async () => (await scheduler()).counts.batches > batches, 'a slice');
    session.interrupt();
    await long;
    await assert.rejects(ask({ input: input(1, 130) }), /position must be an integer from 0 to 129/);
  });

  it('answers as before once it has been replaced, and keeps its weights until it has exited', async () => {
    blocks = await startBlocks(tiny, { threads: 2, end: 1 });
    const before = await (await blocks.open()).run(noise(3 * 64));
    await blocks.pool.restart({ kind: 'processor', index: 0 });
    const { session, run } = await blocks.open();
    assertSame(await run(noise(3 * 64)), before);
    const disposed = blocks.model.dispose();
    assertSame(await run(noise(3 * 64), 0), before);
    await session.close();
    await blocks.pool.close();
    await disposed;
  });

  it('is terminated in the middle of a prompt without being set aside', async () => {
    blocks = await startBlocks(tiny);
    const warnings = [];
    blocks.pool.on('warning', (warning) => warnings.push(warning));
    const { ask } = await blocks.open();
    const input = { hidden: noise(3900 * 64), position: 0, start: 0, end: 6 };
    const { batches } = (await scheduler()).counts;
    const lost = assert.rejects(ask({ reserve: 2 ** 24, input, cost: 3900 }));
    await until(async () => (await scheduler()).counts.batches > batches, 'a slice');
    await Promise.all([blocks.pool.restart({ kind: 'processor', index: 0 }), lost]);
    assert.deepEqual(warnings, []);
  });

  it('loads no native code when it is imported', async () => {
    const script = "await import('sepal/model'); console.log(process.report.getReport().sharedObjects.join())";
    const { stdout } = await promisify(execFile)(process.execPath, ['--input-type=module', '-e', script]);
    assert.doesNotMatch(stdout, /koffi|ggml/);
    assert.match(process.report.getReport().sharedObjects.join(), /ggml/);
  });
});
