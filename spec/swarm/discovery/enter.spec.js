import assert from 'node:assert/strict';
import { createServer } from 'node:net';
import { once } from 'node:events';
import { awaitPeers } from '#lib/swarm/discovery/enter.js';
import { PeerTable } from '#lib/swarm/discovery/table.js';
import { until } from '../../support/until.js';
import { keptLog } from '../gguf/support.js';
import { member } from '../rules/support.js';
import { range, Swarm } from '../support.js';

describe('a node that is about to choose blocks', () => {
  const swarm = new Swarm();
  afterEach(() => swarm.close());

  it('waits for a member that starts after it, and takes what that one lacks', async () => {
    const server = createServer().listen(0, '127.0.0.1');
    await once(server, 'listening');
    const address = `127.0.0.1:${server.address().port}`;
    await once(server.close(), 'close');
    const { lines, logger } = keptLog();
    const early = swarm.node(3, { join: [address], logger });
    await until(() => lines.some((line) => line.startsWith('Waiting up to')), 'the node to wait');
    await swarm.node('0:3', { listen: [address] });
    assert.deepEqual((await early).blocks, range('3:6'));
  });

  /** Whether it waits for a node that has been named, after `befall` has happened to that one. */
  async function waits(blocks, befall) {
    const table = new PeerTable(() => {});
    table.hear('named', [], 0);
    befall(table);
    const directory = {
      members: () => [member('seed', blocks)],
      unusableNodes: () => table.unusableNodes(0),
      refresh: async () => {},
    };
    const stop = new AbortController();
    await awaitPeers({ directory, peers: () => [] }, 6, { logger: { info: () => stop.abort() } }, stop.signal);
    return stop.signal.aborted;
  }

  it('waits for a node that is slow to answer, but not for one that refuses, nor in a covered model', async () => {
    assert.equal(await waits('0:3', () => {}), true);
    assert.equal(await waits('0:3', (table) => table.fail('named', 'No answer', true, 0)), true);
    assert.equal(await waits('0:3', (table) => table.fail('named', 'Refused', false, 0)), false);
    assert.equal(await waits('0:3', (table) => table.mismatch('named', 'Another model')), false);
    assert.equal(await waits('0:6', () => {}), false);
  });
});
