import { FrameStream } from '#lib/swarm/net/frame-stream.js';
import { createHost, STREAM_LIMITS } from '#lib/swarm/net/host.js';
import { Dht, unixNow } from '#lib/petals/discovery/dht.js';
import { writeEntries } from '#lib/petals/discovery/servers.js';
import { serveUnary } from '#lib/swarm/net/unary.js';
import { encodeInfo } from '#lib/swarm/wire/info.js';
import { decodeRequest, decodeResponse, encodeRequest, encodeResponse } from '#lib/petals/wire/expert.js';
import { pack, unpackMap } from '#lib/swarm/wire/msgpack.js';
import { RPC_INFERENCE, RPC_PUSH } from '#lib/petals/wire/protocols.js';
import { RPC_INFO } from '#lib/swarm/wire/protocols.js';
import { until } from '../support/until.js';
import { RawPeer } from './raw-peer.js';
import { range } from '../swarm/support.js';

/**
 * Behaves as a server of Petals 2.2.0 does: it runs each new `step_id` in the order of arrival, never rewinds, and
 * puts no metadata in a reply. `engine` is a node that does its arithmetic.
 */
export async function mockPython(blocks, engine, join) {
  const host = await createHost({ listen: ['127.0.0.1:0'] });
  const stop = new AbortController();
  const sessions = new Map();
  const mock = {
    peerId: String(host.peerId),
    keys: new Set(),
    pushesRun: 0,
    /** The `max_length` of each session so far. */
    capacities: [],
    /** While this is set, a client's copy waits until a push has run. */
    awaitsPush: false,
    close: () => Promise.resolve(stop.abort()).then(() => host.stop()),
  };

  async function serve(frames) {
    const inner = (await new RawPeer(host, engine).stream()).frames;
    const seen = new Set();
    let queue = Promise.resolve();
    async function run({ uid, tensors }, { step_id, max_length, pushed }) {
      if (step_id !== undefined && seen.has(step_id)) return;
      seen.add(step_id);
      if (pushed) mock.pushesRun++;
      await inner.write(encodeRequest({ uid, tensors, metadata: pack({ max_length }) }));
      await frames.write(encodeResponse({ tensors: decodeResponse(await inner.read()).tensors }));
    }
    const take = (...step) => void (queue = queue.then(() => run(...step)).catch((error) => frames.fail(error)));
    try {
      for await (const frame of frames) {
        if (frame.length === 0) break;
        const [request, metadata] = read(frame);
        if (metadata.session_id) sessions.set(metadata.session_id, take);
        if (metadata.max_length) mock.capacities.push(metadata.max_length);
        if (mock.awaitsPush && metadata.step_id) await until(() => mock.pushesRun > 0, 'a push');
        take(request, metadata);
      }
    } finally {
      inner.abort();
      await frames.close();
    }
  }

  function read(frame) {
    const request = decodeRequest(frame);
    const metadata = unpackMap('metadata', request.metadata);
    for (const key of Object.keys(metadata)) mock.keys.add(key);
    return [request, metadata];
  }

  const onStream = (stream) => void serve(new FrameStream(stream, { maxFrameBytes: 2 ** 24 })).catch(() => {});
  await host.handle(RPC_INFERENCE, onStream, STREAM_LIMITS);
  await serveUnary(host, RPC_INFO, () => encodeInfo({ version: 'mock', cacheTokensAvailable: 1e6 }));
  await serveUnary(host, RPC_PUSH, (frame) => {
    const [request, metadata] = read(frame);
    sessions.get(metadata.session_id)?.(request, metadata);
    return new Uint8Array();
  });

  const dht = new Dht(host, stop.signal);
  await dht.serve();
  await dht.ping((await host.dial(new RawPeer(host, join).address)).remotePeer);
  const self = { peerId: mock.peerId, model: 'tiny', prefix: 'tiny-hf', modelBlocks: 6, freeKvBytes: 1e6, kvBytes: 1 };
  await dht.store(writeEntries({ ...self, state: 'online', blocks: range(blocks) }, undefined, unixNow() + 60));
  return mock;
}
