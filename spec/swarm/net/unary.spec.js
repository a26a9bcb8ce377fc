import assert from 'node:assert/strict';
import { getEventListeners } from 'node:events';
import { deferred } from '#lib/async.js';
import { SepalError } from '#lib/errors.js';
import { FrameStream } from '#lib/swarm/net/frame-stream.js';
import { openStream } from '#lib/swarm/net/host.js';
import { callUnary, serveUnary } from '#lib/swarm/net/unary.js';
import { decodeCall, encodeReply, MAX_UNARY_BYTES } from '#lib/swarm/wire/envelope.js';
import { UNARY_FRAMING } from '#lib/swarm/wire/frames.js';
import { RPC_INFO } from '#lib/swarm/wire/protocols.js';
import { hex } from '../../support/bytes.js';
import { streamsOf, useHosts } from '../../support/hosts.js';
import { until } from '../../support/until.js';

describe('unary calls', () => {
  const hosts = useHosts();
  const serve = (handler, options) => serveUnary(hosts.server, RPC_INFO, handler, options);
  const call = (request = hex(''), options) => callUnary(hosts.client, hosts.address, RPC_INFO, request, options);
  const streamsEnd = () =>
    until(() => [hosts.client, hosts.server].every((host) => streamsOf(host, RPC_INFO).length === 0), 'streams to end');

  /** Serves a handler that never answers, and resolves `started` with its signal. */
  async function serveStuck(options) {
    const started = deferred();
    await serve((_, { signal }) => new Promise(() => started.resolve(signal)), options);
    return { started: started.promise };
  }

  it('run 200 at once on a new connection, and leave no stream or listener', async () => {
    const all = deferred();
    const callers = [];
    await serve(async (request, { peer }) => {
      if (callers.push(peer.toString()) === 200) all.resolve();
      await all.promise;
      return request;
    });
    const { signal } = new AbortController();
    const requests = Array.from({ length: 200 }, (_, i) => new Uint8Array(i).fill(i));
    assert.deepEqual(await Promise.all(requests.map((request) => call(request, { signal }))), requests);
    assert.deepEqual(new Set(callers), new Set([hosts.client.peerId.toString()]));
    assert.equal(getEventListeners(signal, 'abort').length, 0);
    await streamsEnd();
  });

  it("carry a handler's error", async () => {
    await serve(() => {
      throw new SepalError('TOO_MANY_SESSIONS', 'full', { retryAfterMs: 7 });
    });
    await assert.rejects(call(), { code: 'TOO_MANY_SESSIONS', status: 429, retryAfterMs: 7, message: 'full' });
    await streamsEnd();
  });

  it('take nearly 4 MiB each way, and refuse more by name', async () => {
    await serve((request) => (request.length > 0 ? request : new Uint8Array(MAX_UNARY_BYTES)));
    assert.equal((await call(new Uint8Array(MAX_UNARY_BYTES - 200))).length, MAX_UNARY_BYTES - 200);
    await assert.rejects(call(new Uint8Array(MAX_UNARY_BYTES)), { code: 'PAYLOAD_TOO_LARGE' });
    await assert.rejects(call(), { code: 'PAYLOAD_TOO_LARGE' });
    await streamsEnd();
  });

  it("cancel the handler with the caller's signal", async () => {
    const { started } = await serveStuck();
    const stop = new AbortController();
    const calling = assert.rejects(call(undefined, { signal: stop.signal }), { code: 'CALL_ABORTED' });
    const signal = await started;
    assert.equal(signal.aborted, false);
    stop.abort();
    await Promise.all([calling, until(() => signal.aborted, "the handler's signal"), streamsEnd()]);
    await assert.rejects(call(undefined, { signal: stop.signal }), { code: 'CALL_ABORTED' });
  });

  it("end at the caller's timeout", async () => {
    await serveStuck();
    await hosts.client.dial(hosts.address);
    await assert.rejects(call(undefined, { timeoutMs: 40 }), { code: 'PEER_TIMEOUT', message: /within 40 ms/ });
    await streamsEnd();
  });

  it("end at the server's timeout, although the handler ignores it", async () => {
    await serveStuck({ timeoutMs: 50 });
    // On a loaded machine the time can be up before the request is read, and then no reason can be sent.
    await assert.rejects(call(), { message: /within 50 ms|without a reply/ });
    await streamsEnd();
  });

  it('fail when the server stops', async () => {
    const { started } = await serveStuck();
    const calling = assert.rejects(call(), { code: 'PEER_LOST' });
    await started;
    await Promise.all([hosts.server.stop(), calling]);
  });

  it('reset a caller that sends a bad envelope, and go on serving', async () => {
    await serve((request) => request);
    for (const bytes of ['02 ffff', 'ffffffff0f']) {
      const { stream } = await openStream(hosts.client, hosts.address, RPC_INFO);
      stream.send(hex(bytes));
      await until(() => stream.status === 'reset', 'the reset');
    }
    assert.deepEqual(await call(hex('01')), hex('01'));
  });

  it("send what Python needs, and read Python's errors and a reply to another call", async () => {
    const calls = [];
    await hosts.server.handle(RPC_INFO, async (stream) => {
      const frames = new FrameStream(stream, { framing: UNARY_FRAMING, maxFrameBytes: 1_000 });
      const { callId, peer, protocol } = decodeCall(await frames.read());
      const first = calls.push([peer, protocol, frames.signal.aborted]) === 1;
      await frames.write(encodeReply({ callId: first ? callId : new Uint8Array(16), error: "KeyError('x')" }));
      await frames.close();
    });
    await assert.rejects(call(), { code: 'PEER_ERROR', status: 502, message: /KeyError\('x'\)/ });
    await assert.rejects(call(), { code: 'BAD_MESSAGE', message: /another call's id/ });
    assert.deepEqual(calls[0], [hosts.server.peerId.toMultihash().bytes, RPC_INFO, false]);
  });
});
