import assert from 'node:assert/strict';
import fc from 'fast-check';
import {
  fromFloat32,
  fromInt64,
  isPlaceholder,
  NO_HYPO_IDS,
  NO_PROMPTS,
  toFloat32,
  toInt64,
} from '#lib/petals/wire/tensor.js';
import { forAll, hex, join } from '../../support/bytes.js';

const tensor = (dtype, size, buffer, compression = 0) => ({ dtype, size, buffer, compression });
const unaligned = (from) => ({ ...from, buffer: join(hex('00'), from.buffer).subarray(1) });
const narrowed = (values, dtype) => new Uint16Array(fromFloat32(values, [values.length], dtype).buffer.buffer);

describe('tensors', () => {
  it('decode known values in every layout', () => {
    for (const [dtype, bytes] of [
      ['float32', '0000803f 000020c0 0000807f'],
      ['float16', '003c 00c1 007c'],
      ['bfloat16', '803f 20c0 807f'],
      ['bfloat16', '0000803f 000020c0 0000807f'],
    ]) {
      assert.deepEqual([...toFloat32(unaligned(tensor(dtype, [1, 3], hex(bytes))))], [1, -2.5, Infinity]);
    }
    assert.deepEqual([...toFloat32(tensor('float16', [3], hex('0100 ff7b 007e')))], [2 ** -24, 65504, NaN]);
  });

  it('round-trip float32 and int64, into buffers of their own', () => {
    forAll(fc.float32Array(), fc.bigInt64Array(), (floats, integers) => {
      const values = toFloat32(unaligned(fromFloat32(floats, [1, floats.length])));
      assert.deepEqual(values, floats);
      assert.equal(values.buffer.byteLength, values.byteLength);
      assert.deepEqual(toInt64(unaligned(fromInt64(integers))), integers);
    });
  });

  for (const [dtype, infinity] of [
    ['float16', 0x7c00],
    ['bfloat16', 0x7f80],
  ]) {
    it(`keep every ${dtype}, and round a float32 to the nearest one, ties to even`, () => {
      const all = Uint16Array.from({ length: infinity }, (_, i) => i);
      const values = toFloat32(tensor(dtype, [infinity], new Uint8Array(all.buffer)));
      const between = (share) => values.subarray(1).map((high, i) => values[i] + (high - values[i]) * share);
      const lower = all.subarray(0, -1);
      assert.deepEqual(narrowed(values, dtype), all);
      assert.deepEqual(
        narrowed(
          values.map((value) => -value),
          dtype,
        ),
        all.map((bits) => bits | 0x8000),
      );
      assert.deepEqual(narrowed(between(0.49), dtype), lower);
      assert.deepEqual(
        narrowed(between(0.5), dtype),
        lower.map((bits) => bits + (bits & 1)),
      );
      assert.deepEqual(narrowed(between(0.51), dtype), all.subarray(1));
      const edges = fromFloat32(Float32Array.of(3.4e38, -Infinity, NaN, 1e-45), [4], dtype);
      assert.deepEqual([...toFloat32(edges)], [Infinity, -Infinity, NaN, 0]);
    });
  }

  it('are placeholders when they have no elements', () => {
    const tensors = [NO_PROMPTS, NO_HYPO_IDS, tensor('float32', [1, 0, 8]), tensor('float32', [1])];
    assert.deepEqual(tensors.map(isPlaceholder), [true, true, true, false]);
    assert.deepEqual([toFloat32(NO_PROMPTS).length, toInt64(NO_HYPO_IDS).length], [0, 0]);
  });

  it('are refused unless their size matches their buffer', () => {
    const sizes = fc.array(fc.constantFrom(0, 1, 2, 3, 2 ** 16, 2 ** 32 - 1), { maxLength: 8, size: 'xsmall' });
    forAll(sizes, fc.constantFrom(0, 3, 4, 8, 12), (size, bytes) => {
      const convert = () => toFloat32(tensor('float32', size, new Uint8Array(bytes)));
      if (size.reduce((count, n) => count * BigInt(n), 4n) === BigInt(bytes)) assert.equal(convert().byteLength, bytes);
      else assert.throws(convert, { code: 'BAD_MESSAGE', message: new RegExp(`bytes, not ${bytes}$`) });
    });
    assert.throws(() => toInt64(tensor('int64', [1], hex('00'))), /needs 8 bytes, not 1/);
    assert.throws(() => fromFloat32(new Float32Array(3), [2, 2]), { code: 'INVALID_ARGUMENT' });
  });

  it('are refused by name when compressed or of another type', () => {
    const refused = (convert, message) => assert.throws(convert, { code: 'UNSUPPORTED_TENSOR', message });
    refused(() => toFloat32({ ...NO_PROMPTS, compression: 5 }), /BLOCKWISE_8BIT/);
    refused(() => toFloat32({ ...NO_PROMPTS, compression: 77 }), /compression 77/);
    refused(() => toFloat32({ ...NO_PROMPTS, dtype: 'constructor' }), /not 'constructor'/);
    refused(() => toFloat32(NO_HYPO_IDS), /not 'int64'/);
    refused(() => toInt64(NO_PROMPTS), /must be int64/);
  });
});
