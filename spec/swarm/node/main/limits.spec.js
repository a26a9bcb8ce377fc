import assert from 'node:assert/strict';
import { blockBytes, headBytes, openCheckpoint } from 'sepal/model';
import { SwarmNode } from 'sepal/swarm';
import { nodeLimits, withMemoryPlan } from '#lib/swarm/node/main/options.js';
import { PeerUsage } from '#lib/swarm/node/main/peers.js';

describe("a node's limits", () => {
  it("pace a peer after a second's worth of frames", () => {
    const peer = new PeerUsage('p', 10);
    assert.deepEqual(
      Array.from({ length: 11 }, () => peer.pace(5000)),
      [...Array(10).fill(0), 100],
    );
    assert.throws(() => peer.admit(5050), { code: 'PEER_LIMIT', retryAfterMs: 50 });
    assert.equal(peer.pace(5100), 0);
  });

  it('give it as many blocks as fit beside the KV cache', async () => {
    const checkpoint = await openCheckpoint('tiny');
    const each = blockBytes(checkpoint.config, 'q8_0');
    const count = async (options) => (await withMemoryPlan(options, nodeLimits(options), checkpoint)).blockCount;
    assert.equal(await count({}), 6);
    assert.equal(await count({ maxMemoryBytes: 5 * each + headBytes(checkpoint.config), kvBudgetBytes: each + 1 }), 3);
    await assert.rejects(count({ maxMemoryBytes: each }), /do not fit .* --max-memory/);
    await assert.rejects(count({ maxMemoryBytes: 3 * each, numBlocks: 4 }), { code: 'OUT_OF_MEMORY' });
  });

  it('have its capacity and its speed only if it is free to choose how many blocks it takes', async () => {
    const checkpoint = await openCheckpoint('tiny');
    const plan = (options, model = checkpoint) => withMemoryPlan(options, nodeLimits(options), model);
    const { capacity, speed } = await plan({ threads: 'auto' });
    assert.deepEqual(capacity, { blocks: 6, withHead: 6 });
    assert.ok(speed > 0 && speed < Infinity);
    const picky = { ...checkpoint, config: { ...checkpoint.config, refusedSizes: [2] } };
    for (const fixed of [await plan({ numBlocks: 2 }), await plan({}, picky)]) {
      assert.deepEqual([fixed.capacity, fixed.speed], [undefined, undefined]);
    }
  });

  it('refuse blocks that the model lacks, and a start that was given up', async () => {
    const start = (options) => SwarmNode.start({ model: 'tiny', ...options });
    await assert.rejects(start({ blocks: { start: 4, end: 7 } }), /4:7 of tiny .* within 0:6/);
    await assert.rejects(start({ numBlocks: 7 }), /from 1 to 6/);
    await assert.rejects(start({ model: undefined }), { code: 'INVALID_ARGUMENT', message: /model must be/ });
    await assert.rejects(start({ weights: 'f8' }), /one of f32/);
    const stop = new AbortController();
    const wrapProcessor = (processor) => (setImmediate(() => stop.abort()), processor);
    await assert.rejects(start({ signal: stop.signal, wrapProcessor }), { status: 499 });
  });
});
