import assert from 'node:assert/strict';
import { createHost } from '#lib/swarm/net/host.js';
import { Dht, unixNow } from '#lib/petals/discovery/dht.js';
import { PetalsOverlay } from '#lib/petals/discovery/overlay.js';
import { startNetwork } from '#lib/swarm/discovery/network.js';
import { pack } from '#lib/swarm/wire/msgpack.js';

describe("hivemind's DHT", () => {
  it('finds a record through nodes that only name the next, also after its writer has gone', async () => {
    const hosts = await Promise.all([0, 1, 2, 3].map(() => createHost({ listen: ['127.0.0.1:0'] })));
    const stop = new AbortController();
    try {
      // In a swarm, Kademlia knows the addresses.
      const learn = (host, other) => host.peerStore.merge(other.peerId, { multiaddrs: other.getMultiaddrs() });
      await Promise.all(hosts.flatMap((host, i) => hosts.slice(i + 1).map((other) => learn(host, other))));
      const nodes = hosts.map((host) => new Dht(host, stop.signal));
      const [reader, near, holder, writer] = nodes;
      await Promise.all(nodes.slice(1).map((node) => node.serve()));
      const entry = { subkey: 'a', value: new Uint8Array(pack('b')), expiresAt: unixNow() + 60 };
      await holder.ping(hosts[3].peerId);
      await writer.store(new Map([['key', entry]]));
      await hosts[3].stop();
      await near.ping(hosts[2].peerId);
      await reader.ping(hosts[1].peerId);

      assert.deepEqual(await reader.find(['key', 'other']), [[entry], []]);
      assert.deepEqual(reader.gauges(), { dhtContacts: 2, dhtShunned: 1, dhtRecordBytes: 0, dhtCalls: 0 });
      assert.deepEqual([near.gauges().dhtRecordBytes, near.knows(hosts[0].peerId)], [0, false]);
    } finally {
      stop.abort();
      await Promise.all(hosts.map(async (host) => host.stop()));
    }
  });

  it('has a Kademlia that keeps no list of closest peers, which would let none go', async () => {
    const network = await startNetwork({ petals: true }, { serves: true }, (...args) => PetalsOverlay.load(...args));
    try {
      const { newPeers } = network.host.services.overlay.routingTable.closestPeerTagger;
      await newPeers.add({ id: network.host.peerId, multiaddrs: [] });
      assert.deepEqual(newPeers.peers, []);
    } finally {
      await network.close();
    }
  });
});
