// The architectures that must split, small and at their real block counts.
import {
  allButLastOf,
  BIASED_EXPERTS,
  deep,
  DELTA_NET,
  describe,
  EXPERTS,
  GRANITE_SCALES,
  has,
  heads,
  headSize,
  lastOf,
  LATENT,
  leadingDense,
  LOCAL_ROPE,
  LONG_ROPE,
  pattern,
  PLAIN_EXPERTS,
  PREDICTS,
  QK_NORMS,
  QKV_BIASES,
  QUICK,
  rotated,
  SHARED_LENGTH,
  UNTIED,
  WINDOW,
  YARN,
} from './describe.js';

/** A small model for the quick subset, and one for each real block count. */
const family = (architecture, counts, ...parts) => [
  describe(architecture, ...parts, QUICK),
  ...counts.map((count) => describe(`${architecture}:${count}`, ...parts, deep(count))),
];

const LLAMA = { ...rotated(64), vocab_size: 258 };
const MISTRAL3 = [
  LLAMA,
  headSize(64),
  YARN,
  UNTIED,
  {
    // Short enough for the attention's temperature to change within a prompt.
    'rope.scaling.original_context_length': 16,
    'rope.scaling.factor': 64,
    'rope.scaling.yarn_beta_fast': 32,
    'rope.scaling.yarn_beta_slow': 1,
    'rope.scaling.yarn_log_multiplier': 1,
    'attention.temperature_scale': 0.1,
  },
];
const QWEN35 = [DELTA_NET, { 'rope.dimension_sections': [3, 3, 2, 0] }];
const QWEN35_MOE = [...QWEN35, EXPERTS, SHARED_LENGTH, UNTIED];
const QWEN3_NEXT = [DELTA_NET, EXPERTS, SHARED_LENGTH, UNTIED];
const GPT_OSS = [headSize(64), EXPERTS, WINDOW, YARN, QKV_BIASES];
const GLM4_MOE = [headSize(64), rotated(32), BIASED_EXPERTS, QKV_BIASES, UNTIED, PREDICTS];
const PHI3 = [rotated(64), has('attn_qkv'), { 'attention.sliding_window': 0 }];

const DEEPSEEK_YARN = { ...YARN, 'rope.scaling.yarn_log_multiplier': 0.1, vocab_size: 258 };
const GROUPS = { expert_count: 8, expert_group_count: 4, expert_group_used_count: 2 };
const DEEPSEEK_V3 = [LATENT, BIASED_EXPERTS, GROUPS, leadingDense(3), DEEPSEEK_YARN, UNTIED];
const DEEPSEEK_V2 = [
  LATENT,
  EXPERTS,
  leadingDense(1),
  DEEPSEEK_YARN,
  UNTIED,
  { expert_shared_count: 2, expert_weights_scale: 1 },
];
const LITE = { 'attention.q_lora_rank': undefined };
const UNABSORBED = {
  ...headSize(64, 32),
  'attention.key_length_mla': undefined,
  'attention.value_length_mla': undefined,
};
const vocabulary = (size) => ({ vocabulary: size, vocab_size: size });

// The head size is not the width over the heads, so the two attention scales that libllama chooses from differ.
const GEMMA3 = [
  headSize(64),
  WINDOW,
  LOCAL_ROPE,
  { embedding_length: 64, 'rope.scaling.type': 'linear', 'rope.scaling.factor': 8 },
];

const gemma4 = (period) => ({
  ...headSize(128),
  ...rotated(128),
  ...WINDOW,
  ...LOCAL_ROPE,
  ...pattern(allButLastOf(period)),
  'attention.key_length_swa': 64,
  'attention.value_length_swa': 64,
  'rope.dimension_count_swa': 64,
  'attention.shared_kv_layers': 0,
  embedding_length_per_layer_input: 0,
  final_logit_softcapping: 30,
  // Gemma 4 does not scale its attention scores.
  gains: { attn_q_norm: 0.2 },
  ...has('layer_output_scale', ['attn_v', allButLastOf(period)]),
});
/** As in the large models: global blocks have fewer KV heads, and their keys serve as values. */
const fewerGlobalHeads = (period) => heads(2, (block) => (lastOf(period)(block) ? 1 : 2));
// All are used: GELU rounds to f16, so sums in another order could choose other experts.
const GEMMA4_EXPERTS = {
  ...EXPERTS,
  expert_used_count: 4,
  ...has('ffn_gate_inp', 'ffn_gate_up_exps', 'ffn_down_exps.scale'),
};
const PER_BLOCK_INPUT = { embedding_length_per_layer_input: 32, ...has('attn_v') };
const sharedKv = (count) => ({ 'attention.shared_kv_layers': count, ...has('attn_k', 'attn_v', 'attn_k_norm') });

export const MAIN_MODELS = [
  ...family('llama', [32, 80], LLAMA, UNTIED),
  describe('llama:rope-freqs', LLAMA, has('rope_freqs')),
  describe('llama:rope-freqs-28', LLAMA, has('rope_freqs'), deep(28)),
  describe('llama:biases', LLAMA, QKV_BIASES, has('attn_output.bias', 'ffn_gate.bias', 'ffn_up.bias', 'ffn_down.bias')),
  describe('llama:experts', LLAMA, PLAIN_EXPERTS, UNTIED),
  describe('llama:experts-32', LLAMA, deep(32), PLAIN_EXPERTS, UNTIED, { expert_count: 8 }),
  ...family('mistral3', [26, 34, 40], ...MISTRAL3),
  describe('mistral3:experts', ...MISTRAL3, PLAIN_EXPERTS),
  ...family('qwen2', [24, 28, 80], QKV_BIASES, UNTIED),
  ...family('qwen3', [28, 36, 64], headSize(64)),
  ...family('qwen3moe', [48, 94], headSize(64), EXPERTS, UNTIED),
  ...family('qwen35', [24, 32, 64], ...QWEN35),
  describe('qwen35:nextn', ...QWEN35, UNTIED, PREDICTS),
  describe('qwen35:listed', { ...DELTA_NET, ...has(['attn_qkv', allButLastOf(2)], 'attn_gate') }, QWEN35[1], {
    'attention.recurrent_layers': allButLastOf(2),
  }),
  ...family('qwen35moe', [40, 48, 60], ...QWEN35_MOE),
  describe('qwen35moe:nextn', ...QWEN35_MOE, PREDICTS, has('ffn_gate_up_exps')),
  ...family('qwen3next', [48], ...QWEN3_NEXT),
  describe('qwen3next:nextn', ...QWEN3_NEXT, PREDICTS, { full_attention_interval: undefined }),
  ...family('gpt-oss', [24, 36], ...GPT_OSS),
  describe('glm4moe', ...GLM4_MOE, QK_NORMS, leadingDense(3), QUICK),
  describe('glm4moe:sections', ...GLM4_MOE, { 'rope.dimension_sections': [4, 6, 6, 0] }),
  describe('glm4moe:46', ...GLM4_MOE, deep(46)),
  describe('glm4moe:92', ...GLM4_MOE, QK_NORMS, leadingDense(3), deep(92)),
  ...family('deepseek2', [61], ...DEEPSEEK_V3),
  describe('deepseek2:nextn', ...DEEPSEEK_V3, PREDICTS),
  describe('deepseek2:unabsorbed', ...DEEPSEEK_V2, UNABSORBED, heads(2)),
  describe('deepseek2:v2-60', ...DEEPSEEK_V2, deep(60)),
  describe('deepseek2:lite-27', ...DEEPSEEK_V2, LITE, deep(27)),
  describe('deepseek2:gigachat-26', LATENT, BIASED_EXPERTS, DEEPSEEK_YARN, UNTIED, LITE, deep(26)),
  describe('deepseek2:kanana-48', LATENT, BIASED_EXPERTS, LITE, deep(48), vocabulary(128256)),
  describe('deepseek2:glm-flash-47', LATENT, BIASED_EXPERTS, deep(47), vocabulary(154880), {
    expert_gating_func: undefined,
  }),
  ...family('minimax-m2', [62], headSize(64), rotated(32), EXPERTS, { expert_gating_func: 2 }),
  ...family('granitemoe', [24, 32], LLAMA, PLAIN_EXPERTS, GRANITE_SCALES),
  describe('granitemoe:shared', LLAMA, PLAIN_EXPERTS, GRANITE_SCALES, SHARED_LENGTH),
  ...family('phi3', [32, 40], ...PHI3, LONG_ROPE, UNTIED),
  describe('phi3:partial-rope', ...PHI3, LONG_ROPE, rotated(48), WINDOW),
  describe('gemma3', ...GEMMA3, { blocks: 18 }, QUICK),
  ...[26, 34, 48, 62].map((count) => describe(`gemma3:${count}`, ...GEMMA3, deep(count), heads(2, 1))),
  describe('gemma3:no-window', ...GEMMA3, {
    blocks: 12,
    'attention.sliding_window': undefined,
    final_logit_softcapping: 30,
  }),
  describe('gemma4', gemma4(3), fewerGlobalHeads(3), { blocks: 9 }, QUICK),
  describe('gemma4:experts', gemma4(3), fewerGlobalHeads(3), GEMMA4_EXPERTS, { blocks: 9 }),
  describe('gemma4:per-block-input', gemma4(3), PER_BLOCK_INPUT, { blocks: 9 }),
  describe('gemma4:shared-kv', gemma4(3), sharedKv(3), { blocks: 12 }),
  describe('gemma4:experts-30', gemma4(6), deep(30), fewerGlobalHeads(6), GEMMA4_EXPERTS),
  describe('gemma4:e2b-35', gemma4(5), deep(35), PER_BLOCK_INPUT, sharedKv(20), {
    feed_forward_length: (block) => (block < 15 ? 32 : 64),
  }),
  describe('gemma4:e4b-42', gemma4(6), deep(42), PER_BLOCK_INPUT, sharedKv(18)),
  describe('gemma4:60', gemma4(6), deep(60), fewerGlobalHeads(6)),
];
