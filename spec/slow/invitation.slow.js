import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { cpSync, existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { tinyFolder } from '#lib/model/checkpoint/tiny.js';
import { decodeToken } from '#lib/swarm/invitation/index.js';
import { sepalIn, Servers } from '../cli/support.js';
import { fixture } from '../model/checkpoint/support.js';
import { canMakeNamespaces, Machines } from '../support/namespaces.js';
import { until } from '../support/until.js';
import { linesOf, showsToken } from '../swarm/invitation/support.js';

const MAIN = fileURLToPath(import.meta.resolve('#lib/cli/main.js'));
const HALF = ['--num-blocks', '3'];
const WAIT_MS = 90_000;

/** As release 0.1.0 wrote them, with the peer ID that it gave. */
const OLD_FILES = {
  key: '/key/swarm/psk/1.0.0/\n/base16/\n9eac2ad36eee3bc02e9e1f2eb948931e53f4948e7c367b8052b22cbd3f7c71d8\n',
  identity: '/key/sepal/identity/1.0.0/\n/base16/\ne2aa5c69642244610d7daa7e305ed9fdb19e123c8feafc616a814c9d55b0d889\n',
  peerId: '12D3KooWNanhNyFsobYmj3gtGLfcnSr9h5WDMrpmiD6eK8QpGPpY',
};

describe('a swarm of one invitation', () => {
  const servers = new Servers();
  const machines = new Machines();
  const others = [];
  let folder;
  let variables;

  const stateOf = (machine) => join(folder, String(machine));
  const on = (machine) => [...machines.inside(machine), 'env', `XDG_STATE_HOME=${stateOf(machine)}`, ...variables];
  const start = (machine, ...args) => servers.startIn(on(machine), ...args);
  const run = (machine, ...args) => sepalIn(on(machine), ...args);
  const peerIdOf = ({ address }) => address.split('/p2p/')[1];
  const idsOf = (nodes) => new Set(nodes.map(peerIdOf));

  async function succeed(machine, ...args) {
    const { code, stdout, stderr } = await run(machine, ...args);
    assert.equal(code, 0, stderr);
    return stdout;
  }
  const invite = async (machine, ...args) => (await succeed(machine, 'invite', ...args)).trim();
  const status = async (machine, token) => JSON.parse(await succeed(machine, 'status', '--json', '--join', token));
  const nodesOf = async (machine, token) => idsOf((await status(machine, token)).nodes);
  const ask = async (machine, ...args) =>
    JSON.parse(await succeed(machine, 'generate', ...args, 'Hello', '--max-tokens', '12', '--json'));

  async function stop(server, signal = 'SIGTERM') {
    server.child.kill(signal);
    await server.exited;
  }

  /** Any other program on a machine. */
  function launch(machine, ...words) {
    const [file, ...args] = [...on(machine), ...words];
    const child = spawn(file, args, { stdio: ['pipe', 'pipe', 'inherit'] });
    const program = { child, output: '', exited: once(child, 'close') };
    child.stdout.on('data', (text) => (program.output += text));
    others.push(program);
    return program;
  }

  async function script(machine, code) {
    const program = launch(machine, process.execPath, '--input-type=module', '-e', code);
    await program.exited;
    return program.output.trim();
  }

  beforeEach(function () {
    if (!canMakeNamespaces()) this.skip();
    folder = mkdtempSync(join(tmpdir(), 'sepal-'));
    variables = ['SEPAL_THREADS=1'];
    machines.connect('lan', Object.fromEntries([1, 2, 3, 4].map((host) => [host, `10.77.0.${host}/24`])));
  });
  afterEach(async () => {
    await Promise.all([servers.close(), ...others.splice(0).map((program) => stop(program))]);
    machines.close();
    if (folder) rmSync(folder, { recursive: true });
  });

  it('answers whoever has the token and nobody else, and shows the token nowhere', async () => {
    variables.push('SEPAL_LOG_LEVEL=debug');
    const first = await start(1, 'serve', 'tiny', '--share', '--port', '8000', ...HALF);
    const token = await invite(1);
    const second = await start(2, 'join', 'sepal', 'join', ...linesOf(token, 40), ...HALF);
    const gateway = await start(3, 'gateway', '--join', token);
    const { tokenIds, route } = await ask(4, '--join', token);
    assert.deepEqual([tokenIds.length, route.length], [12, 2]);
    assert.deepEqual([3, 4].map(stateOf).filter(existsSync), []);
    // A member's machine needs no token.
    assert.deepEqual((await ask(2)).tokenIds, tokenIds);
    assert.match(await succeed(1, 'status'), /all are served/);

    const fetchAll = (host) => `for (const path of ['', 'health', 'metrics', 'status', 'v1/models'])
      console.log(await fetch('http://${host}:8000/' + path).then((reply) => reply.text(), (error) => error.cause.code))`;
    assert.match(await script(4, fetchAll('10.77.0.1')), /^(ECONNREFUSED\s*){5}$/);
    const pages = [await script(1, fetchAll('127.0.0.1')), await script(3, fetchAll('127.0.0.1'))];
    for (const page of pages) assert.match(page, /"id":"tiny"/);

    const exposed = await run(4, 'serve', 'tiny', '--share', '--host', '0.0.0.0', '--port', '8000');
    assert.match(exposed.stderr, /Cannot serve HTTP on 0\.0\.0\.0 without a key/);

    await succeed(4, 'keygen', join(folder, 'other.key'));
    for (const key of [[], ['--swarm-key', join(folder, 'other.key')]]) {
      const { code, stdout, stderr } = await run(4, 'status', '--join', '10.77.0.1:31330', ...key);
      assert.deepEqual([code, stdout], [1, '']);
      assert.match(stderr, /Cannot reach .*the same --swarm-key/s);
    }

    const key = Buffer.from(decodeToken(token).key).toString('hex');
    const processList = [second, gateway].map(({ child }) => readFileSync(`/proc/${child.pid}/cmdline`, 'utf8'));
    const printed = [first, second, gateway].flatMap(({ log, output }) => [log, output]);
    for (const text of [...pages, ...processList, ...printed, JSON.stringify(await status(4, token))]) {
      assert.ok(!showsToken(text, token) && !text.includes(key), text);
    }
  });

  it('works where the machines have only IPv6', async () => {
    for (const machine of [1, 2]) {
      machines.ip(machine, `address del 10.77.0.${machine}/24 dev lan`);
      machines.ip(machine, `address add fd77::${machine}/64 dev lan nodad`);
    }
    await start(1, 'serve', 'tiny', '--share', ...HALF);
    const token = await invite(1);
    assert.deepEqual(decodeToken(token).addresses, ['/ip6/fd77::1/tcp/31330']);
    await start(2, 'join', token, ...HALF);
    assert.equal((await ask(2, '--join', token)).route.length, 2);
  });

  it('shows the line to run on a terminal', async () => {
    const line = `exec '${process.execPath}' '${MAIN}' serve tiny --share`;
    const terminal = launch(1, 'script', '--quiet', '--command', line, '/dev/null');
    await until(() => terminal.output.includes('listening'), 'the node', WAIT_MS);
    assert.ok(terminal.output.includes(`\nsepal join ${await invite(1)}\r\n`), terminal.output);
    terminal.child.stdin.write('\x03');
    assert.deepEqual(await terminal.exited, [0, null]);
  });

  it('is the same after a crash, and after a reboot that brings another address', async () => {
    const share = () => start(1, 'serve', 'tiny', '--share', ...HALF);
    const crashed = await share();
    const token = await invite(1);
    await stop(crashed, 'SIGKILL');
    const restarted = await share();
    assert.deepEqual([restarted.address, await invite(1)], [crashed.address, token]);

    const second = await start(2, 'join', token, ...HALF);
    await until(() => restarted.log.includes(peerIdOf(second)), 'the first to meet the second', WAIT_MS);
    await stop(restarted);
    machines.ip(1, 'address del 10.77.0.1/24 dev lan');
    machines.ip(1, 'address add 10.77.0.91/24 dev lan');
    await share();
    const both = idsOf([crashed, second]);
    assert.deepEqual(await nodesOf(4, await invite(1)), both);
    // The old token's only address is gone, but a member's machine knows others.
    assert.deepEqual(await nodesOf(2, token), both);
    const { code, stderr } = await run(4, 'status', '--join', token);
    assert.equal(code, 1);
    assert.match(stderr, /10\.77\.0\.1\/tcp\/31330.*firewall.*sepal invite/s);
  });

  it('outlasts its first machine: a member restarts with no token, and invites another', async () => {
    const first = await start(1, 'serve', 'tiny', '--share', '--weights', 'f32', ...HALF);
    const token = await invite(1);
    const second = await start(2, 'join', token, ...HALF);
    const third = await start(3, 'join', token, ...HALF);
    const { tokenIds } = await ask(4, '--join', token);
    await stop(first);
    await stop(second);
    await start(2, 'join', ...HALF);
    const later = await invite(2);
    assert.deepEqual(await nodesOf(4, later), idsOf([second, third]));
    assert.deepEqual(new Set((await status(4, later)).nodes.map(({ weights }) => weights)), new Set(['f32']));
    await start(4, 'serve', '--join', later, '--blocks', '0:6');
    assert.deepEqual((await ask(4, '--join', later)).tokenIds, tokenIds);
  });

  it('shares a machine with other members, other swarms and a program that has its port', async () => {
    const blocker = launch(1, process.execPath, '-e', "net.createServer().listen(31330, () => console.log('up'))");
    await until(() => blocker.output, 'the other program', WAIT_MS);
    const first = await start(1, 'serve', 'tiny', '--share', ...HALF);
    const token = await invite(1);
    const copy = join(folder, 'my model');
    cpSync(await tinyFolder(), copy, { recursive: true });
    const [second, stranger] = await Promise.all([
      start(1, 'join', token, ...HALF),
      start(1, 'serve', copy, '--share'),
    ]);
    assert.deepEqual(await nodesOf(4, token), idsOf([first, second]));

    assert.match((await run(1, 'invite')).stderr, /several swarms\. Name one:(\n {2}--swarm \w+ .*, running){2}/);
    const local = await invite(1, '--swarm', './my model');
    assert.match((await run(2, 'join', local)).stderr, /runs \.\/my model from its members' disks.*--model PATH/);
    const wrongCopy = await run(2, 'join', local, '--model', fixture('plain'));
    assert.match(wrongCopy.stderr, /^error: .* serves .*my model, not .*plain/m);
    assert.match((await run(2, 'join', local)).stderr, /--model PATH/, 'The wrong copy is not kept');
    const guest = await start(2, 'join', local, '--model', copy);
    assert.deepEqual(await nodesOf(4, local), idsOf([stranger, guest]));
    assert.equal((await ask(4, copy, '--join', local)).tokenIds.length, 12);
    assert.equal((await ask(2, '--join', local)).tokenIds.length, 12);
  });

  it('keeps to the commit that it started with', async () => {
    const hub = launch(
      1,
      process.execPath,
      '--input-type=module',
      '-e',
      `
      import { MockHub } from '${import.meta.resolve('../model/checkpoint/mock-hub.js')}';
      import { createInterface } from 'node:readline';
      const hub = await new MockHub().listen();
      for await (const folder of createInterface(process.stdin)) console.log(hub.url, hub.publish(folder));`,
    );
    const replies = createInterface(hub.child.stdout);
    const files = join(folder, 'files');
    cpSync(await tinyFolder(), files, { recursive: true });
    async function publish(readme) {
      writeFileSync(join(files, 'README.md'), readme);
      hub.child.stdin.write(`${files}\n`);
      const [url, commit] = (await once(replies, 'line'))[0].split(' ');
      // An empty cache, which remembers nothing of the branch.
      variables.push(
        `HF_ENDPOINT=${url}`,
        'HF_HUB_OFFLINE=0',
        `HF_HUB_CACHE=${join(folder, readme)}`,
        `XDG_CACHE_HOME=${folder}`,
      );
      return commit;
    }
    const commit = await publish('first');
    await stop(await start(1, 'serve', 'owner/model', '--share', ...HALF));
    assert.notEqual(await publish('second'), commit);
    await start(1, 'serve', 'owner/model', '--share', ...HALF);
    const token = await invite(1);
    await start(1, 'join', token, ...HALF);
    const { nodes } = await status(4, token);
    assert.deepEqual(
      nodes.map((node) => node.commit),
      [commit, commit],
    );
  });

  it("takes an earlier release's key and identity files, beside members that use only those", async () => {
    for (const name of ['key', 'identity']) writeFileSync(join(folder, name), OLD_FILES[name], { mode: 0o600 });
    const key = ['--swarm-key', join(folder, 'key')];
    const first = await start(1, 'serve', 'tiny', '--share', ...key, '--identity', join(folder, 'identity'), ...HALF);
    assert.equal(peerIdOf(first), OLD_FILES.peerId);
    await start(2, 'serve', 'tiny', ...key, '--listen', '0.0.0.0:31330', '--join', '10.77.0.1:31330', ...HALF);
    assert.equal((await ask(4, '--join', await invite(1))).route.length, 2);
    assert.equal(existsSync(stateOf(2)), false);
    await start(3, 'join', '10.77.0.2:31330', ...key, ...HALF);
    assert.equal((await nodesOf(4, await invite(3))).size, 3);
  });

  it('shuts a member out with `leave` and a new token', async () => {
    const first = await start(1, 'serve', 'tiny', '--share');
    const old = await invite(1);
    assert.match((await run(1, 'leave')).stderr, /is running\. Stop it first/);
    await stop(first);
    await succeed(1, 'leave');
    await start(1, 'serve', 'tiny', '--share');
    assert.equal((await nodesOf(4, await invite(1))).size, 1);
    const refused = await run(4, 'status', '--join', old);
    assert.equal(refused.code, 1);
    assert.match(refused.stderr, /another swarm key\. That is another swarm, or the key has changed/);
    const newcomer = await run(3, 'join', old);
    assert.equal(newcomer.code, 1);
    assert.match(newcomer.stderr, /^error: .*the key has changed/m);
    assert.match((await run(3, 'invite')).stderr, /No swarm is kept/);
  });

  it('starts from a relay, whose token leads to the model once there is one', async () => {
    // As on a rented server: its own address is private, and a public one leads to it.
    machines.ip(1, 'address add 203.0.113.1/32 dev lo');
    for (const machine of [2, 3, 4]) machines.ip(machine, 'route add 203.0.113.1 via 10.77.0.1');
    const share = () => start(1, 'relay', '--share', '--announce', '203.0.113.1');
    const relay = await share();
    const token = await invite(1);
    assert.deepEqual(decodeToken(token).addresses, ['/ip4/203.0.113.1/tcp/31330']);
    assert.match((await run(3, 'join', token)).stderr, /no model yet\. Add one with `sepal serve MODEL --share --join/);

    await start(2, 'serve', 'tiny', '--share', '--join', token, '--weights', 'f32', ...HALF);
    await start(3, 'join', token, ...HALF);
    assert.equal((await ask(4, '--join', token)).route.length, 2);
    assert.deepEqual(
      (await status(4, token)).nodes.map(({ weights }) => weights),
      ['f32', 'f32'],
    );
    await stop(relay);
    assert.equal((await share()).address, relay.address);
    assert.deepEqual(decodeToken(await invite(1)).model, { name: 'tiny', commit: undefined, weights: 'f32' });

    const spare = await start(4, 'relay', '--join', token);
    await until(() => spare.log.includes(peerIdOf(relay)), 'the second relay to find the first', WAIT_MS);
  });

  it("is joined by the systemd unit's command, from its variables and its credential", async () => {
    await start(1, 'serve', 'tiny', '--share', ...HALF);
    mkdirSync(join(folder, 'd'));
    writeFileSync(join(folder, 'd', 'token'), `${await invite(1)}\n`, { mode: 0o440 });
    const unit = readFileSync(new URL('../../examples/systemd/sepal.service', import.meta.url), 'utf8');
    const setting = (name) =>
      new RegExp(`^${name}=(.*)`, 'm').exec(unit)[1].replace(/%(\w)/g, `${folder}/$1`).split(' ');
    variables.push(...setting('Environment'));
    const service = await start(2, ...setting('ExecStart').slice(2));
    assert.doesNotMatch(service.log, /"warn"/);
    assert.equal((await nodesOf(4, await invite(2, '--state-dir', join(folder, 'S', 'sepal')))).size, 2);
  });
});
