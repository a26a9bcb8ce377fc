import assert from 'node:assert/strict';
import { readFile } from 'node:fs/promises';
import { multiaddr } from '@multiformats/multiaddr';
import { deferred } from '#lib/async.js';
import { withoutPeerId } from '#lib/swarm/net/addresses.js';
import { NOTICE } from '#lib/swarm/discovery/notices.js';
import { writeSwarmKey } from '#lib/swarm/net/keys.js';
import { callUnary, serveUnary } from '#lib/swarm/net/unary.js';
import { until } from '../../support/until.js';
import { idsOf, membersOf, recordingLogger, useFolder, useSwarm } from './support.js';

const OTHER = { model: 'other', identity: 'xyz' };
const timesAsked = (node, { host }) => node.askedBy.filter((peerId) => peerId === String(host.peerId)).length;

describe('a network', () => {
  const swarm = useSwarm();
  const path = useFolder();

  it('finds every node from any one address, also after the first has left', async () => {
    const first = await swarm.node();
    const rest = await Promise.all([1, 2].map(() => swarm.node({ join: [first.address] })));
    await Promise.all(rest.map((node) => node.announceChange()));
    assert.deepEqual(membersOf(rest[0]), idsOf([first, rest[1]]));
    await first.close();
    const late = await swarm.node({ join: [rest[1].address] });
    assert.deepEqual(membersOf(late), idsOf(rest));
    await late.announceChange();
    assert.deepEqual(membersOf(await swarm.client({ join: [rest[0].address] })), idsOf([...rest, late]));
  });

  it('tells a client of a node that joins later, of its changes and of its leaving', async () => {
    const first = await swarm.node();
    const client = await swarm.client({ join: [first.address] });
    const second = await swarm.node({ join: [first.address] });
    const seen = () => client.directory.members().find(({ peerId }) => peerId === second.id);
    await until(seen, 'the new node, before any poll', 8_000);
    second.says.state = 'online';
    await second.announceChange();
    assert.equal(seen().state, 'online');
    assert.equal(seen().address, second.address);
    await second.close();
    await until(() => !seen(), 'it to leave, before any poll', 8_000);
    assert.equal(client.directory.unusableNodes()[0].last.state, 'online');
  });

  it('does not depend on the order of starts, and counts a node that restarts once', async () => {
    const gone = await swarm.node({ identity: path('id') });
    const listen = [withoutPeerId(gone.address)];
    await gone.close();
    await assert.rejects(swarm.client({ join: listen }), {
      code: 'PEER_UNREACHABLE',
      message: /ECONNREFUSED.*--swarm-key/,
    });
    const early = await swarm.node({ join: listen });
    assert.match(early.logger.lines.warn[0], /No peers yet/);

    for (const [freeKvBytes, identity] of [path('id'), path('id'), undefined].entries()) {
      const node = await swarm.node({ listen, identity, says: { freeKvBytes } });
      assert.equal(node.id === gone.id, identity !== undefined);
      await until(() => early.directory.members()[0]?.freeKvBytes === freeKvBytes, 'a redial');
      assert.deepEqual([membersOf(early), early.directory.unusableNodes()], [[node.id], []]);
      await until(() => membersOf(node).includes(early.id), 'the other direction');
      assert.equal(node.directory.members()[0].address, early.address);
      await node.close();
    }
  });

  it('refreshes past a frozen node, whose late reply never follows a newer one', async () => {
    const frozen = await swarm.node();
    const quick = await swarm.node({ join: [frozen.address] });
    const client = await swarm.client({ join: [quick.address] });
    const { directory } = client;
    const kvOf = ({ id }) => directory.members().find(({ peerId }) => peerId === id).freeKvBytes;
    const events = [];
    directory.watch(() => events.push(`${kvOf(quick)} ${kvOf(frozen)}`));
    const thaw = deferred();
    frozen.hold = thaw.promise;
    quick.says.freeKvBytes = frozen.says.freeKvBytes = 1;
    const before = timesAsked(quick, client);
    await Promise.all(Array.from({ length: 20 }, () => directory.refresh()));
    assert.deepEqual(events, ['1 0']);
    assert.equal(timesAsked(quick, client), before + 1);

    frozen.hold = Promise.resolve();
    frozen.says.freeKvBytes = 2;
    const refreshed = directory.refresh();
    await until(() => events.length > 1, 'the quick node');
    thaw.resolve();
    await refreshed;
    assert.equal(kvOf(frozen), 2);
    assert.deepEqual(
      events,
      [...events].sort((a, b) => a.localeCompare(b)),
    );
    assert.ok(directory.members().every(({ roundTripMs }) => roundTripMs > 0));
  });

  it('refuses another model or version at an address that was given, with one error and one call', async () => {
    const other = await swarm.node({ model: OTHER });
    const logger = recordingLogger();
    await assert.rejects(swarm.node({ join: [other.address], logger }), {
      code: 'MODEL_MISMATCH',
      message: /serves other, not tiny/,
    });
    assert.equal(other.askedBy.length, 1);
    assert.deepEqual(logger.lines.warn, []);
    assert.deepEqual(membersOf(await swarm.client({ join: [other.address] }, {})), [other.id]);
    const newer = await swarm.node({ extras: { sepal_protocol: 99 } });
    await assert.rejects(swarm.client({ join: [newer.address] }), { code: 'VERSION_MISMATCH', status: 426 });
  });

  it('marks a node of another model that it meets, and neither asks it again nor names it', async () => {
    const [node, other] = await Promise.all([swarm.node(), swarm.node({ model: OTHER })]);
    await other.host.dial(multiaddr(node.address));
    await until(() => node.logger.lines.warn.length > 0, 'the warning');
    await node.directory.refresh();
    await node.announceChange();
    assert.match(node.directory.unusableNodes()[0].reason, /serves other, not tiny/);
    assert.deepEqual([timesAsked(other, node), node.logger.lines.warn.length], [1, 1]);
    assert.deepEqual(membersOf(await swarm.client({ join: [node.address] }, {})), [node.id]);
  });

  it('dials nothing but loopback from loopback', async () => {
    const node = await swarm.node();
    assert.equal(node.loopbackOnly, true);
    assert.match(node.logger.lines.info.at(-1), new RegExp(`sepal serve tiny --join ${node.address} `));
    // The gater refuses all but 127.0.0.0/8 and ::1 as written, so a name tests it and stays on this machine.
    const byName = multiaddr(node.address.replace('/ip4/127.0.0.1/', '/dns4/localhost/'));
    const other = await swarm.node();
    await assert.rejects(other.host.dial(byName), { name: 'DialDeniedError' });
  });

  it('shows a node that it cannot dial at the address that it announces', async () => {
    const first = await swarm.node();
    const gone = await swarm.node();
    await gone.close();
    const announce = [withoutPeerId(gone.address)];
    const hidden = await swarm.node({ join: [first.address], listen: ['127.0.0.1:0'], announce });
    assert.deepEqual(membersOf(first), [hidden.id]);
    const [unusable] = (await swarm.client({ join: [first.address] })).directory.unusableNodes();
    assert.deepEqual([unusable.peerId, unusable.addresses], [hidden.id, announce]);
    assert.match(unusable.reason, /Cannot reach/);
  });

  it('keeps nothing of a client: no records, no bad notice, and no entry once it has left', async () => {
    const node = await swarm.node();
    const client = await swarm.client({ join: [node.address] });
    await assert.rejects(callUnary(client.host, node.host.peerId, NOTICE, Buffer.from('a\n/unix/b')), {
      code: 'BAD_MESSAGE',
    });
    assert.deepEqual(Object.keys(node.host.services.dht.rpc.handlers).sort(), [
      'FIND_NODE',
      'GET_PROVIDERS',
      'GET_VALUE',
      'PING',
    ]);
    await until(() => node.host.peerStore.has(client.host.peerId), 'identify');
    await client.close();
    await until(async () => !(await node.host.peerStore.has(client.host.peerId)), 'the peer store to let go');
    assert.deepEqual(
      Object.entries(node.gauges()).filter(([, value]) => value !== 0),
      [],
    );
  });

  it("keeps no node in the DHT's list of closest peers, which lets none go", async () => {
    const node = await swarm.node();
    const other = await swarm.node({ join: [node.address] });
    const { newPeers } = node.host.services.dht.routingTable.closestPeerTagger;
    await newPeers.add({ id: other.host.peerId, multiaddrs: [] });
    assert.deepEqual(newPeers.peers, []);
  });

  it('admits only those with its key, and carries large messages under it', async () => {
    const swarmKey = path('key');
    await Promise.all([writeSwarmKey(swarmKey), writeSwarmKey(path('wrong'))]);
    const node = await swarm.node({ swarmKey });
    const outsider = (key) =>
      assert.rejects(swarm.client({ join: [node.address], swarmKey: key }), {
        code: 'PEER_UNREACHABLE',
        message: /--swarm-key/,
      });
    const refused = Promise.all([outsider(undefined), outsider(path('wrong'))]);
    const client = await swarm.client({ join: [node.address], swarmKey });
    await serveUnary(node.host, '/echo', (request) => request);
    const large = Buffer.alloc(1_000_000, 'sepal');
    assert.ok(large.equals(await callUnary(client.host, node.host.peerId, '/echo', large)));
    const secret = (await readFile(swarmKey, 'utf8')).split('\n')[2];
    assert.ok(!JSON.stringify(node.logger.lines).includes(secret));
    // With a wrong key both sides may wait for bytes that never come. The outsiders have had longer than the insider.
    await node.close();
    await refused;
    assert.deepEqual(new Set(node.askedBy), new Set([String(client.host.peerId)]));
  });
});
