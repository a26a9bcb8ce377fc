import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { connect, createHost, prepareForLibp2p } from '#lib/swarm/net/host.js';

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

  for (const [what, answer] of Object.entries({
    'a guess': () => randomBytes(32),
    'its own proof': (proof) => proof,
  })) {
    it(`refuses a peer that skips its own check, and answers with ${what}`, async () => {
      let answered = false;
      const careless = (components) => ({
        protocol: '/sepal/keyed-tls/1.0.0',
        async secureOutbound(stream, options) {
          const { connection } = await tls()(components).secureOutbound(stream, options);
          const bytes = byteStream(connection);
          await bytes.write(answer(await bytes.read({ bytes: 32 })));
          answered = true;
          // A member that took the answer would send its first frame.
          await Promise.race([once(connection, 'close'), once(connection, 'message')]);
          throw new Error('Done');
        },
      });
      const options = { transports: [tcp()], connectionEncrypters: [careless], streamMuxers: [yamux()] };
      const peer = await start(createLibp2p(options));
      await assert.rejects(peer.dial(address));
      assert.deepEqual({ answered, admitted }, { answered: true, admitted: [] });
    });
  }
});
