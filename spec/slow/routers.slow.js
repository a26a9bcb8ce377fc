import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { keptMembers } from '#lib/swarm/invitation/state.js';
import { writeSwarmKey } from '#lib/swarm/net/keys.js';
import { sepalIn, Servers } from '../cli/support.js';
import { openOrSkip, SMALL } from '../real/support.js';
import { keepForSuite } from '../support/hooks.js';
import { Internet } from '../support/internet.js';
import { canMakeNamespaces } from '../support/namespaces.js';
import { until } from '../support/until.js';

const DELAY_MS = 25;
const PORT = 31330;
const GATEWAY = 'http://127.0.0.1:8000';
const ALL_GOLDENS = JSON.parse(await readFile(new URL('../real/goldens.json', import.meta.url), 'utf8'));
const GOLDENS = ALL_GOLDENS.filter(({ model }) => model === SMALL);

/** Runs in a namespace. Gives how long each of `count` TCP handshakes took, or why it failed. */
async function handshakes(host, port, count) {
  const { connect } = await import('node:net');
  const one = (resolve) => {
    const startMs = performance.now();
    const socket = connect({ host, port, timeout: 2500 });
    const end = (outcome) => (socket.destroy(), resolve(outcome));
    socket.on('connect', () => end(performance.now() - startMs));
    socket.on('timeout', () => end('silence')).on('error', ({ code }) => end(code));
  };
  const outcomes = [];
  while (outcomes.length < count) outcomes.push(await new Promise(one));
  return outcomes;
}

/** Runs in a namespace. Dials the relay, and asks it for a connection to a node, with this key or none. */
async function useRelay(lib, keyFile, relay, nodeId) {
  const { createHost } = await import(`${lib}host.js`);
  const { readSwarmKey } = await import(`${lib}keys.js`);
  const { parseAddress } = await import(`${lib}addresses.js`);
  const host = await createHost({
    usesRelays: true,
    swarmKey: keyFile ? await readSwarmKey(keyFile, console) : undefined,
  });
  try {
    const { remoteAddr } = await host.dial(parseAddress(relay, 'join'));
    return String((await host.dial(remoteAddr.encapsulate(`/p2p-circuit/p2p/${nodeId}`))).remotePeer);
  } catch (error) {
    return error.message;
  }
}

describe('two nodes and a gateway, each behind its own NAT, at 25 ms of delay and 1% loss', () => {
  const net = new Internet();
  const servers = new Servers();
  const running = {};
  let folder, token;

  const on = (machine) => [...net.machines.inside(machine), 'env', 'HF_HUB_OFFLINE=1'];
  const state = (machine) => ['--state-dir', join(folder, machine)];
  const start = async (machine, ...args) =>
    (running[machine] = await servers.startIn(on(machine), ...args, ...state(machine)));
  const idOf = (machine) => running[machine].address.split('/').at(-1);
  const relayOf = (peerId) => ['relay1', 'relay2'].find((name) => running[name] && idOf(name) === peerId);

  async function invite(machine) {
    const { stdout, stderr } = await sepalIn(on(machine), 'invite', ...state(machine));
    assert.ok(stdout, stderr);
    return stdout.trim();
  }

  const status = () => net.call('home3', async (url) => (await fetch(`${url}/status`)).json(), GATEWAY);

  /** Through which relay go the gateway's two links, and the one between the nodes. Undefined while one is missing. */
  async function relaysInUse() {
    const { nodes } = await status();
    const between = nodes[0]?.report?.links.find(({ peerId }) => peerId === nodes[1]?.peerId);
    return between && [nodes[0].via, nodes[1].via, between.via].map(relayOf);
  }

  /** The gateway's text for a golden case. `midway` is called after its fifth piece. */
  async function ask({ prompt, raw }, midway) {
    const question = raw ? { prompt } : { messages: [{ role: 'user', content: prompt }] };
    const body = JSON.stringify({ model: SMALL, ...question, temperature: 0, max_tokens: 32, stream: true });
    const script = `const headers = { 'content-type': 'application/json' };
      const reply = await fetch(process.argv[1], { method: 'POST', headers, body: process.argv[2] });
      for await (const bytes of reply.body) process.stdout.write(bytes);`;
    const url = `${GATEWAY}/v1/${raw ? '' : 'chat/'}completions`;
    const [file, ...args] = [...on('home3'), process.execPath, '--input-type=module', '-e', script, url, body];
    const pieces = [];
    for await (const line of createInterface(spawn(file, args, { stdio: ['ignore', 'pipe', 'inherit'] }).stdout)) {
      assert.doesNotMatch(line, /^(data: )?\{"error"/);
      const [choice] = line.startsWith('data: {') ? JSON.parse(line.slice(6)).choices : [];
      const piece = choice?.text ?? choice?.delta?.content;
      if (piece && pieces.push(piece) === 5) midway?.();
    }
    return pieces.join('');
  }

  /** Resolves when both nodes are connected to both relays directly. */
  async function addRelay(machine, ...flags) {
    keepForSuite();
    await start(machine, 'relay', ...flags);
    const hasBoth = ({ report }) => report?.links.filter(({ isRelay, via }) => isRelay && !via).length === 2;
    await until(async () => (await status()).nodes.filter(hasBoth).length === 2, 'the nodes to dial it', 90_000);
  }

  const failovers = () => running.home3.log.split('Moved to another route').length - 1;

  before(async function () {
    if (!canMakeNamespaces()) this.skip();
    await openOrSkip(this, SMALL);
    folder = await mkdtemp(join(tmpdir(), 'sepal-routers-'));
    await net.start({ delayMs: DELAY_MS, lossPercent: 1 });
    for (const name of ['relay1', 'relay2', 'stranger']) net.server(name);
    // So from each home, another's address leads nowhere, or to the machine itself.
    for (const [name, host] of Object.entries({ home1: 10, home2: 11, home3: 10 })) net.home(name, host);

    await start('relay1', 'relay', '--share');
    const shared = ['--weights', 'f32', '--share', '--join', await invite('relay1')];
    await start('home1', 'serve', SMALL, '--blocks', '0:15', '--threads', '1', ...shared);
    token = await invite('home1');
    await start('home2', 'join', token, '--blocks', '15:30', '--threads', '1');
    await start('home3', 'gateway', '--join', token, '--no-draft');
  });

  afterEach(function () {
    if (this.currentTest.state !== 'failed') return;
    for (const [machine, { log }] of Object.entries(running)) console.log(`${machine}:\n${log.slice(-3000)}`);
  });

  after(async () => {
    await servers.close();
    await net.close();
    if (folder) await rm(folder, { recursive: true });
  });

  it('cannot dial each other, and have that delay', async () => {
    const tries = (from, host, count = 1) => net.call(from, handshakes, host, PORT, count);
    assert.equal(typeof (await tries('home2-nat', '192.168.1.11'))[0], 'number');
    assert.deepEqual(await tries('home3', net.addresses['home2-nat']), ['silence']);
    assert.deepEqual(await tries('relay1', net.addresses['home2-nat']), ['silence']);
    assert.match((await tries('home1', '192.168.1.11'))[0], /silence|EHOSTUNREACH/);
    const fastestMs = Math.min(...(await tries('home1', net.addresses.relay1, 10)).filter(Number));
    assert.ok(fastestMs >= 2 * (DELAY_MS - 1) && fastestMs < 2500, `${fastestMs} ms`);
  });

  it('give the golden tokens through a relay, with pushes, and have that loss', async () => {
    for (const golden of GOLDENS) assert.equal(await ask(golden), golden.text);
    const [{ prompt, tokenIds }] = GOLDENS;
    const asked = ['generate', '--join', token, prompt, '--max-tokens', '32', '--json', ...state('home3')];
    const { stdout, stderr } = await sepalIn(on('home3'), ...asked);
    assert.ok(stdout, stderr);
    const result = JSON.parse(stdout);
    assert.deepEqual(result.tokenIds, tokenIds);
    assert.ok(result.pushesUsed > 0);
    assert.equal(failovers(), 0);

    assert.deepEqual(await relaysInUse(), ['relay1', 'relay1', 'relay1']);
    for (const { roundTripMs, via } of (await status()).nodes[0].report.links) {
      assert.ok(roundTripMs >= (via ? 4 : 2) * (DELAY_MS - 1), `${roundTripMs} ms`);
    }
    const { crossed, dropped } = net.packets();
    console.log(`      ${dropped} of ${crossed} packets were lost`);
    assert.ok(dropped > 0.005 * crossed && dropped < 0.02 * crossed);
  });

  it('let a peer without the key neither join nor use the relay', async () => {
    const relay = `${net.addresses.relay1}:${PORT}`;
    const wrongKey = join(folder, 'wrong.key');
    await writeSwarmKey(wrongKey);
    for (const key of [[], ['--swarm-key', wrongKey]]) {
      const { code, stdout, stderr } = await sepalIn(on('stranger'), 'status', '--join', relay, ...key);
      assert.deepEqual([code, stdout], [1, '']);
      assert.match(stderr, /Cannot reach/);
    }
    const lib = new URL('.', import.meta.resolve('#lib/swarm/net/host.js')).href;
    const use = (key) => net.call('stranger', useRelay, lib, key, relay, idOf('home1'));
    assert.match(await use(''), /protocol/i);
    assert.match(await use(wrongKey), /another swarm key/);
    const [{ key }] = await keptMembers(join(folder, 'home1'));
    await writeFile(join(folder, 'right.key'), `/key/swarm/psk/1.0.0/\n/base16/\n${key}\n`, { mode: 0o600 });
    assert.equal(await use(join(folder, 'right.key')), idOf('home1'));
  });

  it('leave the text unchanged when the relay in use is killed in mid-answer', async () => {
    await addRelay('relay2', '--join', token);
    assert.deepEqual(await relaysInUse(), ['relay1', 'relay1', 'relay1']);
    assert.equal(await ask(GOLDENS[0], () => running.relay1.child.kill('SIGKILL')), GOLDENS[0].text);
    assert.ok(failovers() > 0);
    await until(async () => String(await relaysInUse()) === 'relay2,relay2,relay2', 'the other relay', 60_000);
  });

  it('leave it unchanged when that relay loses power, and so closes nothing', async () => {
    await addRelay('relay1', '--share');
    const before = failovers();
    assert.equal(await ask(GOLDENS[0], () => net.machines.ip('relay2', 'route del default')), GOLDENS[0].text);
    assert.ok(failovers() > before);
    await until(async () => String(await relaysInUse()) === 'relay1,relay1,relay1', 'the other relay', 60_000);
  });

  for (const [what, move] of [
    ['a node', () => net.moveHome('home2', 77)],
    ["a node's router", () => net.moveRouter('home1')],
    ['the gateway', () => net.moveHome('home3', 78)],
  ]) {
    it(`go on by themselves when the address of ${what} changes in mid-answer`, async () => {
      const before = failovers();
      assert.equal(await ask(GOLDENS[0], move), GOLDENS[0].text);
      assert.ok(failovers() > before);
      await until(relaysInUse, 'the link between the nodes', 60_000);
      assert.match((await status()).nodes[1].address, /^\/ip4\/192\.168\.1\.77\//);
    });
  }
});
