import assert from 'node:assert/strict';
import { createHmac, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { createConnection } from 'node:net';
import { MAX_HANDSHAKES_PER_HOST } from '#lib/swarm/net/handshakes.js';
import { connect, createHost, handshakesOf, prepareForLibp2p } from '#lib/swarm/net/host.js';
import { until } from '../../support/until.js';

prepareForLibp2p();
const [{ createLibp2p }, { tcp }, { tls }, { yamux }, { byteStream }] = await Promise.all(
  ['libp2p', '@libp2p/tcp', '@libp2p/tls', '@libp2p/yamux', '@libp2p/utils'].map((name) => import(name)),
);

describe("a swarm key's proof", () => {
  const swarmKey = randomBytes(32);
  let hosts, member, address, admitted;

  async function start(host) {
    hosts.push(await host);
    return hosts.at(-1);
  }

  beforeEach(async () => {
    [hosts, admitted] = [[], []];
    member = await start(createHost({ swarmKey, listen: ['127.0.0.1:0'] }));
    member.addEventListener('connection:open', ({ detail }) => admitted.push(detail.remotePeer.toString()));
    [address] = member.getMultiaddrs();
  });
  afterEach(() => Promise.all(hosts.map(async (host) => host.stop())));

  it('admits a peer with the same key', async () => {
    const peer = await start(createHost({ swarmKey: Buffer.from(swarmKey) }));
    await peer.services.ping.ping(address);
    assert.deepEqual(admitted, [peer.peerId.toString()]);
  });

  it('tells a peer with another key so', async () => {
    const peer = await start(createHost({ swarmKey: randomBytes(32) }));
    await assert.rejects(connect(peer, address), { code: 'PEER_UNREACHABLE', message: /it has another swarm key/ });
    assert.deepEqual(admitted, []);
  });

  it('keeps peers with and without a key apart, whichever dials', async () => {
    const peer = await start(createHost({ listen: ['127.0.0.1:0'] }));
    await assert.rejects(connect(peer, address), { code: 'PEER_UNREACHABLE' });
    await assert.rejects(connect(member, peer.getMultiaddrs()[0]), { code: 'PEER_UNREACHABLE' });
    assert.deepEqual(admitted, []);
  });

  it('is not held up by an outsider who opens sockets and says nothing', async () => {
    const port = Number(address.toString().split('/')[4]);
    const sockets = [];
    try {
      // One at a time, or the limit on new connections in a second would refuse them first.
      await until(() => {
        const open = () => createConnection({ host: '127.0.0.1', port, localAddress: '127.0.0.2' });
        sockets.push(
          open()
            .on('error', () => {})
            .resume(),
        );
        return handshakesOf(member) === MAX_HANDSHAKES_PER_HOST && sockets.some(({ destroyed }) => destroyed);
      }, 'the outsider to be refused');
      await (await start(createHost({ swarmKey }))).services.ping.ping(address);
    } finally {
      for (const socket of sockets) socket.destroy();
    }
    await until(() => handshakesOf(member) === 0, 'the sockets to close');
  });

  for (const [what, answer] of Object.entries({
    'a guess': () => randomBytes(32),
    'its own proof': (proof) => proof,
  })) {
    it(`refuses a peer that skips its own check, and answers with ${what}`, async () => {
      let proof;
      const careless = (components) => ({
        protocol: '/sepal/keyed-tls/1.0.0',
        async secureOutbound(stream, options) {
          const { connection } = await tls()(components).secureOutbound(stream, options);
          const bytes = byteStream(connection);
          const read = Buffer.from((await bytes.read({ bytes: 32 })).subarray());
          await bytes.write(answer(read));
          proof = read;
          // A member that took the answer would send its first frame.
          await Promise.race([once(connection, 'close'), once(connection, 'message')]);
          throw new Error('Done');
        },
      });
      const options = { transports: [tcp()], connectionEncrypters: [careless], streamMuxers: [yamux()] };
      const peer = await start(createLibp2p(options));
      await assert.rejects(peer.dial(address));
      assert.deepEqual(admitted, []);
      // It names both peers, so it is of no use on another connection.
      const lines = ['/sepal/keyed-tls/1.0.0', member.peerId, peer.peerId].join('\n');
      assert.deepEqual(proof, createHmac('sha256', swarmKey).update(lines).digest());
    });
  }
});
