import assert from 'node:assert/strict';
import { once } from 'node:events';
import { request } from 'node:http';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { keepForSuite } from '../support/hooks.js';
import { until } from '../support/until.js';
import { brake, Swarm } from '../swarm/support.js';
import { ASK, Gateways, post } from './support.js';

const MB = 2 ** 20;
const withField = (json, fields) =>
  `${JSON.stringify({ ...ASK, max_tokens: 1, ...fields }).slice(0, -1)},"metadata":${json}}`;
const verdict = async (response) => `${response.status} ${(await response.json()).error?.message}`;

function heapBytes() {
  setFlagsFromString('--expose-gc');
  runInNewContext('gc')();
  return process.memoryUsage().heapUsed;
}

describe("a request's body", () => {
  const swarm = new Swarm();
  const gateways = new Gateways();
  const model = brake();
  const start = (options) => gateways.start(swarm.clients[0], { maxRunningRequests: 1, ...options });

  before(async () => {
    await swarm.node('0:6', { handlers: 1, wrapProcessor: model.wrapProcessor });
    await swarm.client({ maxKeptSessions: 0 });
  });
  afterEach(async () => {
    model.go();
    await gateways.close();
    await swarm.atRest();
    keepForSuite(); // Heartbeats outlive a request.
  });
  after(() => swarm.close());

  it('is refused if it is absurdly deep or wide, and not for what its strings hold', async () => {
    const { url } = await start();
    const fields = JSON.stringify(Object.fromEntries(Array.from({ length: 20_000 }, (_, i) => [`k${i}`, i])));
    for (const [json, expected] of [
      ['['.repeat(MB) + ']'.repeat(MB), /^400 .*more than 128 levels/],
      [`${'{"a":'.repeat(200)}1${'}'.repeat(200)}`, /^400 .*more than 128 levels/],
      [`[${Array(MB).fill('{}').join()}]`, /^400 .*more than 262144 values/],
      [fields, /^400 .*more than 16384 fields/],
      ['['.repeat(100) + ']'.repeat(100), /^200/],
      [JSON.stringify(['\\', '"[{,'.repeat(MB)]), /^200/],
    ]) {
      assert.match(await verdict(await post(url, withField(json))), expected);
    }
  });

  it('is not kept while its request waits', async () => {
    const api = await start();
    const body = withField(`[${Array(100_000).fill('{}').join()},"${'x'.repeat(4 * MB)}"]`, { stream: true });
    model.stop();
    const responses = [await post(api.url, body)];
    const before = heapBytes();
    for (let i = 0; i < 8; i++) responses.push(await post(api.url, body));
    await api.has('queued', 8);
    // Each takes about 10 MB once it is parsed.
    const grown = heapBytes() - before;
    assert.ok(grown < 20 * MB, `The heap grew by ${grown} bytes`);
    model.go();
    for (const response of responses) assert.match(await response.text(), /\[DONE\]/);
  });

  it('counts against a limit in bytes while it waits, which small ones pass', async () => {
    const api = await start({ maxQueuedBytes: 300_000 });
    const large = { max_tokens: 1, stream: true, stop: Array(64).fill('x'.repeat(1000)) };
    model.stop();
    const taken = [await post(api.url, large), await post(api.url, large), await post(api.url, large)];
    const refused = await post(api.url, large);
    assert.match(await verdict(refused), /^429 .*--max-queued-bytes is 300000/);
    assert.equal(refused.headers.get('retry-after'), '1');
    taken.push(await post(api.url, { max_tokens: 1, stream: true }));
    model.go();
    for (const response of taken) assert.match(await response.text(), /\[DONE\]/);
    await api.has('queuedBytes', 0);
  });

  it('counts from its first byte, until its sender leaves', async () => {
    const api = await start({ maxQueuedBytes: 2 * MB });
    const headers = { 'content-type': 'application/json' };
    const stalled = request(`${api.url}/v1/completions`, { method: 'POST', headers, agent: false });
    stalled.write(' '.repeat(MB));
    await api.has('queuedBytes', MB);
    const body = withField(`"${'x'.repeat(7 * MB)}"`);
    assert.match(await verdict(await post(api.url, body)), /^429/);
    await once(stalled.destroy(), 'error');
    await api.has('queuedBytes', 0);
    assert.match(await verdict(await post(api.url, body)), /^200/);
    await until(() => api.log.some(({ status }) => status === 499), 'the sender that left to be logged');
  });
});
