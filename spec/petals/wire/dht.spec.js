import assert from 'node:assert/strict';
import fc from 'fast-check';
import { ChunkedTensors, splitTensor } from '#lib/petals/wire/chunks.js';
import * as dht from '#lib/petals/wire/dht.js';
import { DICTIONARY, pack, packExtension, unpack } from '#lib/swarm/wire/msgpack.js';
import { concat, delimited } from '#lib/swarm/wire/protobuf.js';
import {
  decodeModelRecord,
  decodeServerRecord,
  encodeModelRecord,
  encodeServerRecord,
} from '#lib/petals/wire/records.js';
import { forAll, hex, join, survivesDamage } from '../../support/bytes.js';
import { RECORDED } from '../../swarm/wire/recorded.js';

const record = (fields) => fc.record(fields, { noNullPrototype: true });
const few = (item, minLength = 0) => fc.array(item, { minLength, maxLength: 3 });
const maybe = (value) => fc.option(value, { nil: undefined });
const id = fc.bigInt(0n, 2n ** 160n - 1n);
const time = fc.double({ min: 0, max: 1e10, noNaN: true });
const entry = (subkey) => record({ subkey, value: fc.uint8Array(), expiresAt: time });
const entries = fc.oneof(fc.tuple(entry(fc.constant(null))), few(entry(fc.string()), 1));
const neighbours = few(record({ nodeId: id, peerId: fc.uint8Array() }));
const message = (fields) => record({ nodeId: maybe(id), ...fields });

const MESSAGES = {
  Ping: message({ validate: fc.boolean() }),
  Pong: message({ time, available: fc.boolean() }),
  Find: message({ keys: few(id) }),
  Found: message({ results: few(record({ entries: fc.oneof(entries, fc.constant([])), neighbours })) }),
  Store: message({ items: few(record({ key: id, entries })) }),
  Stored: message({ ok: few(fc.boolean()) }),
};

const KEY = new Uint8Array(20);
const storing = (subkey, value) =>
  concat([...delimited(2, KEY), ...delimited(3, subkey), ...delimited(4, value), ...delimited(5, new Uint8Array(8))]);
const storingAll = (dictionary) => storing(hex(''), packExtension(DICTIONARY, dictionary));
const isRefused = (parse, message = /./) => assert.throws(parse, { code: 'BAD_MESSAGE', message });

describe("hivemind's DHT messages", () => {
  for (const [name, messages] of Object.entries(MESSAGES)) {
    const [encode, decode] = ['encode', 'decode'].map((way) => Reflect.get(dht, way + name));
    it(`${name}: round-trips, and survives damage`, () => {
      forAll(messages, (each) => assert.deepEqual(decode(encode(each)), each));
      survivesDamage(decode, messages.map(encode));
    });
  }

  it('are read as a Python server wrote them', () => {
    const ping = dht.decodePing(RECORDED.ping);
    assert.equal(ping.validate, true);
    const others = [dht.decodeFind(RECORDED.find), dht.decodeStore(RECORDED.store), dht.decodePong(RECORDED.pong)];
    for (const { nodeId } of others) assert.equal(nodeId, ping.nodeId);

    const [stored] = others[1].items;
    assert.ok([0, 1, 2, 3, 4, 5].some((block) => dht.keyOf(`tiny-hf.${block}`) === stored.key));
    assert.equal(stored.entries[0].subkey, RECORDED.peerId);

    const [block, models, nothing] = dht.decodeFound(RECORDED.found).results;
    const server = decodeServerRecord(block.entries.find(({ subkey }) => subkey === RECORDED.peerId).value);
    assert.deepEqual([server.blocks, server.version, server.throughput], [{ start: 0, end: 6 }, '2.2.0.post1', 1]);
    assert.deepEqual([models.entries[0].subkey, decodeModelRecord(models.entries[0].value).blocks], ['tiny-hf', 6]);
    assert.deepEqual([nothing.entries.length, nothing.neighbours.length], [0, 1]);
  });

  it('keep nothing of the buffer that they came in', () => {
    const values = dht
      .decodeFound(RECORDED.found)
      .results.flatMap((result) => result.entries.map(({ value }) => value));
    assert.ok(values.length > 0 && values.every((value) => value.buffer.byteLength === value.length));
  });

  it('are refused with a value of the wrong type in any place of a dictionary', () => {
    const wrong = fc.constantFrom(null, true, {}, [[]]);
    assert.equal(dht.decodeStore(storingAll(pack([0, 0, [['a', KEY, 1]]]))).items.length, 1);
    forAll(wrong, fc.nat(2), (value, at) => {
      isRefused(() => dht.decodeStore(storingAll(pack([0, 0, [['a', KEY, 1].with(at, value)]]))));
      isRefused(() => dht.decodeStore(storingAll(pack([0, 0, value]))));
    });
    isRefused(() => dht.decodeStore(storing(pack(7), KEY)), /A DHT entry is a string/);
    isRefused(() => dht.decodeStore(concat(delimited(2, KEY))), /for each key/);
    isRefused(() => dht.decodeFind(concat(delimited(2, hex('00')))), /20 bytes, not 1/);
  });

  it('are refused for huge declared sizes, long lists and deep nesting', () => {
    forAll(fc.constantFrom('dd', 'df', 'c6', 'db', 'c9'), fc.integer({ min: 2 ** 16, max: 2 ** 31 }), (type, size) => {
      const declared = hex(type + size.toString(16).padStart(8, '0'));
      isRefused(() => dht.decodeStore(storingAll(declared)), /ends early/);
      isRefused(() => decodeServerRecord(declared), /ends early/);
    });
    forAll(fc.integer({ min: 33, max: 100_000 }), (depth) => {
      const nested = join(Buffer.alloc(depth, 0x91), hex('00'));
      isRefused(() => dht.decodeStore(storingAll(nested)), /nested/);
      isRefused(() => decodeModelRecord(nested), /nested/);
    });
    isRefused(() => dht.decodeFind(dht.encodeFind({ keys: Array.from({ length: 4097 }, () => 1n) })), /at most 4096/);
  });
});

describe("Petals' records", () => {
  const blocks = fc.tuple(fc.nat(99), fc.nat(99)).map(([start, more]) => ({ start, end: start + more + 1 }));
  const text = maybe(fc.stringMatching(/^[\w ./]{1,20}$/));
  const servers = record({
    state: fc.constantFrom('offline', 'joining', 'online'),
    throughput: time,
    blocks: maybe(blocks),
    stepsPerSecond: maybe(fc.integer({ min: 1 })),
    cacheTokensLeft: maybe(fc.nat()),
    version: text,
  });
  const models = record({ blocks: fc.integer({ min: 1, max: 4096 }), repository: text });

  it('round-trip, and survive damage', () => {
    forAll(servers, models, (server, model) => {
      assert.deepEqual(decodeServerRecord(encodeServerRecord(server)), server);
      assert.deepEqual(decodeModelRecord(encodeModelRecord(model)), model);
    });
    survivesDamage(decodeServerRecord, servers.map(encodeServerRecord));
    survivesDamage(decodeModelRecord, models.map(encodeModelRecord));
  });

  it('hold whole rates as floats, which Python insists on', () => {
    const bytes = encodeServerRecord({ state: 'online', throughput: 1, stepsPerSecond: 2 });
    for (const float of ['cb3ff0000000000000', 'cb4000000000000000'])
      assert.ok(Buffer.from(bytes).includes(hex(float)));
    assert.deepEqual(unpack('record', bytes).slice(0, 2), [2, 1]);
  });

  it('are refused with a value of the wrong type', () => {
    const keys = fc.constantFrom('start_block', 'end_block', 'inference_rps', 'cache_tokens_left', 'version');
    forAll(keys, fc.constantFrom(true, {}, [], NaN, '\u001b[2J'), (key, value) => {
      for (const wrong of [
        [value, 1],
        [2, value],
        [2, 1, { [key]: value }],
      ]) {
        isRefused(() => decodeServerRecord(pack(wrong)), /malformed/);
      }
    });
  });
});

describe('a tensor in parts', () => {
  const tensors = few(fc.uint8Array().map((buffer) => ({ buffer, size: [1], dtype: 'float32', compression: 0 })));

  it('comes out whole', () => {
    forAll(tensors, fc.integer({ min: 1, max: 12 }), (sent, chunkBytes) => {
      const parts = new ChunkedTensors(100);
      for (const tensor of sent) for (const part of splitTensor(tensor, chunkBytes)) parts.add(part);
      assert.deepEqual(parts.join(), sent);
    });
  });

  it('is refused without a first part, and past its limits', () => {
    const part = { buffer: new Uint8Array(6), size: [], dtype: '', compression: 0 };
    isRefused(() => new ChunkedTensors(10).add(part), /first part/);
    for (const [buffer, count] of [
      [part.buffer, 2],
      [hex(''), 4097],
    ]) {
      const parts = new ChunkedTensors(10);
      for (let i = 1; i < count; i++) parts.add({ ...part, buffer, dtype: 'float32' });
      assert.throws(() => parts.add({ ...part, buffer }), { code: 'PAYLOAD_TOO_LARGE' });
    }
  });
});
