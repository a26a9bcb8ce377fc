import assert from 'node:assert/strict';
import { blockBytes, kvBytes } from 'sepal/model';
import { SwarmNode, swarmStatus } from 'sepal/swarm';
import { Models } from '../../support/models.js';

describe("a node's memory", () => {
  const models = new Models();
  let model;
  before(async () => (model = await models.make({ max_position_embeddings: 16_384 })));
  after(() => models.remove());

  /** `maxMemoryBytes` holds `blocks` blocks with a cache of `tokens`. */
  for (const [blocks, tokens, options, expected] of [
    [6, 100_000, {}, 'blocks 6, context 16384'],
    [6, 10_016, {}, 'blocks 6, context 10016'],
    [6, 4096, {}, 'blocks 6, context 4096'],
    [3, 8064, {}, 'blocks 2, context 12224'],
    [2, 8192, {}, 'blocks 2, context 8192'],
    [1, 1024, {}, 'blocks 1, context 1024'],
    [6, 2048, { numBlocks: 6 }, 'blocks 6, context 2048'],
  ]) {
    it(`for ${blocks} blocks and ${tokens} tokens gives ${expected}`, async () => {
      const maxMemoryBytes = blocks * (blockBytes(model.config, 'q8_0') + tokens * kvBytes(model.config, 'q8_0'));
      const node = await SwarmNode.start({ model, maxMemoryBytes, handlers: 1, ...options });
      const { contextTokens } = await swarmStatus({ join: node.addresses });
      const { start, end } = node.blocks;
      await node.destroy();
      assert.equal(`blocks ${end - start}, context ${contextTokens}`, expected);
    });
  }
});
