import assert from 'node:assert/strict';
import fc from 'fast-check';
import { SepalError } from '#lib/errors.js';
import { formatError, parseError } from '#lib/swarm/wire/error-text.js';
import * as wire from '#lib/petals/wire/expert.js';
import { decodeExpertUid, decodeRpcError, encodeExpertUid, encodeRpcError } from '#lib/swarm/wire/messages.js';
import { NO_HYPO_IDS, NO_PROMPTS } from '#lib/petals/wire/tensor.js';
import { defaultPrefix, formatUids, parseUids } from '#lib/swarm/wire/uids.js';
import { forAll, hex, survivesDamage } from '../../support/bytes.js';

const record = (fields) => fc.record(fields, { noNullPrototype: true });
const tensor = record({
  buffer: fc.uint8Array({ maxLength: 200, size: 'max' }),
  size: fc.array(fc.nat(2 ** 32 - 1), { maxLength: 8 }),
  dtype: fc.string(),
  compression: fc.nat(6),
});
const requests = record({
  uid: fc.string({ unit: 'grapheme' }),
  tensors: fc.array(tensor, { maxLength: 3 }),
  metadata: fc.uint8Array(),
});

describe('messages', () => {
  it('encode the placeholders and the closing request as Petals does', () => {
    const placeholders = hex('120c 120100 2207 666c6f61743332 120a 120100 2205 696e743634');
    assert.deepEqual(wire.encodeRequest({ tensors: [NO_PROMPTS, NO_HYPO_IDS] }), placeholders);
    assert.deepEqual(wire.encodeRequest({}), hex(''));
  });

  it('round-trip, as views of a buffer that holds only the message', () => {
    forAll(requests, (request) => {
      const { uid, ...response } = request;
      const bytes = wire.encodeRequest(request);
      const decoded = wire.decodeRequest(bytes);
      assert.deepEqual(decoded, request);
      assert.equal(bytes.buffer.byteLength, bytes.length);
      for (const { buffer } of decoded.tensors) assert.ok(buffer.length === 0 || buffer.buffer === bytes.buffer);
      assert.deepEqual(wire.decodeResponse(wire.encodeResponse(request)), response);
      assert.equal(decodeExpertUid(encodeExpertUid(uid)), uid);
      assert.equal(decodeRpcError(encodeRpcError(uid)), uid);
    });
  });

  it('take unpacked sizes, and step over fields that Sepal does not use', () => {
    const [{ size }] = wire.decodeRequest(hex('1208 1002 1003 1801 3001 7a01ff')).tensors;
    assert.deepEqual(size, [2, 3]);
  });

  for (const [what, [bytes, message]] of Object.entries({
    'a wrong wire type': ['1001', /field 2 has wire type 0/],
    'a huge declared length': ['12 ffffffff0f', /premature EOF/],
    'a huge unknown field': ['7a ffffffff0f', /premature EOF/],
    'nested groups': ['7b'.repeat(100_000), /Malformed ExpertRequest/],
    'a flood of fields': ['7800'.repeat(100_000), /more than 256 fields/],
    'too many tensors': ['1200'.repeat(17), /at most 16 tensors/],
    'too many dimensions': [`120b 1209 ${'01'.repeat(9)}`, /more than 8 values/],
  })) {
    it(`refuse ${what}`, () => assert.throws(() => wire.decodeRequest(hex(bytes)), { code: 'BAD_MESSAGE', message }));
  }

  it('survive damage', () => {
    for (const parse of [wire.decodeRequest, wire.decodeResponse, decodeExpertUid, decodeRpcError]) {
      survivesDamage(parse, requests.map(wire.encodeRequest));
    }
  });
});

describe('block UIDs', () => {
  it("use Petals' names", () => {
    assert.equal(defaultPrefix('Maykeye/TinyLLama-v0'), 'TinyLLama-v0-hf');
    assert.equal(defaultPrefix('meta-llama/Llama-3.1-hf'), 'Llama-3-1-hf');
    assert.equal(formatUids('m', { start: 9, end: 11 }), 'm.9 m.10');
    assert.throws(() => formatUids('a.b', { start: 0, end: 1 }), { code: 'INVALID_ARGUMENT' });
    assert.throws(() => formatUids('m', { start: 1, end: 1 }), { code: 'INVALID_ARGUMENT' });
  });

  it('are accepted exactly when consecutive and in order', () => {
    forAll(fc.array(fc.nat(3), { minLength: 1, maxLength: 3 }), (blocks) => {
      const parse = () => parseUids(blocks.map((block) => `m.${block}`).join(' '), 'm');
      if (blocks.some((block, i) => block !== blocks[0] + i)) assert.throws(parse, /consecutive and in order/);
      else assert.deepEqual(parse(), { start: blocks[0], end: blocks.at(-1) + 1 });
    });
  });

  it('are refused with another prefix, a bad number or too many blocks', () => {
    for (const uids of [
      '',
      'm',
      'n.0',
      'mm.0',
      'm.0 n.1',
      'm.-1',
      'm.01',
      'm.1e3',
      'm.0  m.1',
      `m.${'9'.repeat(99)}`,
    ]) {
      assert.throws(() => parseUids(uids, 'm'), { code: 'BAD_MESSAGE', message: /"m\." and a number/ }, uids);
    }
    assert.throws(() => parseUids('m.0 '.repeat(1e6), 'm'), /at most 4096 blocks/);
  });
});

describe('error text', () => {
  it('reads well', () => {
    const error = new SepalError('TOO_MANY_SESSIONS', 'The node is full', { retryAfterMs: 249.5 });
    assert.equal(formatError(error), 'TOO_MANY_SESSIONS (429, retry after 250 ms): The node is full');
  });

  it('parses back into the same error', () => {
    forAll(fc.string(), fc.integer({ min: 400, max: 599 }), fc.option(fc.nat(1e8)), (message, status, wait) => {
      const error = new SepalError('HANDLER_FAILED', message, { status, retryAfterMs: wait ?? undefined });
      assert.deepEqual(parseError(formatError(error)), error);
    });
  });

  it('holds no stack and no cause, even when the message quotes one', () => {
    const inner = new Error('inner');
    assert.equal(formatError(new Error(inner.stack, { cause: 'secret' })), 'HANDLER_FAILED (500): Error: inner');
  });

  it('is a bounded, printable PEER_ERROR when it is foreign', () => {
    const foreign = ['', "RuntimeError('x')", 'NEW_CODE (429): x', 'PEER_LOST (200): x', '\x1b[2J\n'.repeat(1e5)];
    forAll(fc.oneof(fc.constantFrom(...foreign), fc.string({ unit: 'binary' })), (text) => {
      const { code, status, message } = parseError(text);
      assert.deepEqual([code, status], ['PEER_ERROR', 502]);
      assert.match(message, /^The peer failed\P{Cc}{1,2100}$/u);
    });
    assert.match(parseError("RuntimeError('x')").message, /RuntimeError\('x'\)/);
  });
});
