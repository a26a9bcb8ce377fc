import assert from 'node:assert/strict';
import { readdirSync, readFileSync, rmSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { openCheckpoint } from 'sepal/model';
import { writeSeededCheckpoint } from '#lib/model/checkpoint/seeded.js';
import { fetchBlocks, useScratch } from './support.js';

const READERS = {
  F32: (bytes, index) => bytes.readFloatLE(4 * index),
  BF16: (bytes, index) => Buffer.from([0, 0, bytes[2 * index], bytes[2 * index + 1]]).readFloatLE(),
  F16(bytes, index) {
    const bits = bytes.readUInt16LE(2 * index);
    const exponent = (bits >> 10) & 31;
    return (bits >> 15 ? -1 : 1) * 2 ** (Math.max(exponent, 1) - 15) * (Math.sign(exponent) + (bits & 1023) / 1024);
  },
};

describe('seeded checkpoints', () => {
  const scratch = useScratch();

  it('writes one `tiny` for callers that race, and the same one on every machine', async () => {
    const opened = await Promise.all([1, 2, 3, 4].map(() => openCheckpoint('tiny')));
    // If this changes, so must the edition in the folder's name.
    for (const { identity } of opened) assert.equal(identity.slice(0, 16), '2e1a5a51b53b2818');
    assert.deepEqual(readdirSync(scratch.path('cache/sepal')), ['tiny-2']);
  });

  it('writes `tiny` again after its folder was removed', async () => {
    const first = await openCheckpoint('tiny');
    rmSync(first.folder, { recursive: true });
    assert.deepEqual(await openCheckpoint('tiny'), first);
  });

  it('writes the same values in each type, in one file or in shards', async () => {
    const valuesIn = async (options) => {
      const folder = scratch.path(options.dtype);
      await writeSeededCheckpoint(folder, { model_type: 'qwen3', head_dim: 32, num_hidden_layers: 2 }, options);
      for (const name of readdirSync(folder))
        assert.ok(statSync(join(folder, name)).size < (options.shardBytes ?? Infinity) + 2000);
      const { 'blk.1.ffn_up.weight': up } = await fetchBlocks(await openCheckpoint(folder), { start: 1, end: 2 });
      const bytes = readFileSync(up.path).subarray(up.offset);
      return Array.from({ length: 128 * 64 }, (_, index) => READERS[options.dtype](bytes, index));
    };
    const exact = await valuesIn({ dtype: 'F32' });
    assert.ok(new Set(exact).size > 8000);
    for (const [dtype, tolerance] of [
      ['BF16', 2 ** -10],
      ['F16', 2 ** -13],
    ]) {
      const values = await valuesIn({ dtype, shardBytes: 40_000 });
      assert.ok(
        values.every((value, index) => Math.abs(value - exact[index]) <= tolerance),
        dtype,
      );
    }
  });
});
