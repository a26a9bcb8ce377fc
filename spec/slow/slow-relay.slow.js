import assert from 'node:assert/strict';
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { RING_PUSH } from '#lib/swarm/wire/protocols.js';
import { freePort } from '../soak/corpus/trial.js';
import { until } from '../support/until.js';
import { useSwarm } from '../swarm/discovery/support.js';
import { hidden, RELAYS, useRelays, wayTo } from '../swarm/relay/support.js';
import { answer, answers, MBIT, statusErrors, TOKEN_BYTES, useSlowLinks } from '../swarm/slow-link.js';
import { PROMPT, Swarm } from '../swarm/support.js';

const HASTY = { heartbeatTimeoutMs: 3000 };
/** So that hidden states cross the relayed connection. */
const NO_PUSHES = { pushes: false };

describe('a relayed connection on a slow link', () => {
  const links = useSlowLinks();

  /** The node with `blocks` is reached through the other. `legs` are its link to that one, and the client's. */
  async function start(blocks) {
    const options = { ...RELAYS, ...HASTY, swarmKey: links.swarmKey };
    const { connections } = await links.node(blocks === '0:1' ? '1:2' : '0:1', options);
    await links.swarm.node(blocks, { ...options, ...(await hidden()), handlers: 1 });
    const client = await links.client(options);
    assert.equal((await client.status()).nodes.filter(({ via }) => via).length, 1);
    assert.equal(connections.length, 2);
    return { client, expected: await answer(client, 64, NO_PUSHES), legs: connections };
  }

  for (const [blocks, leg, lane, what] of [
    ['0:1', 0, 'up', 'from a node to the relay'],
    ['0:1', 1, 'down', 'from the relay to the client'],
    ['1:2', 1, 'up', 'from the client to the relay'],
    ['1:2', 0, 'down', 'from the relay to a node'],
  ]) {
    it(`${what} delays prompts and a status call past their limits, and ends none`, async () => {
      const { client, expected, legs } = await start(blocks);
      const slow = legs[leg][lane];
      const { passed } = slow;
      slow.rate = MBIT;
      const all = answers(client, 3, 64, NO_PUSHES);
      await until(() => slow.passed > passed + 8 * TOKEN_BYTES, 'the prompts to be under way');
      assert.deepEqual(await Promise.all([all, statusErrors(client)]), [Array(3).fill(expected), []]);
      assert.deepEqual(links.complaints, []);
    });
  }

  it('is given up when the far link freezes, though the relay still answers', async () => {
    const { client, expected, legs } = await start('0:1');
    const result = client.generate('x'.repeat(64), { raw: true, maxTokens: 2, ...NO_PUSHES }).complete();
    legs[0].up.rate = legs[0].down.rate = 0;
    await until(() => /silent for 3000 ms/.test(links.complaints.join()), 'the heartbeats to be missed');
    legs[0].up.rate = legs[0].down.rate = Infinity;
    assert.deepEqual((await result).tokenIds, expected);
  });
});

describe('a relayed connection', () => {
  const fakes = useSwarm();
  const swarm = new Swarm();
  const startRelay = useRelays();
  const servers = [];
  afterEach(async () => {
    for (const server of servers.splice(0)) server.close();
    await swarm.close();
  });

  /** Forwards one port of loopback to another, and delays each direction. */
  async function forward(from, port, delayMs = 0) {
    const pass = (a, b) => {
      a.on('data', (bytes) => setTimeout(() => b.write(bytes), delayMs));
      a.on('close', () => setTimeout(() => b.destroy(), delayMs)).on('error', () => {});
    };
    const server = createServer({ noDelay: true }, (near) => {
      const far = connect({ host: '127.0.0.1', port, noDelay: true });
      pass(near, far);
      pass(far, near);
    });
    servers.push(server);
    await once(server.listen(from, '127.0.0.1'), 'listening');
  }

  const behindPort = async () => {
    const [outer, inner] = [await freePort(), await freePort()];
    return { outer, inner, options: { ...RELAYS, announce: [`127.0.0.1:${outer}`], listen: [`127.0.0.1:${inner}`] } };
  };

  it('to a distant node is waited for by a peer that starts', async () => {
    const { outer, inner, options } = await behindPort();
    await forward(outer, inner, 200);
    const { addresses: join, peerId } = await startRelay(options);
    const node = await fakes.node({ join, ...(await hidden()) });
    // It answers at once, and without relays of its own it offers no shorter way.
    const near = await fakes.node({ join });
    assert.equal(wayTo(await fakes.client({ join: [near.address], ...RELAYS }), node), peerId);
  });

  it('gives up its pushes to a direct one, once a port is forwarded', async () => {
    const { addresses: join } = await startRelay();
    const { outer, inner, options } = await behindPort();
    const a = await swarm.node('0:3', { join, ...(await hidden()) });
    const b = await swarm.node('3:6', { join, ...options });
    const client = await swarm.client({ join, ...RELAYS });
    const ask = () => client.generate(PROMPT, { maxTokens: 16 }).complete();
    const pushWays = () =>
      a.host
        .getConnections(b.host.peerId)
        .flatMap(({ direct, streams }) => streams.filter(({ protocol }) => protocol === RING_PUSH).map(() => direct));
    const { tokenIds } = await ask();
    assert.deepEqual(pushWays(), [false, false]);

    await forward(outer, inner);
    await until(() => a.host.getConnections(b.host.peerId).some(({ direct }) => direct), 'a retry', 60_000);
    const second = await ask();
    assert.deepEqual([second.tokenIds, second.failovers, pushWays()], [tokenIds, 0, [true, true]]);
    assert.ok(second.pushesUsed > 0);
    await until(() => a.host.getConnections(b.host.peerId).length === 1, 'the relayed one to close', 30_000);
  });
});
