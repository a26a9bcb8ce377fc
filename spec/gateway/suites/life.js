import assert from 'node:assert/strict';
import { until } from '../../support/until.js';
import { PROMPT } from '../../swarm/support.js';
import { abortAtRandom, ASK, collect, Gateways, PATIENT, post, refusal, textOf } from '../support.js';

const named = (id) => ({ headers: { 'X-Client-Request-Id': id } });
const WITH_USAGE = { stream: true, stream_options: { include_usage: true } };

/** `model` is the brake on the first node. */
export function lifeSuite(swarm, model) {
  const gateways = new Gateways();
  const { nodes } = swarm;
  let client;
  const start = (options) => gateways.start(client, { ...PATIENT.gateway, maxRunningRequests: 1, ...options });
  const schedulers = async () => Promise.all(nodes.map(async (node) => (await node.stats()).pool.scheduler));
  const isHeld = () => until(async () => (await schedulers())[0].gauges.runningCalls > 0, 'the model to be held');
  const ended = (api, count) => until(() => api.log.length === count && api.log, `${count} requests to be logged`);

  /** Takes the one turn, until the function that it resolves to is called. */
  async function occupy(api) {
    model.stop();
    const request = api.chat({ max_tokens: 1 });
    await isHeld();
    return () => (model.go(), request);
  }

  before(() => void ([client] = swarm.clients));
  afterEach(() => (model.go(), gateways.close()));

  it('tells a stream its place, and refuses with Retry-After once the queue is full', async () => {
    const api = await start({ maxQueuedRequests: 2 });
    const release = await occupy(api);
    const first = await api.chat({ max_tokens: 1, stream: true });
    const second = await post(api.url, { max_tokens: 1, stream: true });
    const full = await refusal(api.chat({ stream: true }));
    assert.deepEqual([full.status, full.type, full.headers.get('retry-after')], [429, 'rate_limit_error', '1']);
    assert.equal((await refusal(api.chat({ model: 'other' }))).status, 404);
    await release();
    assert.deepEqual((await collect(first)).finishes, ['length']);
    const text = await second.text();
    assert.deepEqual(text.match(/^: queued.*/gm), [': queued, place 2', ': queued, place 1']);
    assert.ok(text.endsWith('\n\ndata: [DONE]\n\n'));
  });

  it('tells a request that it has waited too long, streamed or not', async () => {
    const api = await start({ maxWaitMs: 30 });
    const release = await occupy(api);
    const [whole, { error }] = await Promise.all([refusal(api.chat()), collect(api.chat({ stream: true }))]);
    assert.deepEqual([whole.status, whole.code, error.code], [429, 'queue_timeout', 'queue_timeout']);
    await release();
  });

  for (const stream of [false, true]) {
    const kind = stream ? 'a stream' : 'a whole answer';

    /** Resolves, with the model held, once a request is in `state`. */
    async function reach(api, state, settings) {
      const release = state === 'queued' ? await occupy(api) : async () => model.go();
      if (state === 'reading') model.stop();
      const messages = [{ role: 'user', content: PROMPT.repeat(state === 'reading' ? 40 : 1) }];
      const request = api.chat({ messages, ...(stream && WITH_USAGE) }, settings);
      const result = stream ? collect(request) : request.catch((error) => error);
      if (state === 'decoding') {
        const { batches } = (await schedulers())[0].counts;
        await until(async () => (await schedulers())[0].counts.batches > batches + 5, 'a few tokens');
        model.stop();
      }
      await (state === 'queued' ? api.has('queued', 1) : isHeld());
      return { result, release };
    }

    for (const state of ['queued', 'reading', 'decoding']) {
      it(`cancels ${kind} whose client leaves while it is ${state}`, async () => {
        const api = await start();
        const leave = new AbortController();
        const { result, release } = await reach(api, state, { signal: leave.signal });
        const before = await schedulers();
        leave.abort();
        await result;
        const [line] = await ended(api, 1);
        assert.deepEqual([line.status, line.state], [499, state]);
        const others = Number(state === 'queued');
        await until(async () => (await nodes[0].stats()).gauges.sessions === others, 'the node to hear of it');
        await release();
        await swarm.atRest();
        for (const [i, { counts }] of (await schedulers()).entries()) {
          assert.ok(counts.batches - before[i].counts.batches <= 1, `node ${i} ran on`);
        }
      });

      it(`stops ${kind} by id while it is ${state}`, async () => {
        const api = await start();
        const { result, release } = await reach(api, state, named('mine'));
        const stopped = { id: 'mine', stopped: true };
        assert.deepEqual(await Promise.all([api.stop('mine'), api.stop('mine')]), [stopped, stopped]);
        const reply = await result;
        await release();
        const [text, finishes] = stream
          ? [reply.text, reply.finishes]
          : [textOf(reply), [reply.choices[0].finish_reason]];
        const maxTokens = reply.usage.completion_tokens;
        assert.deepEqual([finishes, reply.error, maxTokens > 0], [['stop'], undefined, state === 'decoding']);
        assert.equal(
          text,
          maxTokens ? (await client.generate(PROMPT, { maxTokens }).complete()).text.slice(0, text.length) : '',
        );
        assert.equal(text !== '', state === 'decoding');
        assert.deepEqual(await api.stop('mine'), stopped);
      });
    }
  }

  it("stops by the id of the first chunk, and only for the request's own key", async () => {
    const api = await start({ apiKeys: ['a', 'b'] });
    const { finishes } = await collect(api.chat({ stream: true }), async ({ chunks }, { id }) => {
      if (chunks.length > 1) return;
      assert.equal((await refusal(api.as('b').post(`/requests/${id}/stop`))).status, 404);
      await api.stop(id);
    });
    assert.deepEqual(finishes, ['stop']);
  });

  it('holds nothing after requests that are left at random moments', async () => {
    const api = await start({ maxRunningRequests: 4 });
    await abortAtRandom(api, 12, 12);
    await api.has('responses', 0);
    await swarm.atRest();
    assert.equal((await api.chat({ max_tokens: 2 })).usage.completion_tokens, 2);
  });

  it('drains: what is running or queued finishes, and what is new is refused', async () => {
    const api = await start();
    const release = await occupy(api);
    const queued = await api.chat({ max_tokens: 2, stream: true });
    const closed = api.gateway.close();
    assert.equal((await refusal(api.chat())).code, 'gateway_closed');
    assert.equal((await fetch(`${api.url}/health`)).status, 503);
    assert.equal((await release()).usage.completion_tokens, 1);
    assert.deepEqual((await collect(queued)).finishes, ['length']);
    await closed;
  });

  it('ends what outlasts the drain with an error', async () => {
    const api = await start({ drainTimeoutMs: 0 });
    const stream = await api.chat({ stream: true });
    const [{ error }] = await Promise.all([collect(stream), api.gateway.close()]);
    assert.equal(error.code, 'gateway_closed');
  });

  it("reuses a conversation's cache, also after a stop string, and never across keys", async () => {
    const keeper = await swarm.client();
    const api = await gateways.start(keeper, { apiKeys: ['a', 'b'] });
    const { text } = await client.generate(PROMPT, { maxTokens: 6 }).complete();
    const first = await api.chat({ stop: text.at(-1) });
    const messages = [...ASK.messages, first.choices[0].message, { role: 'user', content: 'Go on.' }];
    const second = (key) => api.as(key).chat.completions.create({ ...ASK, messages, max_tokens: 6 });
    const [stranger, owner] = [await second('b'), await second('a')];
    assert.equal(stranger.usage.prompt_tokens_details.cached_tokens, 0);
    assert.ok(owner.usage.prompt_tokens_details.cached_tokens >= first.usage.prompt_tokens);
    assert.equal(textOf(owner), textOf(stranger));
    await swarm.clients.pop().close();
  });
}
