import assert from 'node:assert/strict';
import { parseConfig } from '#lib/model/checkpoint/config.js';
import { parameters, refusal } from './support.js';

const LLAMA_2_7B = {
  model_type: 'llama',
  num_hidden_layers: 32,
  hidden_size: 4096,
  intermediate_size: 11008,
  num_attention_heads: 32,
  vocab_size: 32000,
};

const parse = (keys, generation) => parseConfig('folder', { ...LLAMA_2_7B, ...keys }, generation);

describe("a checkpoint's configuration", () => {
  it("takes transformers' defaults for what it leaves out", () => {
    const { kvHeads, headSize, normEpsilon, ropeTheta, ropeScaling, contextTokens, tiedEmbeddings } = parse({
      rope_scaling: null,
    });
    assert.deepEqual(
      [kvHeads, headSize, normEpsilon, ropeTheta, ropeScaling, contextTokens, tiedEmbeddings],
      [32, 128, 1e-6, 10_000, undefined, 2048, false],
    );
    assert.equal(parse({ model_type: 'mistral' }).kvHeads, 8);
    assert.equal(parse({ model_type: 'qwen3', hidden_size: 1024 }).headSize, 128);
  });

  it('counts parameters without weights', () => {
    assert.equal(parameters(parse()), 6_738_415_616);
  });

  const original = { original_max_position_embeddings: 1024 };
  const scalings = [
    [{ factor: 2 }, { type: 'linear', factor: 2 }],
    [
      { factor: 8, low_freq_factor: 1, high_freq_factor: 4, ...original },
      { type: 'llama3', factor: 8, lowFrequencyFactor: 1, highFrequencyFactor: 4, originalContextTokens: 1024 },
    ],
    [
      { factor: 4, ...original },
      {
        type: 'yarn',
        factor: 4,
        betaFast: 32,
        betaSlow: 1,
        attentionFactor: 1.138629436111989,
        truncate: true,
        originalContextTokens: 1024,
      },
    ],
  ];
  for (const [keys, scaling] of scalings) {
    it(`reads ${scaling.type} scaling in all three spellings`, () => {
      const newer = parse({ rope_parameters: { rope_type: scaling.type, rope_theta: 5e5, ...keys } });
      assert.deepEqual([newer.ropeTheta, newer.ropeScaling], [5e5, scaling]);
      assert.deepEqual(parse({ rope_theta: 5e5, rope_scaling: { rope_type: scaling.type, ...keys } }), newer);
      assert.deepEqual(parse({ rope_theta: 5e5, rope_scaling: { type: scaling.type, ...keys } }), newer);
    });
  }

  it("stretches the context by YaRN's factor, and weighs its attention factor", () => {
    const config = parse({ rope_scaling: { type: 'yarn', factor: 4, mscale: 0.7, mscale_all_dim: 0.7 } });
    assert.deepEqual([config.contextTokens, config.ropeScaling.attentionFactor], [8192, 1]);
  });

  it('ends the context at the sliding window, if a block has one', () => {
    const context = (keys) =>
      parse({ num_hidden_layers: 3, sliding_window: 9, max_position_embeddings: 5000, ...keys }).contextTokens;
    const qwen = { model_type: 'qwen2', max_window_layers: 1 };
    const layer_types = ['full_attention', 'full_attention', 'full_attention'];
    assert.equal(context({}), 5000);
    assert.equal(context({ model_type: 'mistral' }), 9);
    assert.equal(context({ model_type: 'mistral', sliding_window: null }), 5000);
    assert.equal(context({ model_type: 'mistral', layer_types }), 5000);
    assert.equal(context(qwen), 5000);
    assert.equal(context({ ...qwen, use_sliding_window: true }), 9);
    assert.equal(context({ ...qwen, use_sliding_window: true, max_window_layers: 3 }), 5000);
    assert.equal(parse({ model_type: 'mistral', max_position_embeddings: 5000 }).contextTokens, 4096);
  });

  it("refuses a scaling of Qwen3's rotary embedding that llama.cpp lacks", () => {
    const rope_scaling = { type: 'yarn', factor: 4, truncate: false };
    assert.throws(() => parse({ model_type: 'qwen3', rope_scaling }), refusal('UNSUPPORTED_MODEL', 'rope_scaling'));
  });

  it('has the end-of-text tokens of both files, and the default only if they name none', () => {
    assert.deepEqual(parse({ eos_token_id: 1 }, { eos_token_id: [9, 7] }).endTokenIds, [1, 7, 9]);
    assert.deepEqual(parse({ eos_token_id: undefined }, { eos_token_id: 7 }).endTokenIds, [7]);
    assert.deepEqual(parse({ eos_token_id: [0, 1] }, { eos_token_id: null }).endTokenIds, [0, 1]);
    assert.throws(
      () => parse({}, { eos_token_id: '</s>' }),
      refusal('BAD_CHECKPOINT', 'generation_config.json', 'eos_token_id'),
    );
  });

  it('refuses what Sepal does not implement, and names the key', () => {
    for (const [keys, ...words] of [
      [{ model_type: 'gemma2' }, 'gemma2', 'llama, mistral, qwen2, qwen3'],
      [{ model_type: 'constructor' }],
      [{ model_type: undefined }],
      [{ architectures: ['LlamaForSequenceClassification'] }],
      [{ auto_map: { AutoModelForCausalLM: 'modeling.Custom' } }],
      [{ quantization_config: { quant_method: 'awq' } }, 'original safetensors'],
      [{ quantization: { bits: 4 } }, 'original safetensors'],
      [{ rope_scaling: { type: 'dynamic', factor: 2 } }, 'rope_scaling.type', 'dynamic'],
      [{ rope_parameters: { rope_type: 'longrope' } }, 'longrope'],
      [{ rope_parameters: { full_attention: { rope_theta: 1 } } }],
      [{ rope_parameters: { partial_rotary_factor: 0.5 } }, 'partial_rotary_factor'],
      [{ partial_rotary_factor: 0.5 }],
      [{ hidden_act: 'gelu' }, 'gelu'],
      [{ is_causal: false }],
      [{ dual_chunk_attention_config: {} }],
      [{ layer_types: Array(32).fill('linear_attention'), model_type: 'qwen3' }],
    ]) {
      assert.throws(() => parse(keys), refusal('UNSUPPORTED_MODEL', 'config.json', Object.keys(keys)[0], ...words));
    }
  });

  it('refuses a value of the wrong kind, and names the key', () => {
    for (const keys of [
      { hidden_size: undefined },
      { hidden_size: '4096' },
      { num_hidden_layers: 1e9 },
      { num_key_value_heads: 5 },
      { head_dim: 33 },
      { rms_norm_eps: -1 },
      { tie_word_embeddings: 'false' },
      { rope_scaling: 'yarn' },
      { rope_scaling: { factor: 2 } },
      { rope_scaling: { type: 'llama3', factor: 8 } },
      { layer_types: ['full_attention'] },
    ]) {
      assert.throws(() => parse(keys), refusal('BAD_CHECKPOINT', 'config.json', Object.keys(keys)[0]));
    }
  });
});
