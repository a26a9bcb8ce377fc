import assert from 'node:assert/strict';
import { blockBytes, headBytes, kvBytes } from 'sepal/model';
import { SwarmNode, swarmStatus } from 'sepal/swarm';
import { Models } from '../../../support/models.js';
import { until } from '../../../support/until.js';
import { keptLog } from '../../gguf/support.js';
import { range, Swarm } from '../../support.js';

describe("a node's memory", () => {
  const models = new Models();
  let model;
  before(async () => (model = await models.make({ max_position_embeddings: 16_384 })));
  after(() => models.remove());

  /** `maxMemoryBytes` holds the head, and `blocks` blocks with a cache of `tokens`. Without the last block, the head's room goes to the cache. */
  for (const [blocks, tokens, options, expected] of [
    [6, 100_000, {}, 'blocks 6, context 16384'],
    [6, 10_016, {}, 'blocks 6, context 10016'],
    [6, 4096, {}, 'blocks 6, context 4096'],
    [3, 8064, {}, 'blocks 2, context 12224'],
    [2, 8192, {}, 'blocks 2, context 8224'],
    [1, 1024, {}, 'blocks 1, context 1088'],
    [6, 2048, { numBlocks: 6 }, 'blocks 6, context 2048'],
  ]) {
    it(`for ${blocks} blocks and ${tokens} tokens gives ${expected}`, async () => {
      const maxMemoryBytes = memoryFor(blocks, tokens);
      const node = await SwarmNode.start({ model, maxMemoryBytes, handlers: 1, ...options });
      const { contextTokens } = await swarmStatus({ join: node.addresses });
      const { start, end } = node.blocks;
      await node.destroy();
      assert.equal(`blocks ${end - start}, context ${contextTokens}`, expected);
    });
  }

  const bytesFor = (blocks, tokens) => blocks * tokens * kvBytes(model.config, 'q8_0');
  const memoryFor = (blocks, tokens) =>
    headBytes(model.config, 'q8_0') + blocks * blockBytes(model.config, 'q8_0') + bytesFor(blocks, tokens);

  async function startLog(options) {
    const logged = [];
    const keep = (_, message) => logged.push(message);
    const node = await SwarmNode.start({
      model,
      handlers: 1,
      logger: { debug() {}, info: keep, warn: keep },
      ...options,
    });
    await node.destroy();
    return logged.join('\n');
  }

  it('tells why it takes only some blocks, that the rest are missing, and flags that do take them all', async () => {
    const maxMemoryBytes = memoryFor(6, 2048);
    const log = await startLog({ maxMemoryBytes });
    assert.match(log, /Taking up to 1 of 6 blocks.*room for a context/);
    assert.match(log, /No node serves blocks 1:6/);
    assert.doesNotMatch(log, /usable context is/);
    assert.match(log, /--num-blocks 6 for a context of 2048 tokens/);
    const enoughBytes = 2 ** 20 * /--max-memory (\d+)MB/.exec(log)[1];
    assert.match(await startLog({ maxMemoryBytes: enoughBytes }), /Serving blocks 0:6. The usable context is/);
    assert.doesNotMatch(await startLog({ maxMemoryBytes, numBlocks: 6 }), /Taking|No node serves/);
  });

  it('counts the head and the draft model only where it has the last block', async () => {
    const kvBudgetBytes = bytesFor(3, 64);
    const maxMemoryBytes = memoryFor(3, 64) - 1;
    const start = (options) => startLog({ maxMemoryBytes, kvBudgetBytes, ...options });
    assert.match(await start({ blocks: { start: 0, end: 3 }, draft: model }), /is not loaded[^]*Serving blocks 0:3/);
    await assert.rejects(start({ blocks: { start: 3, end: 6 } }), /its output head of 1 MB and a KV/);
    assert.match(await start({}), /Serving blocks 0:3/);
    await assert.rejects(start({ numBlocks: 3 }), /its output head/);
    await assert.rejects(start({ draft: model }), { code: 'OUT_OF_MEMORY', message: /MB for the draft model/ });
  });

  it('tells how much is missing, and a node with just that much covers the model', async () => {
    const { lines, logger } = keptLog();
    const swarm = new Swarm(model);
    const start = (maxMemoryBytes) => swarm.node(undefined, { maxMemoryBytes, weights: 'q8_0', handlers: 1, logger });
    try {
      const first = await swarm.node('0:4', { weights: 'q8_0', handlers: 1, logger });
      const { missing, missingBytes } = await swarmStatus({ join: first.addresses });
      assert.deepEqual([missing, missingBytes], [[range('4:6')], 2 ** 20 * Math.ceil(memoryFor(2, 8192) / 2 ** 20)]);
      assert.match(lines.at(-1), new RegExp(`blocks 4:6. ${missingBytes / 2 ** 20} MB of memory is missing`));
      assert.deepEqual((await start(missingBytes)).blocks, range('4:6'));
      assert.equal((await swarmStatus({ join: first.addresses })).missingBytes, undefined);
      assert.match(lines.join('\n'), /Every block is served/);
    } finally {
      await swarm.close();
    }
  });

  it('grows over the blocks of a node that has gone, with a KV budget that leaves room for them', async () => {
    const swarm = new Swarm(model);
    try {
      const [first, last] = await swarm.start(['0:3', '5:6'], { weights: 'q8_0', handlers: 1 });
      const free = await swarm.node(undefined, { maxMemoryBytes: memoryFor(3, 8192), weights: 'q8_0', handlers: 1 });
      const contextTokens = async () => (await swarmStatus({ join: first.addresses })).contextTokens;
      assert.deepEqual([free.blocks, await contextTokens()], [range('3:5'), 12_416]);
      await last.destroy();
      await until(() => free.state === 'online' && free.blocks.end === 6, 'the node to grow');
      assert.deepEqual([free.blocks, await contextTokens()], [range('3:6'), 8192]);
    } finally {
      await swarm.close();
    }
  });

  it('offers no --num-blocks where the weights do not fit', async () => {
    const log = await startLog({ maxMemoryBytes: memoryFor(3, 64), kvBudgetBytes: bytesFor(3, 64) });
    assert.match(log, /Taking up to 3 of 6 blocks.*--kv-budget.*--max-memory \d+MB/);
    assert.doesNotMatch(log, /--num-blocks/);
  });

  it('refuses a KV budget that holds too few tokens, with their number and the flag', async () => {
    for (const [options, message] of [
      [{ kvBudgetBytes: 1024 }, /holds 0 tokens.*--kv-budget/],
      [{ kvBudgetBytes: bytesFor(2, 63), blocks: { start: 1, end: 3 } }, /holds 32 tokens.*2 block.*--kv-budget/],
    ]) {
      await assert.rejects(
        SwarmNode.start({ model, ...options }).then((node) => node.destroy()),
        { message },
      );
    }
  });

  it('refuses a move to more blocks than its KV budget has room for', async () => {
    const node = await SwarmNode.start({
      model,
      handlers: 1,
      kvBudgetBytes: bytesFor(1, 64),
      blocks: { start: 0, end: 1 },
    });
    const refusal = await node.move({ start: 0, end: 6 }).catch((error) => error);
    const { blocks } = node;
    await node.destroy();
    assert.match(refusal?.message, /holds 0 tokens/);
    assert.deepEqual(blocks, { start: 0, end: 1 });
  });
});
