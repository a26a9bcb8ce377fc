import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer } from 'node:net';
import { withoutPeerId } from '#lib/swarm/net/addresses.js';
import { until } from '../../support/until.js';
import { idsOf, membersOf, useSwarm } from './support.js';

describe('remembered addresses', () => {
  const swarm = useSwarm();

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
});
