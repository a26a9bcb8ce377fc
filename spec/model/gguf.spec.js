import assert from 'node:assert/strict';
import { copyFileSync, readFileSync, truncateSync, writeFileSync } from 'node:fs';
import fc from 'fast-check';
import { blocksProcessor, Head, openCheckpoint } from 'sepal/model';
import { headSlice } from '#lib/model/gguf/slice.js';
import { numberOf } from '#lib/model/gguf/types.js';
import { modelNamed } from '../architectures/models.js';
import { wholeLogits } from '../architectures/whole.js';
import { writeModel } from '../architectures/write.js';
import { refusal, useScratch } from './checkpoint/support.js';
import { localBlocks, localLayers } from './support/local.js';
import { assertSame, noise } from './support/values.js';

describe('A GGUF checkpoint', () => {
  const scratch = useScratch();
  const write = (options, name = 'llama', file = 'model.gguf') =>
    writeModel(scratch.path(file), modelNamed(name), options)[0];

  async function run(path, options) {
    const checkpoint = await openCheckpoint(path);
    const blocks = await localBlocks(checkpoint, options);
    try {
      return blocks.run(blocks.open(), { hidden: noise(3 * checkpoint.config.hiddenSize) });
    } finally {
      await blocks.close();
    }
  }

  it('is known by its content, and each quantisation is a model of its own', async () => {
    const path = write();
    copyFileSync(path, scratch.path('sha256-0123'));
    const paths = [path, scratch.path('sha256-0123'), write({ type: 'q8_0' }, 'llama', 'q8.gguf')];
    const [named, blob, quantised] = await Promise.all(paths.map((each) => openCheckpoint(each)));
    assert.equal(blob.identity, named.identity);
    assert.notEqual(quantised.identity, named.identity);
    assertSame(await run(paths[1]), await run(path));
  });

  it('runs from several parts as from one', async () => {
    assertSame(await run(write({ parts: 3 })), await run(write()));
  });

  it('has the sampling defaults of its header', async () => {
    const keys = {
      'general.sampling.temp': { kind: 'f32', value: 0.6 },
      'general.sampling.top_k': { kind: 'i32', value: 20 },
    };
    assert.deepEqual((await openCheckpoint(write({ keys }))).samplingDefaults, { temperature: 0.6, topK: 20 });
  });

  it('takes no weight type', async () => {
    const checkpoint = await openCheckpoint(write());
    const options = { start: 0, end: 1, weights: 'q8_0', threads: 1, budgetBytes: 1 };
    await assert.rejects(blocksProcessor(checkpoint, options), refusal('INVALID_ARGUMENT', '--weights', 'GGUF'));
    await assert.rejects(Head.start(checkpoint, options), refusal('INVALID_ARGUMENT', '--weights', 'GGUF'));
  });

  it('names its legal cuts', async () => {
    await assert.rejects(run(write({}, 'gpt-oss'), { end: 3 }), refusal('INVALID_ARGUMENT', '0:3', '0, 2, 4, 6, 8'));
    await assert.rejects(run(write({}, 'plamo2'), { end: 3 }), refusal('INVALID_ARGUMENT', 'runs only whole'));
  });

  for (const [what, keys, code, ...words] of [
    ['an unknown architecture', { 'general.architecture': 'later' }, 'UNSUPPORTED_MODEL', 'later'],
    ['an adapter', { 'general.type': 'adapter' }, 'UNSUPPORTED_MODEL', 'adapter'],
    ['a missing key', { 'attention.layer_norm_rms_epsilon': undefined }, 'BAD_CHECKPOINT', 'layer_norm_rms_epsilon'],
    ['a billion blocks', { block_count: 1e9 }, 'BAD_CHECKPOINT', 'LLAMA_MAX_LAYERS'],
    ['more blocks than it has', { block_count: 9 }, 'BAD_CHECKPOINT'],
    ['no heads', { 'attention.head_count': 0 }, 'BAD_CHECKPOINT'],
    ['a key of the wrong type', { embedding_length: 'wide' }, 'BAD_CHECKPOINT', 'embedding_length'],
    ['a width that its tensors lack', { feed_forward_length: 2 ** 12 }, 'BAD_CHECKPOINT', 'ffn_', '4096'],
    ['an absurd width', { feed_forward_length: 2 ** 30 }, 'OUT_OF_MEMORY', 'header'],
  ]) {
    it(`is refused by name for ${what}`, () =>
      assert.rejects(run(write({ keys })), refusal(code, 'model.gguf', ...words)));
  }

  it('is refused for a key that libllama objects to only as it computes', () =>
    assert.rejects(
      openCheckpoint(write({ keys: { 'rope.dimension_count': 3 } }, 'qwen35moe')),
      refusal('BAD_CHECKPOINT', 'model.gguf', 'n_dims'),
    ));

  it('is refused for a tensor of a type that libllama cannot compute with, wherever it is', async () => {
    for (const name of ['blk.3.attn_norm.weight', 'blk.3.attn_q.bias', 'output_norm.weight']) {
      const path = write({}, 'qwen2');
      const bytes = readFileSync(path);
      // Its type follows its one size. I32 has the bytes of F32, so the offsets after it still hold.
      bytes.writeUInt32LE(26, bytes.indexOf(name) + name.length + 4 + 8);
      writeFileSync(path, bytes);
      await assert.rejects(openCheckpoint(path), refusal('BAD_CHECKPOINT', 'model.gguf'));
    }
  });

  it('has a head whose skipped experts are narrow, with the logits of the whole', async () => {
    const model = modelNamed('qwen3moe');
    const [path] = writeModel(scratch.path('wide.gguf'), {
      ...model,
      blocks: 2,
      keys: { ...model.keys, expert_feed_forward_length: 512 },
    });
    const checkpoint = await openCheckpoint(path);
    assert.equal(numberOf(headSlice(checkpoint.gguf, checkpoint.config), 'expert_feed_forward_length'), 256);
    const [blocks, outer] = [await localBlocks(checkpoint, { device: 'cpu' }), await localLayers(checkpoint)];
    try {
      const [logits] = outer.layers.project([blocks.run(blocks.open(), { hidden: outer.layers.embed([7]) })]);
      assertSame(logits.slice(), wholeLogits(path, [7])[0]);
    } finally {
      await Promise.all([blocks.close(), outer.close()]);
    }
  });

  it('is refused by name wherever it is cut short, and for a NaN among its weights', async () => {
    const path = write();
    const bytes = readFileSync(path);
    writeFileSync(path, Buffer.from(bytes).fill(0xff, bytes.length - 64));
    await assert.rejects(run(path), refusal('BAD_CHECKPOINT', 'model.gguf', 'NaN'));
    for (const length of [bytes.length - 1, 30_000, 1000, 6]) {
      truncateSync(path, length);
      await assert.rejects(run(path), refusal('BAD_CHECKPOINT', 'model.gguf', 'truncated'));
    }
  });

  it('runs, or gets a coded error, with any byte of its keys changed', async () => {
    const bytes = readFileSync(write());
    const places = fc.integer({ min: 4, max: bytes.indexOf('tokenizer.ggml.model') });
    const property = fc.asyncProperty(places, fc.constantFrom(0, 1, 127, 255), async (place, value) => {
      writeFileSync(scratch.path('changed.gguf'), Buffer.from(bytes).fill(value, place, place + 1));
      await run(scratch.path('changed.gguf')).catch((error) =>
        assert.match(error.code, /BAD_CHECKPOINT|UNSUPPORTED_MODEL|OUT_OF_MEMORY/, error.stack),
      );
    });
    await fc.assert(property, { numRuns: Number(process.env.SEPAL_RUNS ?? 10), endOnFailure: true });
  });
});
