import assert from 'node:assert/strict';
import { until } from '../../support/until.js';
import { answer, answers, MBIT, statusErrors, TOKEN_BYTES, useSlowLinks } from '../slow-link.js';

const HASTY = { heartbeatTimeoutMs: 1000 };
/** So that hidden states cross the client's link. */
const RELAYED = { pushes: false };

describe('a slow link', () => {
  const links = useSlowLinks();

  /** Two nodes, of which the one with these blocks is behind the link. `link` is the client's connection to it. */
  async function start(blocks, options, own) {
    await links.swarm.node(blocks === '0:1' ? '1:2' : '0:1', { handlers: 1, swarmKey: options.swarmKey });
    const { node, connections } = await links.node(blocks, { ...options, ...own });
    const client = await links.client(options);
    const expected = await answer(client, 32, RELAYED);
    const link = connections.find(({ up, down }) => up.passed + down.passed > 32 * TOKEN_BYTES);
    const isSameConnection = () => !link.up.from.destroyed;
    return { node, client, expected, link, isSameConnection };
  }

  it('to a node delays a prompt, a status call and a new request past their limits, and ends none', async () => {
    const { client, expected, link, isSameConnection } = await start('1:2', HASTY, { idleTimeoutMs: 4000 });
    const short = await answer(client, 1, RELAYED);
    const { up } = link;
    const { passed } = up;
    up.rate = (32 * TOKEN_BYTES) / 6; // One frame, which takes 6 s. A status call has 5 s.
    const first = answer(client, 32, RELAYED);
    await until(() => up.passed > passed + TOKEN_BYTES, 'the prompt to be under way');
    const all = Promise.all([first, statusErrors(client), answer(client, 1, RELAYED)]);
    assert.deepEqual(await all, [expected, [], short]);
    assert.deepEqual([links.complaints, isSameConnection()], [[], true]);
  });

  it('from a node delays its beats past their limit, and ends no session, with a swarm key', async () => {
    const { client, expected, link, isSameConnection } = await start('0:1', { ...HASTY, swarmKey: links.swarmKey });
    link.down.rate = 2 * MBIT;
    assert.deepEqual(await answers(client, 2, 32, RELAYED), [expected, expected]);
    assert.deepEqual([links.complaints, isSameConnection()], [[], true]);
  });

  it("between two nodes carries a prompt's slices once, though its earlier pushes were quick", async () => {
    const { connections } = await links.node('1:2');
    await links.swarm.node('0:1', { handlers: 1 });
    const client = await links.client();
    await answer(client, 1, { maxTokens: 16, drafts: false });
    const [fromNode, fromClient] = connections.map(({ up }) => up);
    const { passed } = fromClient;
    fromNode.rate = 4 * MBIT;
    await answer(client, 128, { maxTokens: 1 });
    assert.ok(fromClient.passed - passed < TOKEN_BYTES, 'The client has passed a hidden state on');
    assert.ok(fromNode.passed > 128 * TOKEN_BYTES);
  });

  it('that freezes in mid-frame is given up at both ends', async () => {
    const { node, client, link } = await start('0:1', HASTY);
    const expected = await answer(client, 64, RELAYED);
    const { up, down } = link;
    const { passed } = down;
    up.rate = down.rate = 8 * MBIT;
    const result = client.generate('x'.repeat(64), { raw: true, maxTokens: 2, ...RELAYED }).complete();
    await until(() => down.passed > passed + TOKEN_BYTES, 'the reply to be under way');
    up.rate = down.rate = 0;
    const { tokenIds, failovers } = await result;
    assert.deepEqual([tokenIds, failovers], [expected, 1]);
    assert.match(links.complaints.join('\n'), /silent for 1000 ms/);
    await until(async () => (await node.stats()).gauges.sessions === 0, 'the node to free the session');
  });
});
