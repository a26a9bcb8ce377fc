import assert from 'node:assert/strict';
import { SwarmClient, swarmStatus } from 'sepal/swarm';
import { keepForSuite } from '../../support/hooks.js';
import { until } from '../../support/until.js';
import { midAnswer, PROMPT, Swarm } from '../support.js';

const SHORT = { maxTokens: 24 };

describe('answers from a swarm', () => {
  const whole = new Swarm();
  const split = new Swarm();
  let alone, client;
  const answer = (from, prompt, options) => from.generate(prompt, { ...SHORT, ...options }).complete();

  before(async () => {
    await Promise.all([whole.node('0:6'), split.start(['0:2', '2:4', '4:6'])]);
    [alone, client] = await Promise.all([whole.client(), split.client({ maxKeptSessions: 0 })]);
  });
  afterEach(() => Promise.all([whole.atRest(), split.atRest()]));
  after(() => Promise.all([whole.close(), split.close()]));
  afterEach(keepForSuite); // Heartbeats and push streams outlive a session.

  it('are the same on one node and on three, with pushes and without', async () => {
    const long = PROMPT.repeat(20);
    const expected = await answer(alone, long);
    assert.equal(expected.tokenIds.length, 24);
    assert.ok(new Set(expected.tokenIds).size > 4);
    const pushed = await answer(client, long);
    const unpushed = await answer(client, long, { pushes: false });
    assert.deepEqual(pushed.tokenIds, expected.tokenIds);
    assert.deepEqual(unpushed.tokenIds, expected.tokenIds);
    assert.ok(pushed.pushesUsed > 0);
    assert.equal(unpushed.pushesUsed, 0);
    assert.equal(pushed.finishReason, 'length');
  });

  it('stream the text that they end with', async () => {
    const generation = client.generate(PROMPT, SHORT);
    let text = '';
    for await (const piece of generation) text += piece;
    assert.equal(text, generation.result.text);
    assert.notEqual(text, '');
  });

  it('are the same when many run together', async () => {
    const prompts = Array.from({ length: 8 }, (_, i) => `${i}: ${PROMPT}`);
    const together = await Promise.all(prompts.map((prompt) => answer(client, prompt)));
    for (const [i, prompt] of prompts.entries())
      assert.deepEqual(together[i].tokenIds, (await answer(alone, prompt)).tokenIds);
  });

  it('repeat with a seed', async () => {
    const sample = async (seed) => (await answer(client, PROMPT, { temperature: 1.5, topP: 0.95, seed })).tokenIds;
    assert.deepEqual(await sample(1), await sample(1));
    assert.notDeepEqual(await sample(1), await sample(2));
  });

  it('free everything when the reader leaves, or when the signal fires and nobody reads on', async () => {
    for await (const _ of client.generate(PROMPT)) break;
    const stop = new AbortController();
    const pieces = client.generate(PROMPT, { signal: stop.signal })[Symbol.asyncIterator]();
    await pieces.next();
    stop.abort();
    await split.atRest();
    await assert.rejects(pieces.next(), { code: 'CALL_ABORTED', status: 499 });
  });

  it('survive a connection that is cut while they open', async () => {
    const cut = () => split.nodes[1].host.getConnections().forEach((each) => each.abort(new Error('Cut')));
    const generation = client.generate(PROMPT, SHORT);
    await generation.prepare();
    const result = generation.complete();
    setImmediate(cut);
    assert.deepEqual((await result).tokenIds, (await answer(alone, PROMPT)).tokenIds);
  });

  it('survive a connection whose peer has said goodbye, while its socket is still open', async () => {
    const expected = await answer(client, PROMPT);
    const connections = split.nodes[1].host.getConnections();
    for (const { muxer } of connections) muxer.abort(new Error('Cut'));
    assert.ok(connections.every(({ status }) => status === 'open'));
    assert.deepEqual((await answer(client, PROMPT)).tokenIds, expected.tokenIds);
  });

  it('refuse bad options and a prompt past the context', async () => {
    assert.throws(() => client.generate(PROMPT, { maxTokens: -1 }), /maxTokens must be/);
    assert.throws(() => client.generate(PROMPT, { priority: -1 }), /priority must be/);
    await assert.rejects(answer(client, 'x'.repeat(5000)), { code: 'CONTEXT_EXCEEDED', status: 400 });
    await assert.rejects(SwarmClient.connect({ model: 'tiny', jion: [] }), /Unknown option "jion"/);
    await assert.rejects(SwarmClient.connect({ join: split.join }), /model must be a name/);
    assert.throws(() => client.generate(PROMPT, { max_tokens: 5 }), /Unknown option "max_tokens"/);
    await assert.rejects(swarmStatus({ join: split.join, swarmkey: 'a' }), /Unknown option "swarmkey"/);
  });

  it('come from nodes that each count the others in their statistics', async () => {
    for (const node of split.nodes) {
      await until(async () => (await node.stats()).discovery.members === 2, 'a node to know the others');
    }
  });

  it("show in the status, without the prompt's text", async () => {
    await midAnswer(client.generate(PROMPT, SHORT), 2, async () => {
      const status = await client.status();
      assert.deepEqual(status.coverage, [1, 1, 1, 1, 1, 1]);
      for (const { report, throughput } of status.nodes) {
        assert.ok(throughput > 0);
        assert.deepEqual(
          report.sessions.map(({ kvBytes }) => kvBytes),
          [report.gauges.kvBytes],
        );
        assert.ok(report.gauges.kvBytes > 0);
      }
      assert.doesNotMatch(JSON.stringify(status), /sea/);
    });
  });

  it('reuse a kept cache for a whole earlier prompt of the same key, and give the same tokens', async () => {
    const keeper = await split.client({ maxKeptSessions: 2 });
    const turn = (text, reuseKey) => answer(keeper, text, { raw: true, reuseKey });
    const opening = PROMPT.repeat(8);
    await turn(opening, 'a');
    const second = await turn(`${opening}How so?`, 'a');
    assert.equal(second.reusedTokens, opening.length);
    assert.deepEqual(second.tokenIds, (await answer(alone, `${opening}How so?`, { raw: true })).tokenIds);
    assert.equal((await turn(`${opening}How so?`, 'b')).reusedTokens, 0);
    assert.equal((await turn('Another subject', 'a')).reusedTokens, 0);
    assert.equal((await keeper.gauges()).keptSessions, 2);
    await split.clients.pop().close();
  });

  it('let a kept cache expire', async () => {
    const keeper = await split.client({ keepMs: 1 });
    await answer(keeper, PROMPT, { reuseKey: 'a' });
    await split.atRest();
    await split.clients.pop().close();
  });
});
