import assert from 'node:assert/strict';
import { MB } from '#lib/limits.js';
import { connectionTo } from '#lib/swarm/net/connections.js';
import { dialAny } from '#lib/swarm/net/dial.js';
import { createHost, openStream } from '#lib/swarm/net/host.js';
import { partsOf } from '#lib/swarm/net/muxer.js';
import { RELAY_LIMITS, RelayService } from '#lib/swarm/net/relay-service.js';
import { HOP } from '#lib/swarm/wire/circuit.js';
import { until } from '../../support/until.js';
import { recordingLogger } from '../discovery/support.js';

const { signal } = new AbortController();

describe('the relay service', () => {
  const hosts = [];
  const strangers = new Set();
  let relay, service, logger;

  async function host(options) {
    hosts.push(await createHost({ usesRelays: true, listen: ['127.0.0.1:0'], ...options }));
    return hosts.at(-1);
  }

  async function start(limits) {
    relay = await host();
    logger = recordingLogger();
    service = new RelayService(relay, (peer) => !strangers.has(String(peer)), logger, { ...RELAY_LIMITS, ...limits });
    await service.start();
  }

  async function member(options) {
    const joined = await host(options);
    await joined.dial(relay.getMultiaddrs());
    await until(() => connectionTo(relay, joined.peerId), 'the relay to have the connection');
    return joined;
  }

  const through = (from, to) =>
    dialAny(from, [relay.getMultiaddrs()[0].encapsulate(`/p2p-circuit/p2p/${to.peerId}`)], signal);

  /** Opens streams that together have windows for `streams` × 256 kB, and fills them. Returns what arrives. */
  async function flood(from, to, streams, stall) {
    const got = { bytes: 0 };
    await to.handle(
      '/sink',
      (stream) => stream.addEventListener('message', ({ data }) => (got.bytes += data.byteLength)),
      {
        maxInboundStreams: streams,
      },
    );
    const connection = await through(from, to);
    const opened = await Promise.all(Array.from({ length: streams }, () => openStream(from, connection, '/sink')));
    stall();
    for (const { stream } of opened) stream.send(Buffer.alloc(MB / 4));
    return { got, connection };
  }

  afterEach(async () => {
    service.close();
    await Promise.all(hosts.splice(0).map((each) => each.stop()));
    assert.deepEqual(service.gauges(), { circuits: 0, circuitBytes: 0 });
  });

  it('relays only to members that are connected to it, and that listen', async () => {
    await start();
    const [a, b, stranger, client] = await Promise.all([member(), member(), member(), member({ listen: [] })]);
    strangers.add(String(stranger.peerId));
    await assert.rejects(through(a, stranger), { code: 'PEER_UNREACHABLE', message: /NO_RESERVATION/ });
    await assert.rejects(through(a, await host()), /NO_RESERVATION/);
    await assert.rejects(through(a, client), /CONNECTION_FAILED/);
    const relayed = await through(a, b);
    assert.deepEqual(
      [relayed.direct, relayed.limits, String(relayed.remotePeer)],
      [false, undefined, String(b.peerId)],
    );
    assert.equal(service.gauges().circuits, 1);
  });

  it('refuses connections past its limits, for one peer and for all, until one ends', async () => {
    await start({ maxCircuits: 3, maxCircuitsPerPeer: 2 });
    const [a, b, c, d] = await Promise.all([member(), member(), member(), member()]);
    const [first] = await Promise.all([through(a, b), through(a, c)]);
    await assert.rejects(through(a, d), /RESOURCE_LIMIT_EXCEEDED/);
    await through(b, c);
    await assert.rejects(through(c, d), /RESOURCE_LIMIT_EXCEEDED/);
    assert.match(
      logger.lines.warn.join('\n'),
      /^Refused to relay a connection: the limit is 3, and 2 for one member.*$/,
    );
    await first.close();
    await until(() => service.gauges().circuits === 2, 'a place');
    await through(a, d);
  });

  it('closes a stream that holds no request', async () => {
    await start();
    const a = await member();
    for (const bytes of [Buffer.of(2, 8, 0), Buffer.of(3, 255, 255, 255), Buffer.of(255, 255, 127)]) {
      const { stream } = await openStream(a, relay.peerId, HOP);
      stream.send(bytes);
      await until(() => stream.remoteWriteStatus === 'closed', 'the relay to close it');
    }
    await through(a, await member());
  });

  it('holds a sender back while its reader has stalled, and then delivers everything', async () => {
    await start();
    const [a, b] = await Promise.all([member(), member()]);
    const { socket } = partsOf(connectionTo(b, relay.peerId));
    const { got, connection } = await flood(a, b, 64, () => socket.pause());
    await until(() => service.gauges().circuitBytes > MB / 4, 'the relay to fill');
    // A round trip behind the data: what the sender was going to send has arrived.
    for (let trip = 0; trip < 20; trip++) await partsOf(connectionTo(a, relay.peerId)).muxer.ping();
    const { bytesRead } = partsOf(connectionTo(relay, a.peerId)).socket;
    assert.ok(bytesRead < 8 * MB, `It took ${bytesRead} bytes of 16 MB`);
    assert.ok(service.gauges().circuitBytes <= 5 * MB);
    socket.resume();
    await until(() => got.bytes === 16 * MB, 'all of it');
    assert.equal(connection.status, 'open');
  });

  it('cuts the connection that holds most when it holds too much, and keeps the others', async () => {
    await start({ maxBufferedBytes: MB / 4 });
    const [a, b, c] = await Promise.all([member(), member(), member()]);
    const other = await through(a, c);
    const { socket } = partsOf(connectionTo(b, relay.peerId));
    const { connection } = await flood(a, b, 64, () => socket.pause());
    await until(() => connection.status !== 'open', 'the cut');
    assert.deepEqual(service.gauges(), { circuits: 1, circuitBytes: 0 });
    assert.match(logger.lines.warn[0], /^Cut a relayed connection/);
    await partsOf(other).muxer.ping();
    socket.resume();
  });

  it('ends a connection at one end when the other is lost', async () => {
    await start();
    const [a, b] = await Promise.all([member(), member()]);
    const connection = await through(a, b);
    partsOf(connectionTo(b, relay.peerId)).socket.destroy();
    await until(() => connection.status !== 'open' && service.gauges().circuits === 0, 'the loss');
  });
});
