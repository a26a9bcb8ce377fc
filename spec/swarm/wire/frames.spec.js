import assert from 'node:assert/strict';
import fc from 'fast-check';
import { decodeCall, decodeReply, encodeCall, encodeReply } from '#lib/swarm/wire/envelope.js';
import { FrameDecoder, STREAM_FRAMING, UNARY_FRAMING } from '#lib/swarm/wire/frames.js';
import { forAll, hex, join, survivesDamage } from '../../support/bytes.js';

const framed = (framing, payload, isError = false) =>
  join(framing.encode({ isError, length: payload.length }), payload);

function decodeAll(framing, chunks, maxFrameBytes = 1_000) {
  const decoder = new FrameDecoder(framing, maxFrameBytes);
  const frames = [];
  for (const chunk of chunks) {
    decoder.push(chunk);
    for (let frame; (frame = decoder.next());) frames.push(frame);
  }
  decoder.end();
  assert.equal(decoder.heldBytes, 0);
  return frames;
}

describe('frames', () => {
  it("have Petals' headers", () => {
    assert.deepEqual(framed(STREAM_FRAMING, hex(''), true), hex('01 0000000000000000'));
    assert.deepEqual(framed(STREAM_FRAMING, new Uint8Array(258)).subarray(0, 9), hex('00 0000000000000102'));
    assert.deepEqual(UNARY_FRAMING.encode({ length: 300 }), hex('ac 02'));
  });

  for (const { name, framing, isError, huge } of [
    { name: 'stream', framing: STREAM_FRAMING, isError: fc.boolean(), huge: '00 ffffffffffffffff' },
    { name: 'unary', framing: UNARY_FRAMING, isError: fc.constant(false), huge: 'ffffffffffffffffff01' },
  ]) {
    const payload = fc.uint8Array({ maxLength: 300, size: 'max' });
    const frames = fc.array(fc.record({ isError, payload }, { noNullPrototype: true }), { maxLength: 4 });
    const encode = (list) => join(...list.map((frame) => framed(framing, frame.payload, frame.isError)));

    it(`${name}: come out whole, in buffers of their own, however the bytes are cut`, () => {
      forAll(frames, fc.array(fc.nat(200)), (sent, cuts) => {
        const bytes = encode(sent);
        let at = 0;
        const got = decodeAll(framing, [...cuts.map((n) => bytes.subarray(at, (at += n))), bytes.subarray(at)]);
        assert.deepEqual(got, sent);
        for (const frame of got) assert.equal(frame.payload.buffer.byteLength, frame.payload.length);
      });
    });

    it(`${name}: are refused when cut short`, () => {
      forAll(payload, fc.nat(), (bytes, n) => {
        const whole = framed(framing, join(bytes, hex('00')));
        const cut = whole.subarray(0, 1 + (n % (whole.length - 1)));
        assert.throws(() => decodeAll(framing, [cut]), { code: 'BAD_MESSAGE', message: /ended inside a frame/ });
      });
    });

    it(`${name}: are refused by their header when over the limit`, () => {
      assert.equal(decodeAll(framing, [framed(framing, new Uint8Array(1_000))]).length, 1);
      for (const header of [framing.encode({ isError: false, length: 1_001 }), hex(huge)]) {
        assert.throws(() => decodeAll(framing, [header]), { code: 'PAYLOAD_TOO_LARGE' });
      }
    });

    it(`${name}: survive damage`, () => survivesDamage((bytes) => decodeAll(framing, [bytes]), frames.map(encode)));
  }

  it('are refused with an unknown marker or an endless varint', () => {
    assert.throws(() => decodeAll(STREAM_FRAMING, [hex('02')]), /marker 0 or 1, not 2/);
    assert.throws(() => decodeAll(UNARY_FRAMING, [hex('80'.repeat(10))]), /not a varint/);
  });

  it('take memory only as bytes arrive, and copy each a bounded number of times', () => {
    const decoder = new FrameDecoder(STREAM_FRAMING, 2 ** 31);
    decoder.push(STREAM_FRAMING.encode({ isError: false, length: 2 ** 31 }));
    const byte = hex('07');
    const sizes = new Set();
    for (let arrived = 0; arrived < 50_000; arrived++) {
      assert.equal(decoder.next(), undefined);
      assert.ok(decoder.heldBytes <= 2 * arrived);
      sizes.add(decoder.heldBytes);
      decoder.push(byte);
    }
    assert.ok(sizes.size < 20, `the buffer grew ${sizes.size} times`);
  });
});

describe('the unary envelope', () => {
  const id = 'ab'.repeat(16);
  const callId = fc.uint8Array({ minLength: 16, maxLength: 16 });
  const record = (fields) => fc.record(fields, { noNullPrototype: true });
  const calls = record({ callId, peer: fc.uint8Array(), protocol: fc.string(), data: fc.uint8Array() });
  const replies = fc.oneof(record({ callId, data: fc.uint8Array() }), record({ callId, error: fc.string() }));

  it('matches a ping that a Python peer answered, and its answer', () => {
    const [peer, protocol] = [hex('cd'.repeat(34)), 'DHTProtocol.rpc_ping'];
    const call = encodeCall({ callId: hex(id), peer, protocol, data: hex('1200') });
    const sent = join(hex(`52 0a10 ${id} 1a3e 0a22`), peer, hex('1214'), Buffer.from(protocol), hex('1a02 1200'));
    assert.deepEqual(framed(UNARY_FRAMING, call), sent);

    const pong = `1216 0a14 ${'ef'.repeat(20)} 21 0000000000000000`;
    const [{ payload }] = decodeAll(UNARY_FRAMING, [hex(`37 0a10 ${id} 2223 0a21 ${pong}`)]);
    assert.deepEqual(decodeReply(payload), { callId: hex(id), data: hex(pong) });
  });

  it('writes a response that is empty', () => {
    const reply = encodeReply({ callId: hex(id), data: hex('') });
    assert.deepEqual(framed(UNARY_FRAMING, reply), hex(`16 0a10 ${id} 2202 0a00`));
  });

  it('round-trips', () => {
    forAll(calls, replies, (call, reply) => {
      assert.deepEqual(decodeCall(encodeCall(call)), call);
      assert.deepEqual(decodeReply(encodeReply(reply)), reply);
    });
  });

  it('names what is missing', () => {
    assert.throws(() => decodeCall(hex('0a01 00 1a00')), /callId of 16 bytes/);
    assert.throws(() => decodeCall(hex(`0a10 ${id} 2200`)), /holds no unary call/);
    assert.throws(() => decodeCall(hex(`0a10 ${id} 1a04 0a00 1200`)), /peer, proto and data/);
    assert.throws(() => decodeReply(hex(`0a10 ${id} 2200`)), /a response or an error/);
  });

  it('survives damage', () => {
    survivesDamage(decodeCall, calls.map(encodeCall));
    survivesDamage(decodeReply, replies.map(encodeReply));
  });
});
