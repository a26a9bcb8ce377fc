import assert from 'node:assert/strict';
import { swarmStatus } from 'sepal/swarm';
import { collectLinks } from '#lib/swarm/client/links.js';
import { renderStatus } from '#lib/cli/status.js';
import { hidden, RELAYS, useRelays } from '../relay/support.js';
import { Swarm } from '../support.js';

describe("the status of a swarm's links", () => {
  const swarm = new Swarm();
  afterEach(() => swarm.close());
  const startRelay = useRelays();

  it('has each pair once, with its shorter round trip, the relayed ones first', () => {
    const link = (peerId, roundTripMs, via) => ({ peerId, roundTripMs, via, address: peerId, isRelay: peerId === 'r' });
    const nodes = [
      { peerId: 'a', report: { links: [link('b', 9, 'r'), link('r', 30)] } },
      { peerId: 'b', report: { links: [link('a', 7, 'r')] } },
      { peerId: 'c' },
    ];
    const { links, relays } = collectLinks([link('a', 1)], nodes);
    assert.deepEqual(links.map(Object.values), [
      ['b', 'a', 7, 'r'],
      ['a', 'r', 30, undefined],
      [undefined, 'a', 1, undefined],
    ]);
    assert.deepEqual(relays, [{ peerId: 'r', address: 'r' }]);
  });

  it('is printed with the relays, and the memory that is missing', async () => {
    const relay = await startRelay();
    const node = await swarm.node('0:2', { join: relay.addresses, handlers: 1, ...(await hidden()) });
    const text = renderStatus(await swarmStatus({ join: relay.addresses, ...RELAYS }));
    const [relayId, nodeId] = [relay, node].map(({ peerId }) => peerId.slice(-8));
    assert.match(
      text,
      /^\d+ MB of memory is missing: add a machine that has about \d+ MB free, of which a node takes 70%\.$/m,
    );
    assert.match(text, new RegExp(`^${relayId} +- +relay .* /ip4/127.0.0.1/tcp/\\d+$`, 'm'));
    assert.match(text, new RegExp(`^here - ${nodeId} +[\\d.]+ ms +relayed by ${relayId}$`, 'm'));
    assert.match(text, new RegExp(`^${nodeId} - ${relayId} +[\\d.]+ ms +direct$`, 'm'));
  });
});
