import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { networkInterfaces } from 'node:os';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { until } from '../support/until.js';

export const MODEL = 'HuggingFaceTB/SmolLM2-135M-Instruct';

export const GOLDENS = JSON.parse(readFileSync(new URL('../real/goldens.json', import.meta.url))).filter(
  ({ model }) => model === MODEL,
);

const START_TIMEOUT_MS = 300_000;
const SERVER_FLAGS = [
  ...['--device', 'cpu', '--torch_dtype', 'float32', '--throughput', '1', '--num_handlers', '2'],
  ...['--skip_reachability_check', '--no_auto_relay', '--host_maddrs', '/ip4/127.0.0.1/tcp/0'],
];

/** Real Petals peers, as processes. Each is given its initial peer, so none falls back on the public ones. */
export class Pythons {
  #running = [];

  constructor({ model = MODEL, prefix } = {}) {
    assert.deepEqual(Object.keys(networkInterfaces()), ['lo'], 'Run Petals only through spec/petals/run.sh');
    this.model = model;
    this.prefix = prefix;
  }

  /** Without `join`, it starts a swarm. */
  async server(blocks, join) {
    const swarm = join ? ['--initial_peers', join] : ['--new_swarm'];
    const prefix = this.prefix ? ['--dht_prefix', this.prefix] : [];
    const flags = ['--block_indices', blocks, ...swarm, ...prefix, ...SERVER_FLAGS];
    const peer = this.#spawn('-m', 'petals.cli.run_server', this.model, ...flags);
    peer.child.stdout.resume();
    await until(() => peer.log.includes('] Started') || peer.child.exitCode !== null, 'a server', START_TIMEOUT_MS);
    assert.equal(peer.child.exitCode, null, peer.log);
    const [, address, peerId] = /Running a server on \['([^']+\/p2p\/(\w+))'/.exec(peer.log);
    return { address, peerId, kill: peer.kill };
  }

  /** `call(name, arguments)` runs a function of client.py. */
  async client(join, blocked = []) {
    assert.ok(join);
    const options = { initial_peers: [join], dht_prefix: this.prefix, blocked_servers: blocked };
    const script = fileURLToPath(new URL('client.py', import.meta.url));
    const peer = this.#spawn(script, this.model, JSON.stringify(options));
    const lines = createInterface(peer.child.stdout)[Symbol.asyncIterator]();
    const read = async () => {
      const { value } = await Promise.race([lines.next(), peer.exited]);
      return JSON.parse(value ?? assert.fail(peer.log));
    };
    await read();
    async function call(name, args = {}) {
      peer.child.stdin.write(`${JSON.stringify([name, args])}\n`);
      const { value, error } = await read();
      if (error) throw new Error(error);
      return value;
    }
    return { call, kill: peer.kill };
  }

  async close() {
    await Promise.all(this.#running.splice(0).map(({ kill }) => kill()));
  }

  /** A peer is a dozen processes, so it gets a group of its own. */
  #spawn(...args) {
    const child = spawn(`${process.env.SEPAL_PETALS_DIR}/bin/python`, args, { detached: true });
    const closed = once(child, 'close');
    let killed = false;
    const kill = async () => {
      if (!killed) process.kill(-Number(child.pid), 'SIGKILL');
      killed = true;
      await closed;
    };
    const peer = { child, log: '', exited: once(child, 'exit'), kill };
    void closed.then(() => (killed = true));
    child.stderr.on('data', (text) => (peer.log += text));
    this.#running.push(peer);
    return peer;
  }
}
