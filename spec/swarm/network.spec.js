import assert from 'node:assert/strict';
import { until } from '../support/until.js';
import { idsOf, membersOf, useSwarm } from './discovery/support.js';

describe('a network', () => {
  const swarm = useSwarm();

  it('finds every node from any one address, also after the first has left', async () => {
    const first = await swarm.node();
    const rest = await Promise.all([1, 2, 3].map(() => swarm.node({ join: [first.address] })));
    await Promise.all(rest.map((node) => node.announceChange()));
    assert.deepEqual(membersOf(await swarm.client({ join: [rest[0].address] })), idsOf([first, ...rest]));
    await first.close();
    const late = await swarm.node({ join: [rest[1].address] });
    assert.deepEqual(membersOf(late), idsOf(rest));
    await late.announceChange();
    assert.deepEqual(membersOf(await swarm.client({ join: [rest[2].address] })), idsOf([...rest, late]));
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
    assert.equal(client.directory.absentees()[0].last.state, 'online');
  });
});
