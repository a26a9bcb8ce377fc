import assert from 'node:assert/strict';
import { until } from '../support/until.js';
import { hidden, RELAYS } from '../swarm/relay/support.js';
import { answer, answers, MBIT, statusErrors, TOKEN_BYTES, useSlowLinks } from '../swarm/slow-link.js';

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
