import assert from 'node:assert/strict';
import { once } from 'node:events';
import { request } from 'node:http';
import { connect } from 'node:net';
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

const HEAD = 'POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n';
const connectTo = ({ url }) => connect(Number(new URL(url).port), '127.0.0.1');

/** Sends requests on one connection, and waits for no response. */
function pipeline(api, bodies, socket = connectTo(api)) {
  for (const body of bodies) {
    socket.write(`${HEAD}content-length: ${body.length}\r\n\r\n`);
    socket.write(body);
  }
  return socket;
}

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
    const large = { max_tokens: 1, stream: true, stop: Array(64).fill('x'.repeat(1024)) };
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

  it('passes that limit at up to 64 kB, whatever its text takes in memory', async () => {
    const api = await start({ maxQueuedBytes: 1 });
    const fields = { stream: true, stop: Array(60).fill('x'.repeat(1024)) };
    const sized = (bytes) => withField('0', fields).padEnd(bytes);
    model.stop();
    const taken = [];
    for (let i = 0; i < 3; i++) taken.push(await post(api.url, sized(65_536)));
    assert.match(await verdict(await post(api.url, sized(65_537))), /^429/);
    model.go();
    for (const response of taken) assert.match(await response.text(), /\[DONE\]/);
  });

  it('takes no more memory for coming a byte at a time', async () => {
    const api = await start();
    const body = withField(`"${'x'.repeat(200_000)}"`);
    const chunks = Buffer.from(body.replace(/./g, '1\r\n$&\r\n'));
    const before = heapBytes();
    const socket = connectTo(api);
    socket.write(`${HEAD}transfer-encoding: chunked\r\n\r\n`);
    socket.write(chunks);
    await api.has('queuedBytes', body.length);
    const grown = heapBytes() - before;
    socket.write('0\r\n\r\n');
    const [reply] = await once(socket, 'data');
    socket.destroy();
    assert.match(String(reply), /^HTTP\/1.1 200/);
    assert.ok(grown < 5 * MB, `The heap grew by ${grown} bytes`);
  });

  it('is given back with its response and its turn when a client that pipelines leaves', async () => {
    const api = await start();
    model.stop();
    const socket = pipeline(
      api,
      [false, true, false, true].map((stream) => withField('0', { stream })),
    );
    await api.has('queued', 3);
    socket.destroy();
    for (const gauge of ['queued', 'queuedBytes', 'responses']) await api.has(gauge, 0);
    assert.deepEqual(
      api.log.map(({ status }) => status),
      [499, 499, 499, 499],
    );
  });

  it('is given back once it is refused, though the refusal waits behind another response', async () => {
    const api = await start();
    const padding = `"${'x'.repeat(4 * MB)}"`;
    const messages = [{ role: 'user', content: 'x'.repeat(4 * MB) }];
    const refused = [
      withField(padding, { best_of: 2 }),
      withField('0', { messages }),
      withField('0', { messages, stream: true }),
    ].map((body) => Buffer.from(body));
    model.stop();
    const socket = pipeline(api, [withField('0')]);
    await api.has('running', 1);
    const before = heapBytes();
    pipeline(api, [...refused, ...refused, ...refused], socket);
    await api.has('responses', 7);
    await api.has('answers', 1);
    await api.has('queuedBytes', 0);
    const grown = heapBytes() - before;
    assert.ok(grown < 10 * MB, `The heap grew by ${grown} bytes`);
    let replies = '';
    socket.on('data', (data) => (replies += data));
    model.go();
    const statuses = () => replies.match(/(?<=HTTP\/1.1 )\d+/g) ?? [];
    await until(() => statuses().length === 10, 'every response');
    socket.destroy();
    assert.deepEqual(statuses(), ['200', ...Array(9).fill('400')]);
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
