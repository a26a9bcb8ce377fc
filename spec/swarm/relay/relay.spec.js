import assert from 'node:assert/strict';
import { SwarmRelay, swarmStatus } from 'sepal/swarm';
import { withoutPeerId } from '#lib/swarm/net/addresses.js';
import { writeSwarmKey } from '#lib/swarm/net/keys.js';
import { callUnary, serveUnary } from '#lib/swarm/net/unary.js';
import { until } from '../../support/until.js';
import { idsOf, membersOf, useFolder, useSwarm } from '../discovery/support.js';
import { LOCKSTEP, midAnswer, PROMPT, Swarm } from '../support.js';
import { hidden, RELAYS, useRelays, wayTo } from './support.js';

describe('a relay', () => {
  const swarm = useSwarm();
  const startRelay = useRelays();
  const path = useFolder();

  it('starts a swarm, and on loopback only introduces its members', async () => {
    const relay = await startRelay({ relaysOnLoopback: undefined });
    const join = relay.addresses;
    let changes = 0;
    relay.watchPeers(() => changes++);
    const early = await swarm.client({ join });
    const nodes = [await swarm.node({ join }), await swarm.node({ join })];
    await until(() => membersOf(early).length === 2, 'a client to hear of both');
    assert.deepEqual(membersOf(await swarm.client({ join })), idsOf(nodes));
    assert.deepEqual(
      relay
        .members()
        .map(({ peerId }) => peerId)
        .sort(),
      idsOf(nodes),
    );
    assert.deepEqual(nodes[1].peers(), [
      { peerId: relay.peerId, addresses: join, isRelay: true, dialable: true },
      { peerId: nodes[0].id, addresses: [nodes[0].address], isRelay: false, dialable: true },
    ]);
    await nodes[0].announceChange();
    assert.equal(changes, 2);
    assert.deepEqual(
      nodes.flatMap(({ logger }) => logger.lines.warn),
      [],
    );
    assert.deepEqual(
      nodes[0].host.getProtocols().filter((each) => each.includes('circuit')),
      [],
    );
    assert.equal(nodes[0].announcedLinks(), undefined);
    await assert.rejects(SwarmRelay.start({ petals: true }), { code: 'INVALID_ARGUMENT' });
  });

  it('connects those that cannot dial each other, under a key, and then holds nothing', async () => {
    const swarmKey = path('key');
    await writeSwarmKey(swarmKey);
    const relay = await startRelay({ swarmKey });
    const options = { join: relay.addresses, swarmKey, ...RELAYS };
    const a = await swarm.node({ ...options, ...(await hidden()) });
    const b = await swarm.node({ ...options, ...(await hidden()) });
    const client = await swarm.client(options);
    await until(() => wayTo(a, b), 'the other direction');
    assert.deepEqual([wayTo(a, b), wayTo(b, a), wayTo(client, a), wayTo(client, b)], Array(4).fill(relay.peerId));
    assert.equal(client.host.getConnections(a.host.peerId)[0].encryption, '/sepal/keyed-tls/1.0.0');
    await serveUnary(a.host, '/echo', (request) => request);
    const large = Buffer.alloc(3_000_000, 'sepal');
    const echoes = [client, b, b].map(({ host }) => callUnary(host, a.host.peerId, '/echo', large));
    for (const echo of await Promise.all(echoes)) assert.ok(large.equals(echo));
    assert.equal(relay.gauges().circuits, 3);
    await Promise.all([client.close(), b.close()]);
    await until(() => relay.gauges().circuits === 0, 'the circuits to end');
    assert.equal(relay.gauges().circuitBytes, 0);
  });

  it('can be any node that others can dial', async () => {
    const open = await swarm.node(RELAYS);
    const a = await swarm.node({ join: [open.address], ...(await hidden()) });
    assert.equal(wayTo(await swarm.client({ join: [open.address], ...RELAYS }), a), open.id);
  });

  it('is left for a direct connection, also one that only the far side can dial', async () => {
    const relay = await startRelay();
    const a = await swarm.node({ join: relay.addresses, ...(await hidden()) });
    const b = await swarm.node({ join: relay.addresses, ...RELAYS });
    await until(() => wayTo(a, b) === 'direct' && wayTo(b, a) === 'direct', 'a to dial back');
    assert.equal(b.host.getConnections(a.host.peerId).find(({ direct }) => direct).direction, 'inbound');
    assert.equal(relay.gauges().circuits, 1);
    const isUnused = async () => (await b.directory.refresh(), relay.gauges().circuits === 0);
    await until(isUnused, 'the relayed connection to be closed', 8_000);
    assert.equal(wayTo(b, a), 'direct');
  });

  it('is used when the address of a peer leads to another machine, which stays a member too', async () => {
    const relay = await startRelay();
    const neighbour = await swarm.node({ join: relay.addresses, ...RELAYS });
    const far = await swarm.node({ join: relay.addresses, ...RELAYS, announce: [withoutPeerId(neighbour.address)] });
    const client = await swarm.client({ join: [neighbour.address], ...RELAYS });
    assert.deepEqual(membersOf(client), idsOf([neighbour, far]));
    assert.deepEqual([wayTo(client, neighbour), wayTo(client, far) === 'direct'], ['direct', false]);
  });

  describe('under an answer', () => {
    const nodes = new Swarm();
    afterEach(() => nodes.close());

    it('carries the pushes, shows in the status, and can die while another is there', async () => {
      const relays = [await startRelay()];
      relays.push(await startRelay({ join: relays[0].addresses }));
      const join = relays[0].addresses;
      const [a, b] = [
        await nodes.node('0:3', { join, ...(await hidden()) }),
        await nodes.node('3:6', { join, ...(await hidden()) }),
      ];
      const client = await nodes.client({ join, ...RELAYS, ...LOCKSTEP });
      const ask = () => client.generate(PROMPT, { maxTokens: 24 });
      const whole = await midAnswer(ask(), 1, () => {});
      assert.ok(whole.pushesUsed > 0);

      const status = await swarmStatus({ join, ...RELAYS });
      const { links } = status.nodes[0].report;
      const isRelay = (id) => relays.some(({ peerId }) => peerId === id);
      assert.deepEqual(
        status.nodes.map(({ peerId, via }) => [peerId, isRelay(via)]),
        [
          [a.peerId, true],
          [b.peerId, true],
        ],
      );
      assert.deepEqual(links.map((link) => [link.isRelay, isRelay(link.via)]).sort(), [
        [false, true],
        [true, false],
        [true, false],
      ]);

      const cut = await midAnswer(ask(), 8, async () => {
        const { via } = (await client.status()).nodes[0];
        await relays.find(({ peerId }) => peerId === via).close();
      });
      assert.deepEqual(cut.tokenIds, whole.tokenIds);
      assert.ok(cut.failovers > 0);
      await nodes.atRest();
    });
  });
});
