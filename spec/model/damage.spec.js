import assert from 'node:assert/strict';
import { mkdtemp, open, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { blocksProcessor, openCheckpoint } from 'sepal/model';
import { writeSeededCheckpoint } from '#lib/model/checkpoint/seeded.js';
import { fetchBlocks, fetchHead } from './checkpoint/support.js';

describe('a checkpoint that would give wrong output without an error', () => {
  let folder;
  beforeEach(async () => (folder = await mkdtemp(join(tmpdir(), 'sepal-spec-'))));
  afterEach(() => rm(folder, { recursive: true }));

  async function loadWith(dtype, role, bytes) {
    await writeSeededCheckpoint(folder, { num_hidden_layers: 1 }, { dtype });
    const checkpoint = await openCheckpoint(folder);
    const { [`blk.0.${role}.weight`]: tensor } = await fetchBlocks(checkpoint, { start: 0, end: 1 });
    const file = await open(tensor.path, 'r+');
    await file.write(bytes, 0, bytes.length, tensor.offset);
    await file.close();
    return blocksProcessor(checkpoint, { start: 0, end: 1, weights: 'q8_0', threads: 1, budgetBytes: 1 });
  }

  async function openWith(changes) {
    await writeSeededCheckpoint(folder);
    const path = join(folder, 'config.json');
    await writeFile(path, JSON.stringify({ ...JSON.parse(await readFile(path, 'utf8')), ...changes }));
    return openCheckpoint(folder);
  }

  for (const [dtype, nan] of Object.entries({ F32: '0000c07f', BF16: 'c07f', F16: '007e' })) {
    it(`is refused for a NaN in ${dtype}`, () =>
      assert.rejects(
        loadWith(dtype, 'ffn_down', Buffer.from(nan, 'hex')),
        /"model.layers.0.mlp.down_proj.weight" holds NaN/,
      ));
  }

  it('is refused for a norm that was never filled in', () =>
    assert.rejects(loadWith('F32', 'ffn_norm', Buffer.alloc(4 * 64)), {
      code: 'BAD_CHECKPOINT',
      message: /all zeros/,
    }));

  it('has its stored head used, though it is called tied', async () => {
    assert.equal(
      (await fetchHead(await openWith({ tie_word_embeddings: true })))['output.weight'].name,
      'lm_head.weight',
    );
  });

  it("keeps the newer spelling's theta when scaling is added in the older", async () => {
    const rope = {
      rope_parameters: { rope_theta: 1e6 },
      rope_scaling: { type: 'yarn', factor: 4 },
      rope_theta: undefined,
    };
    assert.equal((await openWith(rope)).config.ropeTheta, 1e6);
  });
});
