import assert from 'node:assert/strict';
import { until } from '../../support/until.js';
import { LOCKSTEP, Swarm } from '../support.js';

const HOUR = 3_600_000;

describe('a node that is short of session slots', () => {
  const swarm = new Swarm('tiny', { clientOptions: LOCKSTEP });
  afterEach(() => swarm.close());

  // A wait that ended by a timeout would outlast the spec.
  const node = (blocks, limit) => swarm.node(blocks, { handlers: 1, reserveTimeoutMs: 600_000, ...limit });
  const ask = (client, options) =>
    client.generate('a', { raw: true, maxTokens: 4, signal: AbortSignal.timeout(30_000), ...options });
  const lineOf = (full, length) =>
    until(async () => (await full.stats()).gauges.waitingSessions === length, `${length} to wait in line`);

  /** Reads one token of an answer and no more, so that it keeps its slot. */
  async function hold(client) {
    const generation = ask(client);
    await generation[Symbol.asyncIterator]().next();
    return generation;
  }

  for (const limit of [{ maxSessions: 1 }, { maxPeerSessions: 1 }]) {
    const [name] = Object.keys(limit);

    it(`frees a kept cache for new work, at ${name}`, async () => {
      await node('0:6', limit);
      const keeper = await swarm.client({ keepMs: HOUR });
      await ask(keeper, { reuseKey: 'a' }).complete();
      assert.equal((await keeper.gauges()).keptSessions, 1);
      await ask(limit.maxSessions ? await swarm.client() : keeper).complete();
      await swarm.atRest();
    });

    it(`serves requests from its line, the oldest first, at ${name}`, async () => {
      const full = await node('0:6', limit);
      const client = await swarm.client();
      const held = await hold(client);
      const opened = [];
      const answers = [];
      for (let i = 0; i < 5; i++) {
        answers.push(ask(client, { onOpen: () => opened.push(i) }).complete());
        await lineOf(full, i + 1);
      }
      await Promise.all([held.complete(), ...answers]);
      assert.deepEqual(opened, [0, 1, 2, 3, 4]);
      await swarm.atRest();
    });
  }

  it('serves other clients while one waits at its own limit', async () => {
    const full = await node('0:6', { maxPeerSessions: 1 });
    const [greedy, other] = [await swarm.client(), await swarm.client()];
    const held = await hold(greedy);
    const waiting = ask(greedy).complete();
    await lineOf(full, 1);
    await ask(other).complete();
    await Promise.all([held.complete(), waiting]);
  });

  it('lets every answer finish unchanged, when two clients need the one slot of each of two nodes', async () => {
    await node('0:3', { maxSessions: 1 });
    await node('3:6', { maxSessions: 1 });
    const clients = [await swarm.client(), await swarm.client()];
    const { tokenIds } = await ask(clients[0]).complete();
    const all = await Promise.all(Array.from({ length: 12 }, (_, i) => ask(clients[i % 2]).complete()));
    for (const result of all) assert.deepEqual(result.tokenIds, tokenIds);
    await swarm.atRest();
  });
});
