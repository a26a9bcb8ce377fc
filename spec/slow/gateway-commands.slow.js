import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import OpenAI from 'openai';
import { ASK, collect } from '../gateway/support.js';
import { until } from '../support/until.js';
import { sepal, Servers } from '../cli/support.js';

const run = promisify(execFile);

describe('sepal gateway, and sepal serve --port', () => {
  const servers = new Servers();
  let folder, tls;

  async function serve(...flags) {
    const node = await servers.start('serve', 'tiny', '--handlers', '1', '--threads', '1', ...flags);
    const [, url] = await until(() => /^listening (http\S+)$/m.exec(node.output), 'the second line', 25_000);
    assert.match(node.address, /^\/ip4\/127\.0\.0\.1\/tcp\/\d+\/p2p\//);
    return Object.assign(node, { url });
  }

  before(async () => {
    folder = await mkdtemp(join(tmpdir(), 'sepal-'));
    tls = { cert: join(folder, 'cert.pem'), key: join(folder, 'key.pem') };
    const kind = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=sepal';
    await run('openssl', [
      ...kind.split(' '),
      '-addext',
      'subjectAltName=IP:127.0.0.1',
      '-out',
      tls.cert,
      '-keyout',
      tls.key,
    ]);
  });
  after(() => rm(folder, { recursive: true }));
  afterEach(async () => {
    delete process.env.SEPAL_API_KEY;
    await servers.close();
  });

  it('gives an endpoint with one command, and finishes an answer on SIGTERM', async () => {
    const node = await serve('--port', '0', '--api-key', 'secret-1', '--api-key', 'secret-2');
    const metrics = await fetch(`${node.url}/metrics`, { headers: { authorization: 'Bearer secret-1' } });
    const samples = (await metrics.text()).split('\n');
    for (const line of ['sepal_node_ready 1', 'sepal_gateway_missing_blocks 0'])
      assert.ok(samples.includes(line), line);
    const openai = new OpenAI({ baseURL: `${node.url}/v1`, apiKey: 'secret-2', maxRetries: 0 });
    const stream = await openai.chat.completions.create({ ...ASK, max_tokens: 32, stream: true });
    node.child.kill('SIGTERM');
    assert.deepEqual((await collect(stream)).finishes, ['length']);
    assert.deepEqual(await node.exited, [0, null]);
    const lines = node.log
      .trim()
      .split('\n')
      .map((line) => JSON.parse(line));
    assert.equal(lines.find(({ id }) => id).completionTokens, 32);
    assert.doesNotMatch(node.log, /secret|the sea/);
  });

  it('runs both examples over HTTPS, with the key from the environment', async () => {
    const node = await serve('--metrics-port', '0');
    assert.deepEqual(await (await fetch(`${node.url}/health`)).json(), { ready: true, problems: [] });
    assert.equal((await fetch(`${node.url}/v1/models`)).status, 404);
    process.env.SEPAL_API_KEY = 'secret';
    const flags = ['--port', '0', '--tls-cert', tls.cert, '--tls-key', tls.key, '--model-name', 'my/"model"'];
    const { address } = await servers.start('gateway', 'tiny', '--join', node.address, ...flags);
    assert.match(address, /^https:\/\/127\.0\.0\.1:\d+$/);

    const env = { ...process.env, NODE_EXTRA_CA_CERTS: tls.cert, CURL_CA_BUNDLE: tls.cert };
    const sdk = await run(process.execPath, ['dist/examples/openai/chat.js', address], { env });
    assert.match(sdk.stdout, /^\(0 of \d+ prompt tokens reused\)$[^]*^\([1-9]\d* of \d+ prompt tokens reused\)$/m);
    const curl = (key) => run('sh', ['examples/openai/chat.sh', address], { env: { ...env, SEPAL_API_KEY: key } });
    const events = (await curl('secret')).stdout.match(/(?<=^data: ).*/gm);
    assert.equal(events.pop(), '[DONE]');
    const text = events.map((event) => JSON.parse(event).choices[0].delta.content ?? '').join('');
    assert.ok(sdk.stdout.startsWith(`> Name one ocean.\n${text}\n(`));
    await assert.rejects(curl('wrong'), /401/);
  });

  it('refuses a certificate and a key that are swapped, before it loads anything', async () => {
    const flags = ['--port', '0', '--tls-cert', tls.key, '--tls-key', tls.cert];
    const { code, stderr } = await sepal('serve', join(folder, 'no-model'), ...flags);
    assert.equal(code, 2);
    assert.match(stderr, /as a certificate and its key in PEM/);
  });
});
