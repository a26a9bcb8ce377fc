import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer } from 'node:net';
import { FORGET_MS, POLL_MS } from '#lib/swarm/discovery/table.js';
import { withoutPeerId } from '#lib/swarm/net/addresses.js';
import { until } from '../../support/until.js';
import { RELAYS } from '../relay/support.js';
import { idsOf, membersOf, useFolder, useSwarm } from './support.js';

describe('remembered addresses', () => {
  const swarm = useSwarm();
  const pathOf = useFolder();

  async function goneAddress() {
    const node = await swarm.node();
    await node.close();
    return node.address;
  }

  it('find the swarm from the one that answers, and say nothing of the others, nor wait for them', async () => {
    const sockets = [];
    const mute = createServer((socket) => sockets.push(socket.resume())).listen(0, '127.0.0.1');
    await once(mute, 'listening');
    try {
      const first = await swarm.node();
      const second = await swarm.node({ join: [first.address] });
      const other = await swarm.node({ model: { model: 'other', identity: 'xyz' } });
      const remembered = [`127.0.0.1:${mute.address().port}`, await goneAddress(), other.address, second.address];
      const node = await swarm.node({ remembered });
      assert.deepEqual(membersOf(node), idsOf([first, second]));
      assert.deepEqual(
        sockets.map(({ destroyed }) => destroyed),
        [false],
        'That dial has not timed out yet',
      );
      await until(
        () => node.directory.unusableNodes().some(({ reason }) => /serves other/.test(reason)),
        'the mismatch',
      );
      assert.deepEqual(node.logger.lines.warn, []);
    } finally {
      for (const socket of sockets) socket.destroy();
      mute.close();
    }
  });

  it('give one warning or error if none answers, and are tried until one does', async () => {
    const other = await swarm.node({ model: { model: 'other', identity: 'xyz' } });
    const gone = withoutPeerId(await goneAddress());
    const remembered = [gone, other.address];
    await assert.rejects(swarm.client({ remembered }), {
      code: 'PEER_UNREACHABLE',
      message: /ECONNREFUSED.*serves other/,
    });
    const node = await swarm.node({ remembered });
    assert.equal(node.logger.lines.warn.length, 1);
    const back = await swarm.node({ listen: [gone] });
    await until(() => membersOf(node).includes(back.id), 'a redial');
  });

  it('are tried again after a mismatch', async () => {
    const other = await swarm.node({ model: { model: 'other', identity: 'xyz' } });
    const address = withoutPeerId(other.address);
    const node = await swarm.node({ remembered: [address] });
    await other.close();
    const right = await swarm.node({ listen: [address] });
    await until(() => membersOf(node).includes(right.id), 'a redial');
  });

  for (const isRemembered of [false, true]) {
    it(`reach a member that was gone for so long that it was forgotten${isRemembered ? ', with one dial' : ''}`, async () => {
      const own = { identity: pathOf('identity'), ...RELAYS };
      const first = await swarm.node(RELAYS);
      const gone = await swarm.node({ join: [first.address], ...own });
      const remembered = isRemembered ? [withoutPeerId(gone.address)] : [];
      const client = await swarm.client({ join: [first.address], remembered, ...RELAYS });
      await gone.close();
      await until(() => !membersOf(client).includes(gone.id), 'the loss');
      const now = performance.now.bind(performance);
      let aheadMs = 0;
      performance.now = () => now() + aheadMs;
      try {
        // In steps that the first node's announcement outlasts, because a peer that is alone forgets nobody.
        for (; aheadMs <= FORGET_MS; aheadMs += POLL_MS) await client.reach(first.id);
        await until(() => client.gauges().knownNodes === 1, 'the member to be forgotten');
        assert.equal(client.gauges().formerPeers, isRemembered ? 0 : 1);
        // It joins nobody, so only the client can renew the link.
        await first.close();
        const back = await swarm.node({ listen: [withoutPeerId(gone.address)], ...own });
        await until(() => membersOf(client).includes(back.id), 'a redial');
        assert.equal(client.gauges().formerPeers, 0);
      } finally {
        delete performance.now;
      }
    });
  }
});
