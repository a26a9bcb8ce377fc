// Writes spec/swarm/wire/fixtures/petals.json: what real Petals peers send for a variant of `tiny`.
// Usage: spec/petals/run.sh node spec/petals/record.js
import { writeFileSync } from 'node:fs';
import { multiaddr } from '@multiformats/multiaddr';
import { FrameStream } from '#lib/swarm/net/frame-stream.js';
import { createHost } from '#lib/swarm/net/host.js';
import { callUnary } from '#lib/swarm/net/unary.js';
import { decodePing, DHT_FIND, DHT_PING, DHT_STORE, encodeFind, keyOf } from '#lib/petals/wire/dht.js';
import { decodeCall } from '#lib/swarm/wire/envelope.js';
import { encodeExpertUid } from '#lib/swarm/wire/messages.js';
import { RPC_FORWARD, RPC_INFERENCE } from '#lib/petals/wire/protocols.js';
import { RPC_INFO } from '#lib/swarm/wire/protocols.js';
import { MODELS_KEY } from '#lib/petals/wire/records.js';
import { Models } from '../support/models.js';
import { until } from '../support/until.js';
import { RawPeer } from './raw-peer.js';
import { Swarm } from '../swarm/support.js';
import { RECORDED_HEADS } from '../swarm/wire/recorded.js';
import { Pythons } from './support.js';

/** The frames that arrive in this process, by stream. */
const streams = new Map();
const read = Reflect.get(FrameStream.prototype, 'read');
FrameStream.prototype.read = async function () {
  const frame = await read.call(this);
  if (frame) streams.set(this, [...(streams.get(this) ?? []), frame.slice()]);
  return frame;
};

function asCall([frame]) {
  try {
    return decodeCall(frame);
  } catch {
    return undefined;
  }
}

const calls = (protocol) => [...streams.values()].map(asCall).filter((call) => call?.protocol === protocol);

const models = new Models();
const swarm = new Swarm(await models.make(RECORDED_HEADS));
const node = await swarm.node('0:6', { petals: true, dhtPrefix: 'tiny-hf' });
const pythons = new Pythons({ model: swarm.model.folder, prefix: 'tiny-hf' });
const client = await pythons.client(node.addresses[0]);

async function streamOf(name, args) {
  streams.clear();
  await client.call(name, args);
  return [...streams.values()].find(([first]) => Buffer.from(first.subarray(2, 12)).includes('tiny-hf.0'));
}

// The client's requests, as a Sepal node gets them.
const beams = { ids: [[5, 6, 7]], num_beams: 3, max_new_tokens: 4 };
const sessions = {
  'beam search': [RPC_INFERENCE, await streamOf('generate', beams)],
  float16: [RPC_INFERENCE, await streamOf('narrow', { dtype: 'float16' })],
  bfloat16: [RPC_INFERENCE, await streamOf('narrow', { dtype: 'bfloat16' })],
  'a streamed forward pass': [`${RPC_FORWARD}_stream`, await streamOf('forward_in_parts', { part_bytes: 600 })],
};
await client.call('forward', { batch: 2, tokens: 2, end: 2 });
const [{ data: forward }] = calls(RPC_FORWARD);
await client.kill();

// A server's calls as it joins, and then its own answers to the client's requests.
streams.clear();
const server = await pythons.server('0:6', node.addresses[0]);
await until(() => calls(DHT_STORE).some(({ data }) => Buffer.from(data).includes('num_blocks')), 'its records');
const [pings, finds, stores] = [DHT_PING, DHT_FIND, DHT_STORE].map((id) => calls(id).map(({ data }) => data));
// Before it joins, it looks around as a client.
const ping = pings
  .map((data) => ({ data, ...decodePing(data) }))
  .find(({ validate, nodeId }) => validate && nodeId).data;
const find = finds.at(-1);
const store = stores.findLast((data) => Buffer.from(data).includes('start_block'));

const host = await createHost();
const call = (protocol, request) => callUnary(host, multiaddr(server.address), protocol, request);
const recorded = { peerId: server.peerId, ping, find, store, sessions: {} };
for (const [name, [protocol, requests]] of Object.entries(sessions)) {
  const { frames } = await new RawPeer(host, { addresses: [server.address] }).stream(protocol);
  for (const request of requests) await frames.write(request);
  await frames.writeEnd();
  const replies = [];
  for await (const reply of frames) replies.push(reply);
  recorded.sessions[name] = { protocol, requests, replies };
}
recorded.forward = { request: forward, reply: await call(RPC_FORWARD, forward) };
recorded.info = await call(RPC_INFO, encodeExpertUid('tiny-hf.0'));
recorded.pong = await call(DHT_PING, new Uint8Array());
recorded.found = await call(DHT_FIND, encodeFind({ keys: ['tiny-hf.0', MODELS_KEY, 'nothing'].map(keyOf) }));

function toBase64(key, value) {
  return this[key] instanceof Uint8Array ? `base64:${Buffer.from(this[key]).toString('base64')}` : value;
}

writeFileSync(
  new URL('../swarm/wire/fixtures/petals.json', import.meta.url),
  `${JSON.stringify(recorded, toBase64, 2)}\n`,
);
await Promise.all([pythons.close(), swarm.close(), host.stop()]);
await models.remove();
