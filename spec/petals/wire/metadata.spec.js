import assert from 'node:assert/strict';
import { decode, encode, ExtData } from '@msgpack/msgpack';
import fc from 'fast-check';
import { decodeInfo, encodeInfo } from '#lib/swarm/wire/info.js';
import { encodeRequest } from '#lib/petals/wire/expert.js';
import { decodeExpertInfo, encodeExpertInfo } from '#lib/swarm/wire/messages.js';
import { decodeMetadata, encodeMetadata, peekMetadata } from '#lib/petals/wire/metadata.js';
import { pack, tuple, unpackMap } from '#lib/swarm/wire/msgpack.js';
import { NO_PROMPTS } from '#lib/petals/wire/tensor.js';
import { forAll, hex, join, survivesDamage } from '../../support/bytes.js';

const record = (fields, requiredKeys) => fc.record(fields, { noNullPrototype: true, requiredKeys });
const [text, count] = [fc.string(), fc.maxSafeNat()];
const amount = fc.double({ min: 0, max: 1e9, noNaN: true });
const server = record({ peerId: text, sessionId: text, start: fc.nat(9), end: fc.constant(10) });
const valid = record(
  {
    maxLength: count,
    sessionId: text,
    stepId: text,
    allocTimeoutSeconds: amount,
    startFromPosition: count,
    nextServers: fc.array(server, { maxLength: 3 }),
    pushed: fc.boolean(),
    points: amount,
    activeAdapter: text,
    priority: amount,
    reserve: count,
    copy: fc.constantFrom('pushed', 'client'),
  },
  [],
);

const ARGS_STRUCTURE = hex('c71840 92 c71340 93 c404 5f5f5430 c404 5f5f5431 c404 5f5f5432 80');
/** A map with one unknown key. */
const holding = (value) => join(hex('81 a178'), value);

describe('metadata', () => {
  it('round-trips, and can be read without the tensors', () => {
    forAll(valid, (metadata) => {
      const bytes = encodeMetadata(metadata);
      assert.deepEqual(decodeMetadata(bytes), metadata);
      const unreadableTensor = hex('1201 ff');
      assert.deepEqual(peekMetadata(join(unreadableTensor, encodeRequest({ metadata: bytes }))), metadata);
    });
    assert.deepEqual(peekMetadata(encodeRequest({ tensors: [NO_PROMPTS] })), {});
  });

  it("reads a stock client's step, with its tuples, nil and unknown keys", () => {
    const args = new ExtData(0x40, ARGS_STRUCTURE.subarray(3));
    const step = {
      max_length: 9,
      session_id: 's',
      step_id: 't',
      points: 0,
      active_adapter: null,
      args_structure: args,
    };
    assert.deepEqual(decodeMetadata(encode({ ...step, next_servers: [tuple('Qm', 'u', 2, 4)] })), {
      maxLength: 9,
      sessionId: 's',
      stepId: 't',
      points: 0,
      nextServers: [{ peerId: 'Qm', sessionId: 'u', start: 2, end: 4 }],
    });
    const names = ['__T0', '__T1', '__T2'].map((name) => join(Buffer.from(name)));
    assert.deepEqual(unpackMap('map', holding(ARGS_STRUCTURE)).x, [names, {}]);
    assert.deepEqual(pack(tuple(tuple(...names), {})), ARGS_STRUCTURE);
  });

  const counts = ['1', -1, 0.5, 2 ** 53, NaN, true, []];
  const texts = [1, hex('00'), ['a'], 'x'.repeat(513)];
  const amounts = ['1', -1, Infinity, NaN];
  const entry = ['p', 's', 0, 1];
  for (const [key, values] of Object.entries({
    max_length: counts,
    start_from_position: counts,
    sepal_reserve: counts,
    session_id: texts,
    step_id: texts,
    active_adapter: texts,
    alloc_timeout: amounts,
    sepal_priority: amounts,
    points: ['0', NaN],
    pushed: [1, 'true'],
    sepal_copy: ['both', 0],
    next_servers: ['x', {}, [null], [[...entry, 5]], [['p', 's', 1, 1]], [[1, 's', 0, 1]], Array(257).fill(entry)],
  })) {
    it(`names ${key} when it is wrong`, () => {
      for (const value of values) {
        const bytes = encode({ next_servers: [entry], [key]: value });
        assert.throws(() => decodeMetadata(bytes), { status: 400, message: new RegExp(`^Metadata "${key}"`) });
      }
    });
  }

  it('ignores an unknown key, whatever it holds', () => {
    const wide = ['x'.repeat(300), 'x'.repeat(70_000), new Uint8Array(300), Array(70_000).fill(0), 2 ** 40, -(2 ** 40)];
    const extensions = [1, 2, 3, 4, 8, 16, 300].map((length) => new ExtData(9, new Uint8Array(length)));
    const json = fc.jsonValue({ maxDepth: 5 }).filter((value) => !JSON.stringify(value).includes('__proto__'));
    const ignored = (value) => assert.deepEqual(decodeMetadata(encode({ value, max_length: 1 })), { maxLength: 1 });
    [...wide, ...extensions].forEach(ignored);
    forAll(json, ignored);
  });

  let tuples = 0;
  for (let i = 0; i < 100; i++) tuples = tuple(tuples);
  for (const [what, [bytes, message]] of Object.entries({
    'a list': [hex('90'), /must be a map/],
    nil: [hex('c0'), /must be a map/],
    'trailing bytes': [hex('80 00'), /not valid msgpack/],
    'deep lists': [holding(hex(`${'91'.repeat(100_000)}00`)), /nested more than 32/],
    'deep tuples': [holding(pack(tuples)), /nested more than 32/],
    'lists that each declare much': [holding(hex('dcffff'.repeat(80_000))), /nested more than 32/],
    'a huge list': [holding(hex('dd ffffffff')), /ends early/],
    'a huge list in a tuple': [holding(hex('c70540 dd ffffffff')), /ends early/],
    'a huge string': [holding(hex('db ffffffff')), /ends early/],
    'too many bytes': [new Uint8Array(256 * 1024 + 1), /over the limit/],
  })) {
    it(`refuses ${what}`, () => assert.throws(() => decodeMetadata(bytes), { name: 'SepalError', message }));
  }

  it('survives damage', () => survivesDamage(decodeMetadata, valid.map(encodeMetadata)));
});

describe('the reply to rpc_info', () => {
  const info = { version: '1', cacheTokensAvailable: 70_000, hiddenSize: 576, extras: { sepal_blocks: [0, 15] } };

  it('round-trips, with and without schemas', () => {
    for (const each of [info, { ...info, hiddenSize: undefined }]) assert.deepEqual(decodeInfo(encodeInfo(each)), each);
  });

  it('has the descriptors that a stock client needs', () => {
    const bytes = decodeExpertInfo(encodeInfo(info));
    assert.equal(decode(decode(bytes).outputs_schema.data)[0].type, 0x51);
    const map = unpackMap('info', bytes);
    const [[hidden, prompts, hypoIds]] = map.inference_schema;
    assert.deepEqual(hidden, {
      size: [null, 1, 2048, 576],
      dtype: 'torch.float32',
      layout: 'torch.strided',
      requires_grad: false,
      pin_memory: false,
      compression: 0,
      device_type: null,
      device_index: null,
    });
    assert.deepEqual([prompts.size, hypoIds.dtype], [[null], 'torch.int64']);
    assert.deepEqual([map.forward_schema, map.keyword_names], [[[hidden], {}], []]);
  });

  it('names a key of the wrong type', () => {
    for (const key of ['version', 'cache_tokens_available', 'inference_schema']) {
      const bytes = encodeExpertInfo(encode({ version: '1', cache_tokens_available: 1, [key]: [[null]] }));
      assert.throws(() => decodeInfo(bytes), { code: 'BAD_MESSAGE', message: new RegExp(key) });
    }
  });

  it('survives damage', () => survivesDamage(decodeInfo, fc.constant(encodeInfo(info))));
});
