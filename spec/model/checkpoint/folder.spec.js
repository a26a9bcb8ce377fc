import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import {
  closeSync,
  mkdirSync,
  openSync,
  readdirSync,
  readFileSync,
  readSync,
  renameSync,
  rmSync,
  statSync,
  truncateSync,
  utimesSync,
  writeFileSync,
  writeSync,
} from 'node:fs';
import { join } from 'node:path';
import { readConfig } from '#lib/model/checkpoint/config.js';
import { hashFile } from '#lib/model/hub/hashes.js';
import { blocksProcessor, openCheckpoint } from 'sepal/model';
import { blockLayout, elements, headLayout } from '#lib/model/checkpoint/layout.js';
import { encodeHeader } from '#lib/model/checkpoint/safetensors.js';
import { editJson, fetchBlocks, fetchHead, fixture, parameters, readJson, refusal, useScratch } from './support.js';

const SHARD = 'model-00002-of-00003.safetensors';

async function load(folder) {
  const checkpoint = await openCheckpoint(folder);
  const blocks = await fetchBlocks(checkpoint, { start: 0, end: checkpoint.config.blocks });
  return { ...checkpoint, blocks, head: await fetchHead(checkpoint) };
}

const configure = (folder, keys) => editJson(join(folder, 'config.json'), (json) => Object.assign(json, keys));

/** `to` must be as long as `from`. */
function patch(path, from, to) {
  writeFileSync(path, readFileSync(path, 'latin1').replace(from, to), 'latin1');
}

describe('checkpoints in a folder', () => {
  const scratch = useScratch();

  it('accounts for every value that transformers wrote, in every fixture', async () => {
    const names = readdirSync(fixture('')).filter((name) => !name.includes('.'));
    assert.ok(names.length >= 18);
    for (const name of names) {
      const { config, blocks, head, folder } = await load(fixture(name));
      const files = readdirSync(folder)
        .filter((file) => file.endsWith('.safetensors'))
        .map((file) => readFileSync(join(folder, file)));
      const dataBytes = files.reduce((sum, bytes) => sum + bytes.length - 8 - bytes.readUInt32LE(), 0);
      assert.ok(blocks[`blk.${config.blocks - 1}.attn_q.weight`]);
      assert.equal(parameters(config) * (head['output_norm.weight'].type === 0 ? 4 : 2), dataBytes, name);
      assert.equal(head['output.weight'].name === head['token_embd.weight'].name, name !== 'untied');
    }
  });

  it('has an identity that ignores the name and the spelling, and follows weights and configuration', async () => {
    const identity = async (folder) => (await openCheckpoint(folder)).identity;
    const original = await identity(fixture('plain'));
    const folder = scratch.copy('plain', 'a name with spaces');
    configure(folder, { _name_or_path: 'x', rope_parameters: undefined, rope_theta: 10000, head_dim: undefined });
    assert.equal(await identity(folder), original);
    configure(folder, { rope_theta: 10001 });
    assert.notEqual(await identity(folder), original);

    const weights = join(scratch.copy('plain'), 'model.safetensors');
    const bytes = readFileSync(weights);
    bytes[bytes.length - 1] ^= 1;
    writeFileSync(weights, bytes);
    assert.notEqual(await identity(scratch.path('plain')), original);
  });

  it("remembers a large file's hash outside its folder, until the file changes", async () => {
    const path = scratch.path('large');
    const bytes = Buffer.alloc(16 * 1024 * 1024);
    writeFileSync(path, bytes);
    const hash = await hashFile(path);
    assert.equal(hash, createHash('sha256').update(bytes).digest('hex'));
    const [entry] = readdirSync(scratch.path('cache/sepal/hashes'));
    patch(scratch.path('cache/sepal/hashes', entry), hash, 'f'.repeat(64));
    assert.equal(await hashFile(path), 'f'.repeat(64));
    utimesSync(path, 1, 1);
    assert.equal(await hashFile(path), hash);
  });

  it('reads JSON with a BOM, CRLF and stray spaces like clean JSON', async () => {
    const folder = scratch.copy('shards');
    for (const name of readdirSync(folder).filter((file) => file.endsWith('.json'))) {
      writeFileSync(join(folder, name), `\ufeff ${readFileSync(join(folder, name), 'utf8').replaceAll('\n', ' \r\n')}`);
    }
    assert.equal((await load(folder)).identity, (await load(fixture('shards'))).identity);
  });

  it('finds tensors beyond 4 GB in one file', async () => {
    const folder = scratch.copy('plain');
    configure(folder, { vocab_size: 40_000_000 });
    const config = await readConfig(folder);
    const tensors = [...headLayout(config).slice(0, 2), ...blockLayout(config, 0), ...blockLayout(config, 1)];
    const header = encodeHeader(tensors.map((tensor) => ({ ...tensor, dtype: 'F32' })));
    const end = header.length + 4 * tensors.reduce((sum, { shape }) => sum + elements(shape), 0);
    // The file is sparse. Its identity is not computed, because that would read 5 GB.
    const file = openSync(join(folder, 'model.safetensors'), 'w+');
    try {
      writeSync(file, header);
      writeSync(file, Buffer.alloc(4096, 7), 0, 4096, end - 4096);
      const { 'blk.1.ffn_down.weight': down } = await fetchBlocks({ folder, config }, { start: 1, end: 2 });
      const read = Buffer.alloc(4096);
      readSync(file, read, 0, 4096, down.offset);
      assert.ok(down.offset > 2 ** 32);
      assert.deepEqual(read, Buffer.alloc(4096, 7));
    } finally {
      closeSync(file);
    }
  });

  const LFS_POINTER = `version https://git-lfs.github.com/spec/v1\noid sha256:${'0'.repeat(64)}\nsize 12345\n`;
  const index = (edit) => (at) => editJson(at('model.safetensors.index.json'), (json) => edit(json.weight_map, json));
  const config = (keys) => (at) => configure(at(''), keys);
  const damages = [
    ['a missing shard', 'shards', (at) => rmSync(at(SHARD)), 'BAD_CHECKPOINT', SHARD, 'missing'],
    [
      'a truncated shard',
      'shards',
      (at) => truncateSync(at(SHARD), statSync(at(SHARD)).size - 1),
      'BAD_CHECKPOINT',
      SHARD,
      'truncated',
    ],
    [
      'an LFS pointer',
      'shards',
      (at) => writeFileSync(at(SHARD), LFS_POINTER),
      'BAD_CHECKPOINT',
      SHARD,
      'git lfs pull',
    ],
    [
      'a web page saved as a shard',
      'shards',
      (at) => writeFileSync(at(SHARD), '<!doctype html>'),
      'BAD_CHECKPOINT',
      SHARD,
      '<!doctype',
    ],
    [
      'a renamed GGUF file',
      'shards',
      (at) => writeFileSync(at(SHARD), 'GGUF\x03\0\0\0'),
      'UNSUPPORTED_MODEL',
      SHARD,
      'Give the file itself',
    ],
    [
      'an index that omits a tensor',
      'shards',
      index((map) => delete map['model.norm.weight']),
      'BAD_CHECKPOINT',
      'index.json',
      'model.norm.weight',
    ],
    [
      'an index that names the wrong shard',
      'shards',
      index((map) => (map['model.norm.weight'] = SHARD)),
      'BAD_CHECKPOINT',
      SHARD,
      'model.norm.weight',
    ],
    [
      'an index that leaves its folder',
      'shards',
      index((map) => (map.x = `../shards/${SHARD}`)),
      'BAD_CHECKPOINT',
      'index.json',
      '../shards',
    ],
    [
      'an index without a map',
      'shards',
      index((_, json) => delete json.weight_map),
      'BAD_CHECKPOINT',
      'index.json',
      'weight_map',
    ],
    [
      'a tensor of the wrong shape',
      'plain',
      config({ intermediate_size: 64 }),
      'BAD_CHECKPOINT',
      'model.safetensors',
      'gate_proj',
      '[ 64, 32 ]',
    ],
    [
      'an untied model without its head',
      'plain',
      config({ tie_word_embeddings: false }),
      'BAD_CHECKPOINT',
      'lm_head.weight',
    ],
    [
      'biases that the configuration does not know',
      'llama-biases',
      config({ mlp_bias: false }),
      'BAD_CHECKPOINT',
      '_proj.bias',
    ],
    [
      'more blocks than the configuration has',
      'shards',
      config({ num_hidden_layers: 1 }),
      'BAD_CHECKPOINT',
      'model.layers.1.',
    ],
    [
      'integer weights',
      'plain',
      (at) => patch(at('model.safetensors'), '"F32"', '"I32"'),
      'UNSUPPORTED_MODEL',
      'embed_tokens',
      'I32',
    ],
    ['a missing configuration', 'plain', (at) => rmSync(at('config.json')), 'BAD_CHECKPOINT', 'config.json', 'missing'],
    [
      'a configuration that is not JSON',
      'plain',
      (at) => truncateSync(at('config.json'), 40),
      'BAD_CHECKPOINT',
      'config.json',
      'JSON',
    ],
    [
      'a configuration in UTF-16',
      'plain',
      (at) => writeFileSync(at('config.json'), `\ufeff${JSON.stringify(readJson(at('config.json')))}`, 'utf16le'),
      'BAD_CHECKPOINT',
      'config.json',
      'UTF-16',
    ],
    [
      'pickled weights',
      'plain',
      (at) => renameSync(at('model.safetensors'), at('pytorch_model.bin')),
      'UNSUPPORTED_MODEL',
      'pytorch_model.bin',
    ],
    [
      'a folder with no GGUF of the usual quantisation',
      'plain',
      (at) => renameSync(at('model.safetensors'), at('q4.gguf')),
      'MODEL_NOT_FOUND',
      'Q4_K_M',
      'colon: Q4',
    ],
  ];
  for (const [title, name, damage, ...expected] of damages) {
    it(`refuses ${title}`, async () => {
      const folder = scratch.copy(name);
      damage((file) => join(folder, file));
      await assert.rejects(load(folder), refusal(...expected));
    });
  }

  it('says what is wrong with a path or a range', async () => {
    mkdirSync(scratch.path('empty'));
    writeFileSync(scratch.path('model.gguf'), 'GGUF');
    const plain = fixture('plain');
    await assert.rejects(openCheckpoint(scratch.path('absent')), refusal('MODEL_NOT_FOUND', scratch.path('absent')));
    await assert.rejects(openCheckpoint(scratch.path('empty')), refusal('BAD_CHECKPOINT', 'model.safetensors'));
    await assert.rejects(
      openCheckpoint(scratch.path('model.gguf')),
      refusal('BAD_CHECKPOINT', 'model.gguf', 'truncated'),
    );
    await assert.rejects(openCheckpoint(join(plain, 'model.safetensors')), refusal('MODEL_NOT_FOUND', 'is a file'));
    await assert.rejects(openCheckpoint(plain, { revision: 'v1' }), refusal('INVALID_ARGUMENT', 'revision'));
    await assert.rejects(openCheckpoint(plain, { signal: AbortSignal.abort() }), refusal('FETCH_ABORTED'));
    await assert.rejects(openCheckpoint(''), refusal('INVALID_ARGUMENT', 'model'));
    const checkpoint = await openCheckpoint(plain);
    for (const [start, end] of [
      [0, 3],
      [1, 1],
      [-1, 1],
      [0.5, 2],
    ]) {
      await assert.rejects(
        blocksProcessor(checkpoint, { start, end, threads: 1, budgetBytes: 1 }),
        refusal('INVALID_ARGUMENT', 'must be an integer'),
      );
    }
  });
});
