import assert from 'node:assert/strict';
import fc from 'fast-check';
import { encodeHeader, headerLength, MAX_HEADER_BYTES, parseHeader } from '#lib/model/checkpoint/safetensors.js';
import { refusal } from './support.js';

const check = (...property) => fc.assert(fc.property(...property), { numRuns: 200 });
const REFUSED = refusal('BAD_CHECKPOINT', 'the.file');

const tensorLists = fc.uniqueArray(
  fc.record({
    name: fc.oneof(fc.string({ unit: 'grapheme' }), fc.constantFrom('__proto__', 'constructor', '7')),
    dtype: fc.constantFrom('F32', 'F16', 'BF16'),
    shape: fc.array(fc.nat(5000), { maxLength: 3 }),
  }),
  { selector: ({ name }) => name, minLength: 1, maxLength: 5 },
);

const bytesOf = ({ dtype, shape }) => shape.reduce((bytes, size) => bytes * size, dtype === 'F32' ? 4 : 2);
const sizeOf = (tensors) => tensors.reduce((sum, tensor) => sum + bytesOf(tensor), encodeHeader(tensors).length);

/** Parses a file of `fileBytes` that starts with `start`. */
function parse(start, fileBytes) {
  const length = headerLength('the.file', start.subarray(0, Math.min(32, fileBytes)), fileBytes);
  return parseHeader('the.file', start.subarray(8, 8 + length), fileBytes);
}

const parseText = (text, dataBytes) =>
  parseHeader('the.file', Buffer.from(text), 8 + Buffer.byteLength(text) + dataBytes);
const ENTRY = { dtype: 'F32', shape: [2, 3], data_offsets: [0, 24] };

describe('a safetensors header', () => {
  it('round-trips names, types, shapes and offsets', () => {
    check(tensorLists, (tensors) => {
      const start = encodeHeader(tensors);
      const header = parse(start, sizeOf(tensors));
      let offset = start.length;
      for (const { name, dtype, shape } of tensors) {
        const bytes = bytesOf({ dtype, shape });
        assert.deepEqual(header.get(name), { dtype, shape, offset, bytes });
        offset += bytes;
      }
      assert.equal(header.size, tensors.length);
    });
  });

  it('is refused in a file that is cut anywhere, or is too long', () => {
    check(tensorLists, fc.nat(), (tensors, cut) => {
      const [start, size] = [encodeHeader(tensors), sizeOf(tensors)];
      for (const fileBytes of [cut % 8, cut % start.length, size - 1 - (cut % size)]) {
        assert.throws(() => parse(start, fileBytes), refusal('BAD_CHECKPOINT', 'the.file', 'truncated'));
      }
      assert.throws(() => parse(start, size + 1 + cut), refusal('BAD_CHECKPOINT', 'stray bytes'));
    });
  });

  it('is refused with a value of the wrong type in any place', () => {
    assert.equal(parseText(JSON.stringify({ a: ENTRY }), 24).size, 1);
    const wrong = fc.oneof(
      fc.constantFrom(null, true, -1, 0.5, 1e300, {}, [[]], ['0', '24']),
      fc.object({ maxDepth: 2 }),
    );
    check(wrong, (value) => {
      const entries = [
        value,
        ...Object.keys(ENTRY).map((key) => ({ ...ENTRY, [key]: value })),
        { ...ENTRY, shape: [6, value] },
        { ...ENTRY, data_offsets: [value, 24] },
      ];
      for (const a of entries) assert.throws(() => parseText(JSON.stringify({ a }), 24), REFUSED);
    });
  });

  it('never points outside the file, whichever byte is damaged', () => {
    check(tensorLists, fc.nat(), fc.oneof(fc.nat(255), fc.integer({ min: 48, max: 57 })), (tensors, position, byte) => {
      const [start, size] = [encodeHeader(tensors), sizeOf(tensors)];
      start[position % start.length] = byte;
      let header;
      try {
        header = parse(start, size);
      } catch (error) {
        return REFUSED(error);
      }
      return [...header.values()].every(({ offset, bytes }) => offset >= 8 && offset + bytes <= size);
    });
  });

  it('is refused where tensors overlap, or leave a gap', () => {
    for (const from of [20, 28]) {
      const text = JSON.stringify({ a: ENTRY, b: { ...ENTRY, data_offsets: [from, from + 24] } });
      assert.throws(() => parseText(text, 48), refusal('BAD_CHECKPOINT', 'gap or an overlap'));
    }
  });

  it('is refused for huge sizes, before anything is allocated', () => {
    check(fc.bigInt(BigInt(MAX_HEADER_BYTES + 1), 2n ** 64n - 1n), (length) => {
      const start = Buffer.alloc(8);
      start.writeBigUInt64LE(length);
      assert.throws(() => headerLength('the.file', start, Number.MAX_SAFE_INTEGER), REFUSED);
    });
    check(
      fc.array(fc.integer({ min: 2 ** 31, max: Number.MAX_SAFE_INTEGER }), { minLength: 1, maxLength: 40 }),
      (shape) => {
        for (const end of [0, 24, shape[0] * 4]) {
          assert.throws(
            () => parseText(JSON.stringify({ a: { ...ENTRY, shape, data_offsets: [0, end] } }), 24),
            REFUSED,
          );
        }
      },
    );
  });

  it('is refused for deep nesting, without overflowing the stack', () => {
    const deep = '['.repeat(50_000) + ']'.repeat(50_000);
    for (const text of [
      deep,
      `{"a":${deep}}`,
      JSON.stringify({ a: ENTRY }).replace('[2,3]', deep),
      '{"a":'.repeat(50_000),
    ]) {
      assert.throws(() => parseText(text, 24), REFUSED);
    }
  });
});
