// A node with --petals, as Petals' peers meet it.
import assert from 'node:assert/strict';
import { createHost } from '#lib/swarm/net/host.js';
import { callUnary } from '#lib/swarm/net/unary.js';
import { ChunkedTensors } from '#lib/petals/wire/chunks.js';
import * as dht from '#lib/petals/wire/dht.js';
import { decodeInfo } from '#lib/swarm/wire/info.js';
import { decodeResponse } from '#lib/petals/wire/expert.js';
import { encodeExpertUid } from '#lib/swarm/wire/messages.js';
import { RPC_BACKWARD, RPC_FORWARD } from '#lib/petals/wire/protocols.js';
import { RPC_INFO } from '#lib/swarm/wire/protocols.js';
import { decodeServerRecord } from '#lib/petals/wire/records.js';
import { fromInt64, NO_HYPO_IDS, NO_PROMPTS, toFloat32 } from '#lib/petals/wire/tensor.js';
import { keepForSuite } from '../support/hooks.js';
import { Models } from '../support/models.js';
import { RECORDED, RECORDED_HEADS } from '../swarm/wire/recorded.js';
import { RawPeer, request, states, uids, WIDTH } from './raw-peer.js';
import { range, Swarm } from '../swarm/support.js';

const batch = (sequences, tokens) => ({ ...states(sequences * tokens), size: [sequences, tokens, WIDTH] });
const branching = (hidden, ...parents) => [hidden, NO_PROMPTS, fromInt64(BigInt64Array.from(parents, BigInt))];

function assertSame(replies, recorded) {
  const [ours, theirs] = [replies, recorded].map((frames) => {
    const parts = new ChunkedTensors(Infinity);
    for (const frame of frames) for (const tensor of decodeResponse(frame).tensors) parts.add(tensor);
    return parts.join();
  });
  assert.ok(theirs.length > 0);
  assert.deepEqual(...[ours, theirs].map((tensors) => tensors.map(({ size, dtype }) => [size, dtype])));
  for (const [i, values] of ours.map(toFloat32).entries()) {
    assert.ok(toFloat32(theirs[i]).every((value, j) => Math.abs(value - values[j]) < 1e-4));
  }
}

describe('a node with --petals', () => {
  const swarm = new Swarm();
  const models = new Models();
  let node, peer;
  const call = (protocol, bytes) => callUnary(peer.host, peer.address, protocol, bytes);

  before(async () => {
    node = await swarm.node('0:6', { model: await models.make(RECORDED_HEADS), petals: true, dhtPrefix: 'tiny-hf' });
    peer = new RawPeer(await createHost(), node);
  });
  afterEach(async () => {
    peer.abortAll();
    await swarm.atRest();
  });
  afterEach(keepForSuite);
  after(() => Promise.all([swarm.close(), peer.host.stop()]).then(() => models.remove()));

  it("refuses an architecture that Petals' peers lack", async () => {
    const model = await models.make({ model_type: 'qwen3' });
    await assert.rejects(swarm.node('0:6', { model, petals: true }), /qwen3 model, which Petals' peers cannot run/);
  });

  for (const [name, { protocol, requests, replies }] of Object.entries(RECORDED.sessions)) {
    it(`answers a recorded client as a Python server did: ${name}`, async () => {
      const { frames } = await peer.stream(protocol);
      for (const each of requests) await frames.write(each);
      await frames.writeEnd();
      const ours = [];
      for await (const reply of frames) ours.push(reply);
      assertSame(ours, replies);
    });
  }

  it('answers a recorded forward pass, and rpc_info, as a Python server did', async () => {
    assertSame([await call(RPC_FORWARD, RECORDED.forward.request)], [RECORDED.forward.reply]);
    const ours = decodeInfo(await call(RPC_INFO, encodeExpertUid(uids(0))));
    assert.equal(ours.hiddenSize, decodeInfo(RECORDED.info).hiddenSize);
  });

  it('is in its own DHT, which takes what others store, within bounds', async () => {
    const theirs = { subkey: 'other', value: Uint8Array.of(1), expiresAt: Date.now() / 1000 + 60 };
    const key = dht.keyOf(uids(5));
    const items = [theirs, { ...theirs, expiresAt: 1e12 }].map((entry) => ({ key, entries: [entry] }));
    assert.deepEqual(dht.decodeStored(await call(dht.DHT_STORE, dht.encodeStore({ items }))).ok, [true, false]);
    const [own, other] = dht.decodeFound(await call(dht.DHT_FIND, dht.encodeFind({ keys: [key] }))).results[0].entries;
    const { state, blocks } = decodeServerRecord(own.value);
    assert.deepEqual([own.subkey, state, blocks, other], [node.peerId, 'online', range('0:6'), theirs]);
    const keys = Array.from({ length: 257 }, () => key);
    await assert.rejects(call(dht.DHT_FIND, dht.encodeFind({ keys })), { code: 'PAYLOAD_TOO_LARGE' });
    // This peer answers no ping, so it is told that it cannot be reached.
    assert.equal(dht.decodePong(await call(dht.DHT_PING, RECORDED.ping)).available, false);
  });

  const step = (fields) => async () => (await peer.stream()).step({ maxLength: 64, ...fields });
  const forward = (fields) => () => call(RPC_FORWARD, request({ tensors: [states(1), NO_PROMPTS], ...fields }));
  const BAD = {
    'a backward pass': [() => call(RPC_BACKWARD, request({})), /not serve backward/],
    'a streamed one': [
      async () => {
        const { frames, reply } = await peer.stream(`${RPC_BACKWARD}_stream`);
        await frames.write(request({}));
        await frames.writeEnd();
        return reply();
      },
      /not serve backward/,
    ],
    compression: [step({ hidden: { ...states(1), compression: 2 } }), /FLOAT16 is not supported/],
    'an empty batch': [step({ hidden: batch(0, 1) }), /size/],
    'a huge batch': [step({ hidden: batch(257, 0) }), /more than 256/],
    'too few hypo_ids': [step({ tensors: branching(batch(2, 1), 0) }), /hypo_ids/],
    'hypo_ids out of range': [step({ tensors: branching(batch(2, 1), 0, 2) }), /below 2/],
    'negative hypo_ids': [step({ tensors: branching(batch(2, 1), 0, -1) }), /below 2/],
    'hypo_ids without tokens': [step({ tensors: branching(batch(2, 0), 1, 0) }), /without tokens/],
    'a batch that changes': [async () => (await peer.open()).step({ hidden: batch(2, 1) }), /batch is 1, not 2/],
    'a forward pass with deep prompts': [forward({ tensors: [states(1), states(1)] }), /deep prompts/],
    'a forward pass with an adapter': [forward({ activeAdapter: 'x' }), /adapters/],
    'a forward pass without tensors': [forward({ tensors: [] }), /hidden states and prompts/],
    'a forward pass with three': [forward({ tensors: [states(1), NO_PROMPTS, NO_HYPO_IDS] }), /and prompts/],
    'a forward pass past the context': [forward({ tensors: [states(4097), NO_PROMPTS] }), /context is 4096/],
    'a forward pass of other blocks': [forward({ uid: uids(6) }), /serves blocks 0:6/],
  };
  for (const [name, [send, message]] of Object.entries(BAD)) {
    it(`refuses ${name}, before the model sees it`, async () => {
      const admitted = async () => (await node.stats()).pool.scheduler.counts.admitted;
      const before = await admitted();
      await assert.rejects(send(), (error) => error.code !== 'PEER_ERROR' && message.test(error.message));
      assert.equal(await admitted(), before);
    });
  }

  it('rewinds a batch', async () => {
    const session = await peer.open({ hidden: batch(2, 3) });
    const first = await session.step({ hidden: batch(2, 1) });
    assert.deepEqual((await session.step({ hidden: batch(2, 1), startFromPosition: 3 })).hidden, first.hidden);
  });

  it('takes a push of one sequence, and never of a batch', async () => {
    const open = await peer.open({ sessionId: 'open' });
    await peer.open({ sessionId: 'batch', hidden: batch(2, 0) });
    await peer.push({ sessionId: 'open', stepId: 'a' });
    assert.equal((await open.reply()).copy, 'pushed');
    await assert.rejects(peer.push({ sessionId: 'batch', stepId: 'a', hidden: batch(2, 1) }), /only from the client/);
  });

  it('refuses flags that do not go together', async () => {
    await assert.rejects(swarm.client({ dhtPrefix: 'x' }), /needs --petals/);
    await assert.rejects(swarm.client({ petals: true, dhtPrefix: 'a.b' }), /without dots/);
    await assert.rejects(swarm.client({ petals: true, swarmKey: 'a file' }), /not both/);
  });
});
