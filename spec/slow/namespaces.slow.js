// Needs root and iproute2. All traffic stays on a bridge inside a namespace that this spec makes.
import assert from 'node:assert/strict';
import { execFileSync, spawnSync } from 'node:child_process';
import { sepalIn, Servers } from '../cli/support.js';
import { until } from '../support/until.js';

const HOSTS = [1, 2, 3, 4];
const name = (host) => `sepal-${process.pid}-${host}`;
const ip = (line) => execFileSync('ip', line.split(' '));
const inside = (host) => ['ip', 'netns', 'exec', name(host)];

describe('nodes in separate network namespaces', () => {
  const servers = new Servers();
  const made = [];

  before(function () {
    if (process.getuid?.() !== 0 || spawnSync('ip', ['-V']).error) this.skip();
    for (const host of [0, ...HOSTS]) {
      ip(`netns add ${name(host)}`);
      made.push(name(host));
    }
    ip(`-n ${name(0)} link add name hub up type bridge`);
    for (const host of HOSTS) {
      ip(`-n ${name(0)} link add name to${host} up master hub type veth peer name eth0 netns ${name(host)}`);
      ip(`-n ${name(host)} address add 10.77.0.${host}/24 dev eth0`);
      for (const link of ['lo', 'eth0']) ip(`-n ${name(host)} link set ${link} up`);
    }
  });
  afterEach(() => servers.close());
  after(() => made.forEach((each) => ip(`netns delete ${each}`)));

  it('place themselves, find each other from one address, and answer with pushes', async () => {
    const flags = ['serve', 'tiny', '--num-blocks', '2', '--listen', '0.0.0.0:31330', '--open'];
    await servers.startIn(inside(1), ...flags);
    await servers.startIn(inside(2), ...flags, '--join', '10.77.0.1:31330');
    await servers.startIn(inside(3), ...flags, '--join', '10.77.0.2:31330');
    const asked = ['generate', 'tiny', 'Hello', '--max-tokens', '20', '--json', '--join', '10.77.0.3:31330'];
    const { stdout, stderr } = await sepalIn(inside(4), ...asked);
    assert.ok(stdout, stderr);
    const { tokenIds, route, pushesUsed } = JSON.parse(stdout);
    assert.deepEqual(
      route.map(({ address }) => address.split('/')[2]),
      ['10.77.0.1', '10.77.0.2', '10.77.0.3'],
    );
    assert.equal(tokenIds.length, 20);
    assert.ok(pushesUsed > 0);
  });

  it('serve HTTP to another machine with a key, or with --open', async () => {
    for (const [host, flags, status] of [
      [1, ['--open'], 200],
      [2, ['--api-key', 'secret'], 401],
    ]) {
      const server = await servers.startIn(
        inside(host),
        'serve',
        'tiny',
        '--host',
        '0.0.0.0',
        '--port',
        '8000',
        ...flags,
      );
      await until(() => server.output.includes('listening http'), 'the gateway');
      const ask = `fetch('http://10.77.0.${host}:8000/v1/models').then(({ status }) => console.log(String(status)))`;
      const [command, ...args] = [...inside(4), process.execPath, '-e', ask];
      assert.equal(Number(execFileSync(command, args, { timeout: 30_000 })), status);
    }
  });
});
