import assert from 'node:assert/strict';
import { once } from 'node:events';
import { scripted } from './scripted.js';
import { Gateways } from './support.js';

const messages = [{ role: 'user', content: 'a' }];
const BODIES = {
  '/v1/chat/completions': { messages },
  '/v1/completions': { prompt: 'a' },
  '/v1/responses': { input: 'a' },
  '/v1/messages': { messages, max_tokens: 100 },
};

/** Gives one piece, and then waits to be ended. */
async function* endless({ signal }) {
  yield 'so far';
  if (!signal.aborted) await once(signal, 'abort');
}

describe('every path of the gateway', () => {
  const gateways = new Gateways();
  afterEach(() => gateways.close());

  for (const [path, fields] of Object.entries(BODIES)) {
    it(`queues, stops, cancels and asks for a key: ${path}`, async () => {
      const api = await gateways.start(scripted(endless), {
        apiKeys: ['key'],
        maxRunningRequests: 1,
        maxQueuedRequests: 1,
        maxBodyBytes: 1000,
      });
      const ask = (more, { key = 'key', signal } = {}) =>
        fetch(api.url + path, {
          method: 'POST',
          headers: { 'content-type': 'application/json', 'x-api-key': key },
          body: JSON.stringify({ model: 'tiny', stream: true, ...fields, ...more }),
          signal,
        });
      const statusOf = (response) => response.text().then(() => response.status);
      assert.equal(await statusOf(await ask({}, { key: 'other' })), 401);
      assert.equal(await statusOf(await ask({ padding: 'x'.repeat(1000) })), 413);

      const leave = new AbortController();
      await ask({}, { signal: leave.signal });
      const second = await ask();
      const third = await ask();
      assert.deepEqual([await statusOf(third), third.headers.get('retry-after')], [429, '1']);

      leave.abort();
      let events = '';
      let stopping;
      for await (const text of second.body.pipeThrough(new TextDecoderStream())) {
        events += text;
        if (events.includes('so far')) stopping ??= api.stop(/"id":"(.+?)"/.exec(events)[1]);
      }
      await stopping;
      assert.match(events, /^: queued, place 1$[^]*(\[DONE]|response\.completed|message_stop)/m);
      await api.has('responses', 0);
      const statuses = api.log.filter(({ route }) => route === path).map(({ status }) => status);
      assert.deepEqual(statuses, [401, 413, 429, 499, 200]);
    });
  }
});
