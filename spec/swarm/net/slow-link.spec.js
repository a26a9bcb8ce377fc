import assert from 'node:assert/strict';
import { until } from '../../support/until.js';
import { answer, answers, MBIT, statusErrors, TOKEN_BYTES, useSlowLinks } from '../slow-link.js';

const HASTY = { heartbeatTimeoutMs: 1000 };

describe('a slow link', () => {
  const links = useSlowLinks();

  it('to a node delays a prompt, a status call and a new request past their limits, and ends none', async () => {
    const { connections } = await links.node('0:2', { ...HASTY, idleTimeoutMs: 4000 });
    const client = await links.client(HASTY);
    const expected = [await answer(client, 32), [], await answer(client, 1)];
    const [{ up }] = connections;
    const { passed } = up;
    up.rate = (32 * TOKEN_BYTES) / 6; // One frame, which takes 6 s. A status call has 5 s.
    const first = answer(client, 32);
    await until(() => up.passed > passed + TOKEN_BYTES, 'the prompt to be under way');
    const all = Promise.all([first, statusErrors(client), answer(client, 1)]);
    assert.deepEqual(await all, expected);
    assert.deepEqual([links.complaints, connections.length], [[], 1]);
  });

  it('from a node delays its beats past their limit, and ends no session, with a swarm key', async () => {
    const options = { ...HASTY, swarmKey: links.swarmKey };
    const { connections } = await links.node('0:2', options);
    const client = await links.client(options);
    const expected = await answers(client, 2, 32);
    connections[0].down.rate = 2 * MBIT;
    assert.deepEqual(await answers(client, 2, 32), expected);
    assert.deepEqual([links.complaints, connections.length], [[], 1]);
  });

  it('that freezes in mid-frame is given up at both ends', async () => {
    const { node, connections } = await links.node('0:2', HASTY);
    const client = await links.client(HASTY);
    const expected = await answer(client, 64);
    const [{ up, down }] = connections;
    const { passed } = down;
    up.rate = down.rate = 8 * MBIT;
    const result = client.generate('x'.repeat(64), { raw: true, maxTokens: 2 }).complete();
    await until(() => down.passed > passed + TOKEN_BYTES, 'the reply to be under way');
    up.rate = down.rate = 0;
    const { tokenIds, failovers } = await result;
    assert.deepEqual([tokenIds, failovers], [expected, 1]);
    assert.match(links.complaints.join('\n'), /silent for 1000 ms/);
    await until(async () => (await node.stats()).gauges.sessions === 0, 'the node to free the session');
  });
});
