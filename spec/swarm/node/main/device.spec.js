import assert from 'node:assert/strict';
import { blockBytes, openCheckpoint } from 'sepal/model';
import { planOnDevice } from '#lib/swarm/node/main/device.js';

describe("a node's device", () => {
  let model;
  before(async () => (model = await openCheckpoint('tiny')));

  /** On a large host, with a GPU that has room for this many blocks beside the KV budget. */
  async function plan(gpuBlocks, given) {
    const kvBudgetBytes = 2 ** 20;
    const gpuBytes = (kvBudgetBytes + gpuBlocks * blockBytes(model.config)) / 0.7;
    const memoryOf = async (choice) =>
      choice === 'cpu'
        ? { device: { kind: 'cpu' }, freeBytes: 2 ** 33 }
        : { device: { kind: 'gpu', description: 'A small GPU' }, freeBytes: gpuBytes };
    const { device, blockCount, whyNotGpu } = await planOnDevice(model, { kvBudgetBytes, ...given }, memoryOf);
    return [device, blockCount, /^A small GPU has \d+.B free/.test(whyNotGpu)];
  }

  it("takes the blocks that fit the GPU's memory", async () => {
    assert.deepEqual(await plan(2.5), ['auto', 2, false]);
    assert.deepEqual(await plan(2.5, { blockCount: 2 }), ['auto', 2, false]);
    assert.deepEqual(await plan(2.5, { device: 'cpu' }), ['cpu', 6, false]);
  });

  it('leaves room on the GPU for the head and a draft model', async () => {
    const each = blockBytes(model.config);
    assert.deepEqual(await plan(3.5, { headBytes: each, draftBytes: each }), ['auto', 1, false]);
    assert.deepEqual(await plan(3.5, { blockCount: 3, headBytes: 100 * each }), ['cpu', 3, true]);
  });

  it('is the CPU if the fewest blocks, or those asked for, do not fit the GPU', async () => {
    assert.deepEqual(await plan(0.5), ['cpu', 6, true]);
    assert.deepEqual(await plan(-3, { blockCount: 5 }), ['cpu', 5, true]);
    await assert.rejects(plan(0.5, { device: 'gpu' }), { code: 'OUT_OF_MEMORY' });
  });
});
