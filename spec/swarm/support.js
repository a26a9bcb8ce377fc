import assert from 'node:assert/strict';
import { SwarmClient, SwarmNode } from 'sepal/swarm';
import { localNodes } from '#lib/swarm/net/local.js';
import { until } from '../support/until.js';

export const PROMPT = 'Tell me about the sea.';

/**
 * Options for a client whose nodes compute no token until the reader asks for it. An answer that is not read on then
 * stays in the middle, with its sessions. Nothing is drafted.
 */
export const LOCKSTEP = { maxAheadTokens: 1 };

export const range = (text) => {
  const [start, end] = text.split(':').map(Number);
  return { start, end };
};

export const slowed = (pace) => (processor) => ({
  ...processor,
  module: new URL('./fixtures/slow.js', import.meta.url),
  data: { inner: processor.data, ...pace },
});

/** A switch for `slowed`: the model hangs from `stop()` until `go()`. */
export function brake() {
  const hold = new Int32Array(new SharedArrayBuffer(4));
  const go = () => {
    Atomics.store(hold, 0, 0);
    Atomics.notify(hold, 0);
  };
  return { wrapProcessor: slowed({ hold }), stop: () => Atomics.store(hold, 0, 1), go };
}

/**
 * Nodes and clients in this process, in f32. Each joins the first node that is still up. Clients dial the nodes, as
 * they would from another process, unless `isLocal` is set. `clientOptions` are the defaults of `client`.
 */
export class Swarm {
  nodes = [];
  clients = [];

  constructor(model = 'tiny', { isLocal = false, clientOptions } = {}) {
    Object.assign(this, { model, isLocal, clientOptions });
  }

  get join() {
    return this.nodes.find(({ addresses }) => addresses.length > 0)?.addresses;
  }

  async node(blocks, options) {
    const place = typeof blocks === 'string' ? { blocks: range(blocks) } : { numBlocks: blocks };
    const node = await SwarmNode.start({ model: this.model, weights: 'f32', join: this.join, ...place, ...options });
    if (!this.isLocal) localNodes.delete(node.peerId);
    this.nodes.push(node);
    return node;
  }

  async start(ranges, options) {
    const first = await this.node(ranges[0], options);
    return [first, ...(await Promise.all(ranges.slice(1).map((blocks) => this.node(blocks, options))))];
  }

  async client(options) {
    const client = await SwarmClient.connect({
      model: this.model,
      weights: 'f32',
      join: this.join,
      ...this.clientOptions,
      ...options,
    });
    this.clients.push(client);
    return client;
  }

  /** The node that serves a block of an answer now. */
  serving(generation, block) {
    const { peerId } = generation.result.route.find(({ start, end }) => start <= block && block < end);
    return this.nodes.find((node) => node.peerId === peerId);
  }

  async atRest() {
    let held;
    const isEmpty = async () => {
      const gauges = await Promise.all([
        ...this.nodes.map(async (node) => (await node.stats()).gauges),
        ...this.clients.map((client) => client.gauges()),
      ]);
      held = gauges.flatMap((each) => Object.entries(each).filter(([, value]) => value !== 0));
      return held.length === 0;
    };
    await until(isEmpty, 'every gauge to be zero').catch(() => assert.deepEqual(held, []));
  }

  async close() {
    await Promise.all(this.clients.splice(0).map((client) => client.close()));
    await Promise.all(this.nodes.splice(0).map((node) => node.destroy()));
  }
}

/** Reads an answer until it has this many tokens, and leaves it open. */
export async function readTo(generation, tokens) {
  const pieces = generation[Symbol.asyncIterator]();
  while (generation.result.tokenIds.length < tokens)
    assert.ok(!(await pieces.next()).done, 'the answer ended too soon');
  return generation;
}

/** How many tasks each node's processor has finished. */
export const tasksOf = (nodes) =>
  Promise.all(nodes.map(async (node) => (await node.stats()).pool.scheduler.counts.completed));

/** Reads an answer, and awaits `action` once it has this many tokens. The nodes run ahead, unless in `LOCKSTEP`. */
export async function midAnswer(generation, tokens, action) {
  let done = false;
  for await (const _ of generation) {
    if (done || generation.result.tokenIds.length < tokens) continue;
    done = true;
    await action();
  }
  assert.ok(done, 'the answer ended too soon');
  return generation.result;
}
