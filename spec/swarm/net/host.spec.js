import assert from 'node:assert/strict';
import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { createHost, openStream, STREAM_LIMITS } from '#lib/swarm/net/host.js';
import { survivorsNow } from '../../support/hooks.js';
import { useHosts } from '../../support/hosts.js';
import { until } from '../../support/until.js';

describe('a host', () => {
  const hosts = useHosts();

  it('listens and dials nowhere by default', () => {
    assert.deepEqual([hosts.client.getMultiaddrs(), hosts.client.getDialQueue()], [[], []]);
    assert.match(hosts.address.toString(), /^\/ip4\/127\.0\.0\.1\/tcp\/\d+\/p2p\/12D3/);
  });

  it('connects with yamux, identify and ping, and no delay on either socket', async () => {
    const sockets = [];
    const seen = ({ socket }) => sockets.push(socket);
    const channels = ['net.client.socket', 'net.server.socket'];
    for (const name of channels) subscribe(name, seen);
    const connection = await hosts.client.dial(hosts.address);
    for (const name of channels) unsubscribe(name, seen);

    const noDelay = Object.getOwnPropertySymbols(sockets[0]).find((key) => key.description === 'kSetNoDelay');
    assert.deepEqual(
      sockets.map((socket) => socket[noDelay]),
      [true, true],
    );
    assert.equal(connection.multiplexer, '/yamux/1.0.0');
    const protocols = async () => (await hosts.client.peerStore.get(hosts.server.peerId)).protocols;
    await until(async () => (await protocols()).includes('/ipfs/ping/1.0.0'), 'identify');
  });

  it('admits many peers from one address at once', async () => {
    const clients = await Promise.all(Array.from({ length: 12 }, () => createHost()));
    try {
      await Promise.all(clients.map((client) => client.dial(hosts.address)));
      await until(() => hosts.server.getPeers().length === 12, 'twelve peers');
    } finally {
      await Promise.all(clients.map(async (client) => client.stop()));
    }
  });

  it('clears the timers that libp2p would leave running after a stop', async () => {
    await hosts.client.dial(hosts.address);
    await Promise.all([hosts.client.stop(), hosts.server.stop()]);
    // Its queues announce that they are empty a millisecond later. The check after this spec waits for those.
    const lingering = survivorsNow().filter((survivor) => /address-manager|rate-limiter/.test(survivor));
    assert.deepEqual(lingering, []);
  });

  it('stops with no warning while many streams are still writing', async () => {
    const warnings = [];
    const seen = (warning) => warnings.push(warning.message);
    process.on('warning', seen);
    try {
      await hosts.server.handle('/unread', (stream) => stream.pause(), STREAM_LIMITS);
      for (let i = 0; i < 12; i++) {
        const { stream } = await openStream(hosts.client, hosts.address, '/unread');
        stream.send(new Uint8Array(1_000_000));
      }
      await hosts.client.stop();
    } finally {
      process.off('warning', seen);
    }
    assert.deepEqual(warnings, []);
  });

  it('says in one line that its port is taken, and keeps none of its other ports', async () => {
    const taken = hosts.address.toString().replace(/\/p2p.*/, '');
    const message = /^Cannot listen on .*EADDRINUSE.*$/;
    await assert.rejects(createHost({ listen: ['127.0.0.1:0', taken] }), { code: 'LISTEN_FAILED', message });
  });

  it('tells an unknown protocol from a peer that is gone', async () => {
    await assert.rejects(openStream(hosts.client, hosts.address, '/none'), { code: 'UNSUPPORTED_PROTOCOL' });
    await hosts.server.stop();
    await assert.rejects(openStream(hosts.client, hosts.address, '/none'), { code: 'PEER_UNREACHABLE' });
  });
});
