import assert from 'node:assert/strict';
import { kvBytes, openCheckpoint } from 'sepal/model';
import { until } from '../../support/until.js';
import { LOCKSTEP, range, Swarm } from '../support.js';

for (const isLocal of [false, true])
  describe(`a draining node, ${isLocal ? "in its client's process" : 'that is dialled'},`, () => {
    const swarm = new Swarm('tiny', { isLocal, clientOptions: LOCKSTEP });
    afterEach(() => swarm.close());

    async function node(blocks, tokens, options) {
      const { start, end } = range(blocks);
      const kvBudgetBytes = tokens * (end - start) * kvBytes((await openCheckpoint('tiny')).config, 'f32');
      return swarm.node(blocks, { handlers: 1, kvBudgetBytes, drainTimeoutMs: Infinity, ...options });
    }
    const ask = (client, prompt, maxTokens) => client.generate(prompt, { raw: true, maxTokens });
    const begin = (generation) => generation[Symbol.asyncIterator]().next();
    const isDraining = (client) => until(() => client.missingBlocks().length > 0, 'the drain to be known');

    const SWARMS = {
      'it preempts': () => node('0:6', 64),
      'it preempts, and that outwait its line': () => node('0:6', 64, { reserveTimeoutMs: 1 }),
      'another node preempts': () => node('0:3', 64).then(() => node('3:6', 1024)),
    };
    for (const [which, start] of Object.entries(SWARMS)) {
      it(`lets answers finish that ${which}`, async () => {
        const leaving = await start();
        const client = await swarm.client({ failoverTimeoutMs: 0 });
        const alone = await ask(client, 'a').complete();
        const answers = [ask(client, 'a'), ask(client, 'a')];
        for (const answer of answers) await begin(answer);
        const closed = leaving.close();
        await isDraining(client);
        const results = await Promise.all(answers.map((answer) => answer.complete()));
        for (const { tokenIds, finishReason } of results) {
          assert.deepEqual([tokenIds, finishReason], [alone.tokenIds, 'length']);
        }
        assert.ok(results[1].pauses > 0);
        await closed;
      });
    }

    it('takes back an answer that was paused before the drain, and no new request of the same client', async () => {
      const leaving = await node('0:6', 64, { reserveTimeoutMs: 1 });
      const client = await swarm.client({ failoverTimeoutMs: 0 });
      const [older, younger] = [ask(client, 'a', 50), ask(client, 'b', 20)];
      for (const answer of [older, younger]) await begin(answer);
      while (older.result.tokenIds.length < 40) await begin(older);
      const finished = younger.complete(); // It asks for room again only while it is read.
      await until(async () => (await client.gauges()).waitingChains === 1, 'the pause');
      const closed = leaving.close();
      await assert.rejects(ask(client, 'c', 1).complete(), { status: 503 });
      await older.complete();
      assert.equal((await finished).tokenIds.length, 20);
      await closed;
    });
  });
