import assert from 'node:assert/strict';
import { mkdtemp, readFile, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { blockBytes, kvBytes, KV_STEP_TOKENS, openCheckpoint } from 'sepal/model';
import { writeSeededCheckpoint } from '#lib/model/checkpoint/seeded.js';
import { sepal, Servers } from '../cli/support.js';
import { parameters } from '../model/checkpoint/support.js';

const MB = 2 ** 20;
const SHAPE = {
  num_hidden_layers: 30,
  hidden_size: 3072,
  intermediate_size: 8192,
  num_attention_heads: 24,
  num_key_value_heads: 8,
  head_dim: 128,
};

describe('a checkpoint of 3 billion parameters, in shards above 2 GB', () => {
  const servers = new Servers();
  let folder;
  before(async function () {
    if (process.platform !== 'linux') this.skip();
    folder = await mkdtemp(join(tmpdir(), 'sepal-spec-'));
    await writeSeededCheckpoint(folder, SHAPE, { dtype: 'BF16', shardBytes: 2300 * MB });
  });
  afterEach(() => servers.close());
  after(() => folder && rm(folder, { recursive: true }));

  it('is served by three nodes, each peaking under 1.3 times its weights and cache plus 300 MB', async () => {
    const { config } = await openCheckpoint(folder);
    assert.ok(parameters(config) >= 3e9);
    const nodes = [];
    for (const blocks of ['0:10', '10:20', '20:30']) {
      nodes.push(
        await servers.start('serve', folder, '--blocks', blocks, ...(nodes[0] ? ['--join', nodes[0].address] : [])),
      );
    }
    const { stdout, stderr } = await sepal(
      'generate',
      folder,
      'Hi',
      '--raw',
      '--max-tokens',
      '8',
      '--json',
      '--join',
      nodes[0].address,
    );
    assert.equal(stdout && JSON.parse(stdout).tokenIds.length, 8, stderr);
    const heldMb = (10 * (blockBytes(config, 'q8_0') + KV_STEP_TOKENS * kvBytes(config, 'q8_0'))) / MB;
    for (const { child } of nodes) {
      const peakMb = Number(/VmHWM:\s+(\d+)/.exec(await readFile(`/proc/${child.pid}/status`, 'utf8'))[1]) / 1024;
      console.log(`      peak ${Math.round(peakMb)} MB, for ${Math.round(heldMb)} MB of weights and cache`);
      assert.ok(peakMb < 1.3 * heldMb + 300);
    }
  });
});
