import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { sepalIn, Servers } from '../cli/support.js';
import { canMakeNamespaces, Machines } from '../support/namespaces.js';
import { until } from '../support/until.js';

describe('nodes in separate network namespaces', () => {
  const servers = new Servers();
  const machines = new Machines();
  const inside = (host) => machines.inside(host);

  before(function () {
    if (!canMakeNamespaces()) this.skip();
    machines.connect('lan', Object.fromEntries([1, 2, 3, 4].map((host) => [host, `10.77.0.${host}/24`])));
  });
  afterEach(() => servers.close());
  after(() => machines.close());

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
