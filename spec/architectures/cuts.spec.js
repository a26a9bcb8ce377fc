import assert from 'node:assert/strict';
import { findCuts } from '#lib/model/gguf/cuts.js';
import { RULES } from '#lib/model/gguf/rules.js';
import { wholeModel } from '#lib/model/gguf/slice.js';
import { MODELS } from './models.js';

const PATTERN = 'attention.sliding_window_pattern';
const RECURRENT = 'attention.recurrent_layers';
const KV_HEADS = 'attention.head_count_kv';
const INDEXERS = 'attention.indexer.types';

function header(architecture, blocks, keys = {}, names = []) {
  const entries = Object.entries({ block_count: blocks, ...keys });
  return {
    architecture,
    keys: Object.fromEntries(entries.map(([key, value]) => [`${architecture}.${key}`, { type: 'u32', value }])),
    tensors: names.map((name) => ({ name })),
  };
}

const cutsOf = (architecture, blocks, ...rest) =>
  findCuts(header(architecture, blocks, ...rest), { blocks, vocabSize: 258 })?.cuts;
const flags = (text) => Array.from(text, Number);

describe('cuts', () => {
  it('are allowed only for architectures that the comparison has a model of', () => {
    const covered = new Set(MODELS.map(({ architecture }) => architecture));
    assert.deepEqual(
      [...RULES.keys()].filter((architecture) => !covered.has(architecture)),
      [],
    );
  });

  it('leave both kinds of block in every part', () => {
    assert.deepEqual(cutsOf('jamba', 12, { [KV_HEADS]: flags('001000011000') }), [0, 3, 8, 12]);
    assert.deepEqual(cutsOf('jamba', 6, { [KV_HEADS]: flags('010111') }), [0, 2, 6]);
    assert.deepEqual(cutsOf('jamba', 4, { [KV_HEADS]: flags('0000') }), [0, 4]);
    assert.deepEqual(cutsOf('qwen35', 6, { [RECURRENT]: flags('110110'), full_attention_interval: 2 }), [0, 3, 6]);
    assert.deepEqual(cutsOf('qwen35', 11), [0, 4, 11]);
  });

  it('come only before a block that can start a slice', () => {
    assert.deepEqual(cutsOf('glm-dsa', 6, { [INDEXERS]: flags('110010') }), [0, 1, 4, 6]);
  });

  /** The architecture, its blocks, keys with which it splits, and what makes it run only whole. */
  const VARIANTS = [
    ...[0, 1, 3, 2 ** 32 - 1].map((period) => ['gpt-oss', 8, {}, { [PATTERN]: period }]),
    ['qwen35', 8, {}, { full_attention_interval: 0 }],
    ['qwen35', 8, {}, { [RECURRENT]: true }],
    ['qwen35', 8, {}, { [RECURRENT]: flags('1010') }],
    ['gemma4', 4, { [PATTERN]: flags('1010') }, { [PATTERN]: 2 }],
    ['gemma4', 4, { [PATTERN]: flags('1010') }, { 'attention.shared_kv_layers': 2 }],
    ['gemma4', 4, { [PATTERN]: flags('1010') }, { embedding_length_per_layer_input: 8 }],
    ['llama', 4, { [KV_HEADS]: flags('2222') }, { [KV_HEADS]: flags('2211') }],
    ['llama4', 8, { interleave_moe_layer_step: 2 }, { interleave_moe_layer_step: 3 }],
    ['llama4', 8, { interleave_moe_layer_step: 2 }, { 'attention.sliding_window': 0 }],
    ['deci', 4, {}, { feed_forward_length: flags('1011') }],
    ['glm-dsa', 8, { context_length: 4096 }, { context_length: 2 ** 20 }],
    ['glm-dsa', 8, {}, { [INDEXERS]: false }],
    ['smallthinker', 16, { [PATTERN]: 4 }, { [PATTERN]: 3 }],
    ['nanbeige', 8, {}, { block_count: 4, num_loops: 2 }],
  ];
  for (const [architecture, blocks, usual, odd] of VARIANTS) {
    it(`are refused for ${architecture} with ${JSON.stringify(odd)}`, () => {
      assert.ok(cutsOf(architecture, blocks, usual).length > 2);
      assert.equal(cutsOf(architecture, blocks, { ...usual, ...odd }), undefined);
    });
  }

  it('are refused where a slice could have a size that libllama treats specially', () => {
    for (const [architecture, most] of Object.entries({ gemma2: 45, gemma3: 62, exaone4: 63, 'command-r': 63 })) {
      assert.ok(cutsOf(architecture, most));
      assert.equal(cutsOf(architecture, most + 1), undefined);
    }
  });

  it('are refused for MPT with learned positions', () => {
    assert.equal(cutsOf('mpt', 8, {}, ['position_embd.weight']), undefined);
  });

  it('are none, or in order from 0 to the last block, whatever a key holds', () => {
    const odd = [0, -1, 0.5, 2 ** 40, '1e30', true, [], [0], ['a'], flags('00000000'), flags('011011011')];
    const keys = [PATTERN, RECURRENT, KV_HEADS, INDEXERS, 'full_attention_interval', 'interleave_moe_layer_step'];
    for (const architecture of RULES.keys()) {
      for (const [key, value] of keys.flatMap((each) => odd.map((one) => [each, one]))) {
        const cuts = cutsOf(architecture, 8, { [key]: value }) ?? [0, 8];
        const isRising = cuts.every((cut, index) => Number.isInteger(cut) && cut > (cuts[index - 1] ?? -1));
        assert.ok(isRising && cuts[0] === 0 && cuts.at(-1) === 8, `${architecture}, ${key}: ${JSON.stringify(value)}`);
      }
    }
  });
});

describe('blocks that draft further tokens', () => {
  const blocksOf = (architecture, names) =>
    wholeModel(header(architecture, 9, { nextn_predict_layers: 1 }, names), { vocabSize: 258 }).keys[
      `${architecture}.block_count`
    ].value;

  it('are counted in a DeepSeek-V4 file only if it has them', () => {
    assert.equal(blocksOf('deepseek4', ['blk.8.nextn.eh_proj.weight']), 8);
    assert.equal(blocksOf('deepseek4', []), 9);
    assert.equal(blocksOf('deepseek2', []), 8);
  });
});
