import assert from 'node:assert/strict';
import { deferred } from '#lib/async.js';
import { SepalError } from '#lib/errors.js';
import { MB } from '#lib/limits.js';
import { FrameStream } from '#lib/swarm/net/frame-stream.js';
import { MAX_STREAM_WINDOW_BYTES, openStream, STREAM_LIMITS } from '#lib/swarm/net/host.js';
import { hex } from '../../support/bytes.js';
import { streamsOf, useHosts } from '../../support/hosts.js';
import { until } from '../../support/until.js';

const PROTOCOL = 'Spec.rpc_frames';

describe('FrameStream', () => {
  const hosts = useHosts();

  async function connect(options) {
    const wrap = (stream) => new FrameStream(stream, { maxFrameBytes: 32 * MB, ...options });
    const accepted = deferred();
    await hosts.server.handle(PROTOCOL, (stream) => accepted.resolve(wrap(stream)), STREAM_LIMITS);
    const { stream } = await openStream(hosts.client, hosts.address, PROTOCOL);
    return { caller: wrap(stream), callee: await accepted.promise, stream };
  }

  async function released(...ends) {
    await Promise.all(ends.map((end) => end.closed));
    assert.deepEqual([streamsOf(hosts.client, PROTOCOL).length, streamsOf(hosts.server, PROTOCOL).length], [0, 0]);
  }

  async function readAll(frames) {
    const payloads = [];
    for await (const payload of frames) payloads.push(payload);
    return payloads;
  }

  /** A new stream's round trip, after which whatever the connection was free to carry has arrived. */
  const roundTrip = () => assert.rejects(openStream(hosts.client, hosts.address, '/none'));

  it('carries frames both ways, a small one as one write, and ends as Petals does', async () => {
    const { caller, callee, stream } = await connect();
    const writes = [];
    const send = stream.send.bind(stream);
    stream.send = (bytes) => writes.push(new Uint8Array(bytes)) && send(bytes);
    await Promise.all([caller.write(hex('07')), caller.write(hex('')), caller.writeEnd()]);
    assert.deepEqual(writes, ['00 0000000000000001 07', '00 0000000000000000', '01 0000000000000000'].map(hex));
    assert.deepEqual(await readAll(callee), [hex('07'), hex('')]);
    assert.equal(callee.signal.aborted, false);

    await callee.write(hex('08'));
    void callee.close();
    assert.deepEqual(await readAll(caller), [hex('08')]);
    await caller.close();
    await released(caller, callee);
    await assert.rejects(caller.write(hex('09')), { code: 'STREAM_CLOSED' });
  });

  it('carries large frames in both directions at once', async () => {
    const { caller, callee } = await connect();
    const payload = Buffer.alloc(19 * MB, 'seven b');
    const exchange = async (end) => {
      for (let round = 0; round < 2; round++) {
        const [, got] = await Promise.all([end.write(payload), end.read()]);
        assert.ok(payload.equals(got));
      }
    };
    await Promise.all([exchange(caller), exchange(callee)]);
  });

  it('holds the writer back each time the reader stalls, and loses nothing', async () => {
    const { caller, callee } = await connect();
    const [count, size] = [160, MB / 4];
    let written = 0;
    const writing = (async () => {
      for (; written < count; written++) await caller.write(new Uint8Array(size).fill(written));
    })();
    for (let read = 0; read < count; read++) {
      // The later stalls of each three come just after a resume.
      if (read % 60 < 3) {
        for (let before; before !== written; await roundTrip()) before = written;
        const ahead = (written - read) * size;
        assert.ok(ahead <= 3 * MAX_STREAM_WINDOW_BYTES, `the writer is ${ahead} bytes ahead`);
        assert.ok(callee.unreadBytes <= 3 * MAX_STREAM_WINDOW_BYTES && caller.unsentBytes <= size + 9);
      }
      assert.equal((await callee.read()).at(-1), read);
    }
    await writing;
  });

  it('refuses writes that pile up, and rejects those that wait when the peer resets', async () => {
    const { caller, callee } = await connect({ maxFrameBytes: MB });
    const writes = Promise.allSettled([1, 2, 3].map(() => caller.write(new Uint8Array(MB))));
    callee.abort();
    const codes = (await writes).map(({ reason }) => reason.code);
    assert.deepEqual(codes, ['PEER_LOST', 'PEER_LOST', 'TOO_MANY_SENDS']);
    await released(caller, callee);
  });

  it('delivers an error frame as a SepalError, after the replies before it', async () => {
    const { caller, callee } = await connect();
    await callee.write(hex('01'));
    void callee.fail(new SepalError('TOO_MANY_SESSIONS', 'full', { retryAfterMs: 5 }));
    assert.deepEqual(await caller.read(), hex('01'));
    await assert.rejects(caller.read(), { code: 'TOO_MANY_SESSIONS', status: 429, retryAfterMs: 5, message: 'full' });
    await caller.close();
    await released(caller, callee);
  });

  it('refuses a frame over the limit, and can tell the peer why', async () => {
    const { caller, callee } = await connect({ maxFrameBytes: 1_000 });
    const writing = caller.write(new Uint8Array(6 * MB));
    void callee.read().catch((error) => callee.fail(error));
    await assert.rejects(caller.read(), { code: 'PAYLOAD_TOO_LARGE', message: /6291456 bytes .* 1000/ });
    await writing;
    assert.equal(callee.unreadBytes, 0);
  });

  it('reports a stream that ends inside a frame', async () => {
    const { callee, stream } = await connect();
    stream.send(hex('00 0000000000000005 01'));
    await stream.close();
    await assert.rejects(callee.read(), { code: 'BAD_MESSAGE', message: /after 1 of its 5 bytes/ });
  });

  for (const { how, leave, code } of [
    { how: 'closes', leave: (caller) => void caller.close(), code: 'STREAM_CLOSED' },
    { how: 'resets', leave: (caller) => caller.abort(), code: 'PEER_LOST' },
    {
      how: 'loses its connection',
      leave: () => hosts.client.getConnections()[0].abort(new Error()),
      code: 'PEER_LOST',
    },
  ]) {
    it(`learns that the peer ${how} while paused, and keeps the frames that came before`, async () => {
      const { caller, callee } = await connect();
      for (let i = 1; i <= 3; i++) {
        await caller.write(new Uint8Array(70_000));
        await until(() => callee.unreadBytes === i * 70_009, `frame ${i}`);
      }
      assert.equal(streamsOf(hosts.server, PROTOCOL)[0].readStatus, 'paused');
      leave(caller);
      await until(() => callee.signal.aborted, 'the signal');
      assert.equal(callee.signal.reason.code, code);
      for (let i = 0; i < 3; i++) assert.equal((await callee.read()).length, 70_000);
      if (code === 'PEER_LOST') await assert.rejects(callee.read(), { code });
      else assert.equal(await callee.read(), undefined);
      await callee.close();
      await released(caller, callee);
    });
  }

  it('reads a stream that the peer had closed before it was wrapped', async () => {
    const accepted = deferred();
    await hosts.server.handle(PROTOCOL, accepted.resolve);
    const { stream } = await openStream(hosts.client, hosts.address, PROTOCOL);
    stream.send(hex('00 0000000000000001 07'));
    await stream.close();
    const inbound = await accepted.promise;
    await until(() => inbound.remoteWriteStatus === 'closed', 'the close');
    const callee = new FrameStream(inbound, { maxFrameBytes: 1 });
    assert.deepEqual(await readAll(callee), [hex('07')]);
    assert.equal(callee.signal.reason.code, 'STREAM_CLOSED');
  });

  it('aborts a close that the peer holds up', async () => {
    const { caller, callee } = await connect({ closeTimeoutMs: 20 });
    const writing = assert.rejects(caller.write(new Uint8Array(20 * MB)), { code: 'PEER_TIMEOUT' });
    await Promise.all([caller.close(), caller.close(), writing]);
    await released(caller, callee);
  });

  it('ends a waiting read on close or abort, and takes one read at a time', async () => {
    const { caller, callee } = await connect();
    const reads = [callee.read(), assert.rejects(caller.read(), { code: 'CALL_ABORTED' })];
    await assert.rejects(callee.read(), /already being read/);
    void callee.close();
    caller.abort();
    assert.deepEqual(await Promise.all(reads), [undefined, undefined]);
    await released(caller, callee);
  });
});
