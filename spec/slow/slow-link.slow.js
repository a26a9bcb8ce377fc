import assert from 'node:assert/strict';
import { until } from '../support/until.js';
import { answer, answers, MBIT, statusErrors, TOKEN_BYTES, useSlowLinks } from '../swarm/slow-link.js';

/** Without pushes, hidden states cross the client's link to a middle node in both directions. */
const RELAYED = { pushes: false };

describe('a slow link, with default settings,', function () {
  this.timeout(300_000);
  const links = useSlowLinks(3);

  /** Three nodes and a client. `up` and `down` are the lanes between the client and the middle node. */
  async function aroundMiddle(options, lastOptions) {
    await links.node('0:1', options);
    await links.node('2:3', { ...options, ...lastOptions });
    const { connections } = await links.node('1:2', options);
    const client = await links.client(options);
    await answer(client, 32, RELAYED);
    // Only the client's connection has carried a hidden state.
    const [{ up, down }] = connections.toSorted((a, b) => b.up.passed - a.up.passed);
    const { length } = connections;
    const assertUndisturbed = () => assert.deepEqual([links.complaints, connections.length], [[], length]);
    return { client, up, down, assertUndisturbed };
  }

  for (const { name, upRate = Infinity, downRate = Infinity, sessions, tokens, keyed } of [
    { name: '5 Mbit/s', upRate: 5 * MBIT, downRate: 5 * MBIT, sessions: 32, tokens: 100 },
    { name: '1 Mbit/s and a swarm key', upRate: MBIT, downRate: MBIT, sessions: 8, tokens: 80, keyed: true },
    { name: '2 Mbit/s to the node', upRate: 2 * MBIT, sessions: 16, tokens: 100 },
    { name: '2 Mbit/s from the node', downRate: 2 * MBIT, sessions: 16, tokens: 100 },
    { name: '40 kbit/s to the node', upRate: MBIT / 25, sessions: 1, tokens: 32 },
  ]) {
    it(`carries prompts, status calls and new requests at ${name}`, async () => {
      const options = { swarmKey: keyed ? links.swarmKey : undefined };
      const { client, up, down, assertUndisturbed } = await aroundMiddle(options);
      const expected = [Array(sessions).fill(await answer(client, tokens)), [], await answer(client, 1)];
      const slow = downRate < upRate ? down : up;
      const { passed } = slow;
      [up.rate, down.rate] = [upRate, downRate];
      const prompts = answers(client, sessions, tokens, RELAYED);
      await until(() => slow.passed > passed + sessions * TOKEN_BYTES, 'the link to fill');
      assert.deepEqual(await Promise.all([prompts, statusErrors(client), answer(client, 1, RELAYED)]), expected);
      assertUndisturbed();
      await links.swarm.atRest();
    });
  }

  it('moves again after both directions were full at once', async () => {
    const { client, up, down, assertUndisturbed } = await aroundMiddle();
    const expected = Array(96).fill(await answer(client, 256));
    const { passed } = up;
    [up.rate, down.rate] = [40 * MBIT, MBIT];
    const prompts = answers(client, 96, 256, RELAYED);
    await until(() => up.passed > passed + 20_000_000, 'the replies to pile up', 60_000);
    up.rate = down.rate = Infinity;
    assert.deepEqual(await prompts, expected);
    assertUndisturbed();
  });

  it('between two nodes keeps them members, and their push stream open', async () => {
    const { connections } = await links.node('1:3');
    const { node: first } = await links.node('0:1');
    const client = await links.client();
    const expected = Array(2).fill(await answer(client, 16));
    const [{ up, down }] = connections;
    const { passed } = up;
    up.rate = down.rate = MBIT / 25;
    assert.deepEqual(await answers(client, 2, 16), expected);
    await until(() => up.passed > passed + 16 * TOKEN_BYTES, 'a push to cross', 120_000);
    assert.equal((await first.stats()).discovery.members, 1);
    assert.deepEqual([links.complaints, connections.length], [[], 2]);
  });

  it('to one node lets no session go idle on the next, while a route opens', async () => {
    const { client, up } = await aroundMiddle({}, { idleTimeoutMs: 25_000 });
    const expected = [Array(8).fill(await answer(client, 32)), await answer(client, 1)];
    const { passed } = up;
    up.rate = (8 * 32 * TOKEN_BYTES) / 40;
    const prompts = answers(client, 8, 32, RELAYED);
    await until(() => up.passed > passed + 16 * TOKEN_BYTES, 'the link to fill');
    assert.deepEqual(await Promise.all([prompts, answer(client, 1, RELAYED)]), expected);
    assert.deepEqual(links.complaints, []);
  });

  it('between two nodes loses no slice when it freezes in mid-prompt', async () => {
    const { node: last, connections } = await links.node('1:3');
    await links.node('0:1');
    const client = await links.client();
    const expected = await answer(client, 1500);
    const pushed = async () => (await last.stats()).pool.steps.pushed;
    const before = await pushed();
    const [between] = connections;
    between.up.rate = 20 * MBIT;
    const result = answer(client, 1500);
    await until(async () => (await pushed()) > before + 2, 'some slices to be pushed', 60_000);
    between.up.rate = 0;
    assert.deepEqual(await result, expected);
  });

  it('is closed at both ends when it freezes while idle', async () => {
    const { node, connections } = await links.node('0:3');
    await links.client();
    const [{ up, down }] = connections;
    const open = async () => (await node.stats()).discovery.connections;
    assert.equal(await open(), 1);
    up.rate = down.rate = 0;
    await until(() => connections.length === 2, 'the client to give it up, and redial', 60_000);
    await until(async () => connections[1].down.passed > 2000 && (await open()) === 1, 'the node to give it up');
  });
});
