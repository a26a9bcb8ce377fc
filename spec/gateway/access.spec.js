import assert from 'node:assert/strict';
import { once } from 'node:events';
import { request } from 'node:http';
import { text } from 'node:stream/consumers';
import { ASK, Gateways } from './support.js';

/** Not fetch, which sets the Host header itself. */
async function send(url, path, headers, method = 'GET') {
  const call = request(url + path, { method, headers, agent: false });
  const [response] = await once(call.end(method === 'POST' ? JSON.stringify(ASK) : undefined), 'response');
  return { status: response.statusCode, headers: response.headers, body: await text(response) };
}

describe('access to the gateway', () => {
  const gateways = new Gateways();
  const client = {
    checkpoint: { config: { contextTokens: 4096 }, samplingDefaults: {} },
    contextTokens: 4096,
    generate: () => assert.fail('it got through'),
    missingBlocks: () => [],
    gauges: async () => ({}),
    status: async () => ({ nodes: [], missing: [], coverage: [] }),
    latestStatus: () => client.status(),
  };
  const CHAT = '/v1/chat/completions';
  afterEach(() => gateways.close());

  it('needs the key for all but /health, also as the password that a browser sends', async () => {
    const { url } = await gateways.start(client, { apiKeys: ['key:1'] });
    for (const path of ['/', '/page/main.js', '/status', '/metrics', '/v1/models']) {
      assert.equal((await send(url, path)).status, 401);
      assert.equal((await send(url, path, { authorization: 'Bearer key:' })).status, 401);
      assert.equal((await send(url, path, { authorization: `Basic ${btoa('anyone:key:1')}` })).status, 200);
    }
    assert.match((await send(url, '/')).headers['www-authenticate'], /^Basic /);
    assert.equal((await send(url, '/health')).status, 200);
  });

  it('is refused to pages of other origins, by simple request or under a rebound name', async () => {
    const { url } = await gateways.start(client);
    const plain = { 'content-type': 'text/plain' };
    for (const origin of ['http://other.test', 'null', 'http://127.0.0.1:1']) {
      assert.equal((await send(url, CHAT, { ...plain, origin }, 'POST')).status, 403);
      assert.equal((await send(url, CHAT, { origin }, 'OPTIONS')).headers['access-control-allow-origin'], undefined);
    }
    const rebound = { host: 'other.test', origin: 'http://other.test', 'content-type': 'application/json' };
    assert.equal((await send(url, CHAT, rebound, 'POST')).status, 403);
    assert.equal((await send(url, '/status', { host: 'other.test' })).status, 403);
    assert.match((await send(url, CHAT, plain, 'POST')).body, /Content-Type: application\/json/);
    assert.equal((await send(url, '/status', { origin: url })).status, 200);
  });

  it('is given to an origin that is allowed, whose pages can read errors too', async () => {
    const { url } = await gateways.start(client, { apiKeys: ['key'], allowOrigins: ['https://Chat.test/'] });
    const origin = 'https://chat.test';
    const asked = await send(url, CHAT, { origin, 'access-control-request-headers': 'authorization' }, 'OPTIONS');
    assert.deepEqual([asked.status, asked.headers['access-control-allow-headers']], [204, 'authorization']);
    const { status, headers } = await send(url, '/v1/models', { origin });
    assert.deepEqual([status, headers['access-control-allow-origin']], [401, origin]);
  });

  it('names a port that is taken', async () => {
    const port = Number(new URL((await gateways.start(client)).url).port);
    await assert.rejects(gateways.start(client, { port }), { code: 'LISTEN_FAILED', message: /EADDRINUSE/ });
  });
});
