import assert from 'node:assert/strict';
import { once } from 'node:events';
import { mkdtemp, rm } from 'node:fs/promises';
import { connect, createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { openCheckpoint } from 'sepal/model';
import { writeSeededCheckpoint } from '#lib/model/checkpoint/seeded.js';
import { writeSwarmKey } from '#lib/swarm/net/keys.js';
import { Swarm } from './support.js';

const WIDTH = 2048;
export const TOKEN_BYTES = 4 * WIDTH;
export const MBIT = 125_000;
const TICK_MS = 20;

/** One direction of a connection. `rate` is in bytes a second, and at 0 not even a close gets through. */
class Lane {
  rate = Infinity;
  passed = 0;
  #credit = 0;

  constructor(from, to) {
    Object.assign(this, { from, to });
    from.on('readable', () => this.#pass()).on('error', () => {});
  }

  tick() {
    this.#credit = (this.rate * TICK_MS) / 1000;
    this.#pass();
    if (this.from.destroyed && this.rate > 0) this.to.destroy();
  }

  #pass() {
    const { from, to } = this;
    while (!to.writableNeedsDrain) {
      const bytes = Math.floor(Math.min(from.readableLength, this.rate === Infinity ? Infinity : this.#credit));
      const chunk = from.read(bytes);
      if (!chunk) return;
      this.#credit -= bytes;
      this.passed += bytes;
      to.write(chunk);
    }
  }
}

/** A proxy in front of one node. Each of `connections` has an `up` lane, towards the node, and a `down` lane. */
class Proxy {
  connections = [];
  #timer = setInterval(() => this.#lanes().forEach((lane) => lane.tick()), TICK_MS);
  #server = createServer({ noDelay: true }, (outer) => {
    const inner = connect({ host: '127.0.0.1', port: this.port, noDelay: true });
    this.connections.push({ up: new Lane(outer, inner), down: new Lane(inner, outer) });
  });

  async listen() {
    await once(this.#server.listen(0, '127.0.0.1'), 'listening');
    return `127.0.0.1:${this.#server.address().port}`;
  }

  close() {
    clearInterval(this.#timer);
    for (const { from } of this.#lanes()) from.destroy();
    return new Promise((resolve) => this.#server.close(resolve));
  }

  #lanes() {
    return this.connections.flatMap(({ up, down }) => [up, down]);
  }
}

async function freePort() {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address();
  await new Promise((resolve) => server.close(resolve));
  return port;
}

/** A swarm whose model has wide hidden states and little arithmetic, so that its time goes to the links. */
export function useSlowLinks(modelBlocks = 2) {
  const proxies = [];
  let folder;
  const links = {
    /** What nodes and clients have logged of failures and departures. */
    complaints: [],

    /** A node that is reached only through a proxy. */
    async node(blocks, options) {
      const proxy = new Proxy();
      proxies.push(proxy);
      const announce = [await proxy.listen()];
      proxy.port = await freePort();
      const listen = [`127.0.0.1:${proxy.port}`];
      const node = await links.swarm.node(blocks, { listen, announce, handlers: 1, logger, ...options });
      return { node, connections: proxy.connections };
    },

    client: (options) => links.swarm.client({ logger, ...options }),
  };
  const note = (fields, message) => {
    if (fields.code || /Cannot push|left|stopped answering/.test(message)) links.complaints.push(message);
  };
  const logger = { debug() {}, info: note, warn: note, error: note };

  before(async () => {
    folder = await mkdtemp(join(tmpdir(), 'sepal-'));
    const shape = { hidden_size: WIDTH, head_dim: 32, num_attention_heads: 2, num_key_value_heads: 1 };
    const rest = { intermediate_size: 32, num_hidden_layers: modelBlocks, eos_token_id: 287 };
    await writeSeededCheckpoint(join(folder, 'model'), { ...shape, ...rest });
    await writeSwarmKey((links.swarmKey = join(folder, 'swarm.key')));
    links.swarm = new Swarm(await openCheckpoint(join(folder, 'model')));
  });
  afterEach(async () => {
    await Promise.all(proxies.splice(0).map((proxy) => proxy.close()));
    await links.swarm.close();
    links.complaints.length = 0;
  });
  after(() => rm(folder, { recursive: true }));
  return links;
}

/** Resolves to the answer's tokens, and fails if it needed a failover. */
export async function answer(client, promptTokens, options) {
  const generation = client.generate('x'.repeat(promptTokens), { raw: true, maxTokens: 2, ...options });
  const { tokenIds, failovers } = await generation.complete();
  assert.equal(failovers, 0);
  return tokenIds;
}

export const answers = (client, count, promptTokens, options) =>
  Promise.all(Array.from({ length: count }, () => answer(client, promptTokens, options)));

/** Why nodes gave no report. */
export async function statusErrors(client) {
  const { nodes, missing, unreachable } = await client.status();
  return [...nodes.flatMap(({ error }) => error ?? []), ...missing, ...unreachable];
}
