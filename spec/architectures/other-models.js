// The other text decoders. A real block count appears where libllama chooses behaviour by it.
import {
  allButLastOf,
  BIASED_EXPERTS,
  deep,
  DELTA_NET,
  describe,
  EXPERTS,
  FAINT_EMBEDDINGS,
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
  rotated,
  SECTIONS,
  SHARED_LENGTH,
  UNTIED,
  WINDOW,
  YARN,
} from './describe.js';

const LAYER_NORM = { 'attention.layer_norm_rms_epsilon': undefined, 'attention.layer_norm_epsilon': 1e-5 };
const BOTH_NORMS = { 'attention.layer_norm_epsilon': 1e-5 };
const UNGROUPED = heads(2);
const ALIBI = { 'attention.max_alibi_bias': 8 };
const CLAMP = { 'attention.clamp_kqv': 8 };
const LOGIT_SCALE = { logit_scale: 0.25 };
const ROPE_FREQS = has('rope_freqs');
const TWELVE = { blocks: 12 };
const WINDOWED = { ...WINDOW, ...TWELVE };
const SHARED_EXPERTS = { ...EXPERTS, expert_shared_count: 1 };
const SOFT_CAPS = { attn_logit_softcapping: 50, final_logit_softcapping: 30 };
const GEMMA2 = [headSize(64), WINDOW, SOFT_CAPS, { embedding_length: 64 }];
const MINICPM_SCALES = { ...FAINT_EMBEDDINGS, embedding_scale: 12, residual_scale: 0.22, logit_scale: 4 };
const INDEXER = {
  // With few heads many scores are 0, and libllama breaks ties by where tokens lie in the cache.
  'attention.indexer.head_count': 32,
  'attention.indexer.key_length': 64,
  'attention.indexer.top_k': 16,
};
const DSA_TENSORS = has('indexer.k_norm', 'indexer.k_norm.bias', 'indexer.proj', 'indexer.attn_k', 'indexer.attn_q_b');

const from = (first, ...names) => has(...names.map((name) => [name, (block) => block >= first]));
const SHARED_TENSORS = ['ffn_gate_shexp', 'ffn_up_shexp', 'ffn_down_shexp'];
/** For architectures that tell a dense block from one with experts by its tensors alone. */
const DENSE_THEN_EXPERTS = has(
  ...['ffn_gate', 'ffn_up', 'ffn_down'].map((name) => [name, (block) => block === 0]),
  ...from(1, 'ffn_gate_inp', 'ffn_gate_exps', 'ffn_up_exps', 'ffn_down_exps', 'exp_probs_b.bias').tensors,
);
const ROUTING = { ...BIASED_EXPERTS, ...leadingDense(undefined), tensors: [] };

const MAMBA = { 'ssm.conv_kernel': 4, 'ssm.inner_size': 256, 'ssm.state_size': 16, 'ssm.time_step_rank': 8 };
const MAMBA2 = { ...MAMBA, 'ssm.time_step_rank': 4, 'ssm.group_count': 1, ...has('ssm_conv1d.bias') };
const NO_ATTENTION = { ...heads(0), feed_forward_length: 0, 'rope.freq_base': undefined };
/** Blocks without KV heads are recurrent. */
const attends = (where) => ({ ...TWELVE, 'attention.head_count_kv': (block) => Number(where(block)) });
const KDA = [LATENT, BIASED_EXPERTS, attends(lastOf(4)), { 'ssm.conv_kernel': 4, 'kda.head_dim': 32 }];
const LFM2 = [attends((block) => block % 3 === 2), { 'shortconv.l_cache': 3 }];
const NEMOTRON_H = [
  MAMBA2,
  headSize(64),
  BOTH_NORMS,
  UNTIED,
  attends((block) => block % 4 === 2),
  { feed_forward_length: (block) => (block % 2) * 96 },
];
const RWKV = { ...heads(0), ...BOTH_NORMS, 'wkv.head_size': 64, 'rope.freq_base': undefined };
const RWKV6 = { ...RWKV, time_mix_extra_dim: 32, time_decay_extra_dim: 32, ...has('time_mix_lerp_fused') };
const RWKV7 = {
  ...RWKV,
  'attention.decay_lora_rank': 32,
  'attention.iclr_lora_rank': 32,
  'attention.value_residual_mix_lora_rank': 32,
  'attention.gate_lora_rank': 32,
};
const COHERE2_MOE = [LAYER_NORM, SHARED_EXPERTS, SHARED_LENGTH, leadingDense(1), WINDOWED, LOGIT_SCALE];
const DEEPSEEK4 = [
  headSize(64),
  rotated(32),
  BIASED_EXPERTS,
  leadingDense(undefined),
  INDEXER,
  WINDOW,
  {
    expert_gating_func: 4,
    swiglu_clamp_exp: () => 10,
    hash_layer_count: 0,
    'attention.q_lora_rank': 32,
    'attention.output_group_count': 2,
    'attention.output_lora_rank': 32,
    'attention.compress_ratios': (block) => (block < 2 ? 0 : [4, 128][Math.min(block, 7) % 2]),
    'attention.compress_rope_freq_base': 160000,
    'hyper_connection.count': 4,
    'hyper_connection.sinkhorn_iterations': 3,
    'hyper_connection.epsilon': 1e-6,
  },
];
const QWEN4 = [
  DELTA_NET,
  EXPERTS,
  SHARED_LENGTH,
  INDEXER,
  UNTIED,
  {
    'rope.dimension_sections': [3, 3, 2, 0],
    'hyper_connection.count': 4,
    'hyper_connection.low_rank': 32,
    'attention.compress_ratios': (block) => (lastOf(4)(block) ? 4 : 0),
  },
];
const N_GRAMS = {
  embedding_length_per_layer_input: 64,
  'ple.layers': [1],
  'ple.ngram_size': 2,
  'ple.heads_per_ngram': 2,
  'ple.conv_kernel': 4,
  'ple.eos_token_id': 257,
  'ple.layer_multipliers': [2n ** 60n + 7n, 2n ** 55n + 13n],
  'ple.head_offsets': [0n, 53n],
  'ple.head_vocab_sizes': [53n, 59n],
  // Real files pad this table.
  shapes: { 'per_layer_token_embd.weight': [64, 128] },
};

const DENSE = [
  describe('apertus', UNTIED, ROPE_FREQS, {
    'xielu.alpha_n': (block) => 0.3 + block / 10,
    'xielu.alpha_p': (block) => 0.1 - block / 10,
    'xielu.beta': () => 0.5,
    'xielu.eps': () => -1e-6,
  }),
  describe('arcee', UNTIED, YARN),
  describe('baichuan', UNGROUPED),
  describe('baichuan:32', deep(32)),
  describe('baichuan:40', deep(40)),
  describe(
    'bitnet',
    has(
      ...['attn_q', 'attn_k', 'attn_v', 'attn_output', 'ffn_gate', 'ffn_up', 'ffn_down'].map((name) => `${name}.scale`),
    ),
  ),
  describe('bloom', LAYER_NORM, UNGROUPED),
  describe('chameleon', UNTIED, { vocabulary: 8448, swin_norm: false }, has('attn_q_norm.bias', 'attn_k_norm.bias')),
  describe('chatglm', UNTIED, rotated(32), has('attn_qkv', 'attn_qkv.bias')),
  describe('codeshell', LAYER_NORM, has('token_embd', 'attn_qkv', 'attn_qkv.bias')),
  describe('cogvlm', UNGROUPED, UNTIED),
  describe('cohere2', LAYER_NORM, WINDOWED, LOGIT_SCALE),
  describe('command-r', LAYER_NORM, LOGIT_SCALE),
  describe('command-r:64', LAYER_NORM, LOGIT_SCALE, deep(64)),
  describe(
    'deci',
    UNTIED,
    ROPE_FREQS,
    heads(
      (block) => (block === 3 ? 0 : 2),
      (block) => [2, 1, 1, 0, 2, 0, 1, 2][block],
    ),
    { feed_forward_length: (block) => 32 * (1 + (block % 3)) },
  ),
  describe('ernie4_5', headSize(64)),
  describe('exaone', UNTIED, ROPE_FREQS),
  describe('exaone4', headSize(64), ROPE_FREQS),
  describe('exaone4:64', headSize(64), deep(64), UNTIED, WINDOW, pattern(4)),
  describe('falcon', LAYER_NORM, UNTIED),
  describe('falcon:two-norms', LAYER_NORM, UNTIED, has('attn_norm_2', 'attn_norm_2.bias')),
  describe('gemma', headSize(64)),
  describe('gemma2', ...GEMMA2),
  ...[26, 46].map((count) => describe(`gemma2:${count}`, ...GEMMA2, deep(count), heads(2, 1))),
  describe('gemma3n:30', headSize(64), deep(30), WINDOW, LOCAL_ROPE, { gains: { attn_q_norm: 0.2 } }),
  describe('glm4', rotated(32), UNTIED, QKV_BIASES),
  describe('gpt2', LAYER_NORM, UNGROUPED),
  describe('gptneox', LAYER_NORM, UNGROUPED, rotated(16), { use_parallel_residual: true }),
  describe('granite', GRANITE_SCALES),
  describe('granite:deepstack', GRANITE_SCALES, { deepstack_mapping: (block) => ({ 1: 1, 4: 2 })[block] ?? -1 }),
  describe('granite_swa', GRANITE_SCALES, WINDOWED, pattern(allButLastOf(4)), {
    'attention.rope_pattern': allButLastOf(4),
  }),
  describe('graniteswitch', GRANITE_SCALES, {
    'adapters.count': 2,
    'adapters.lora_rank': 32,
    'adapters.token_ids_activate': [80, 151],
    'adapters.token_ids_substitute': [32, 33],
  }),
  describe('hunyuan-dense', headSize(64)),
  describe('hunyuan_vl', headSize(64), { 'rope.dimension_sections': [8, 8, 8, 8], 'rope.scaling.alpha': 1000 }),
  describe('internlm2'),
  describe('jais', LAYER_NORM, UNGROUPED, ALIBI),
  describe('jais2', LAYER_NORM, UNGROUPED, UNTIED),
  describe('maincoder'),
  describe('minicpm', MINICPM_SCALES, LONG_ROPE),
  describe('minicpm:no-scales', FAINT_EMBEDDINGS),
  describe('minicpm3', FAINT_EMBEDDINGS, UNGROUPED, headSize(96, 64), rotated(32), LONG_ROPE, {
    'attention.q_lora_rank': 32,
    'attention.kv_lora_rank': 32,
  }),
  describe('mpt', LAYER_NORM, UNGROUPED, ALIBI, CLAMP),
  describe('muse-glimmer', WINDOWED, LOGIT_SCALE, pattern(allButLastOf(4))),
  describe('muse-glimmer:period', WINDOWED, LOGIT_SCALE, pattern(4)),
  describe('nanbeige', UNTIED),
  describe('nanbeige:loops', UNTIED, { num_loops: 2 }),
  describe('nemotron', LAYER_NORM, rotated(32)),
  describe('olmo', LAYER_NORM, CLAMP),
  describe('olmo2'),
  describe('olmo2:window', WINDOWED, YARN),
  // libllama ignores this list.
  describe('olmo2:listed', WINDOWED, YARN, pattern(allButLastOf(3))),
  describe(
    'openelm',
    headSize(64),
    heads(
      (block) => 2 + 2 * (block >> 2),
      (block) => 1 + (block >> 2),
    ),
    { feed_forward_length: (block) => 32 * (1 + (block >> 1)) },
  ),
  describe('orion', LAYER_NORM, UNGROUPED),
  describe('paddleocr', headSize(64), SECTIONS, UNTIED),
  describe('pangu-embedded', UNTIED, QKV_BIASES),
  describe('phi2', LAYER_NORM, UNGROUPED, rotated(32), has('attn_qkv', 'attn_qkv.bias')),
  describe('plamo'),
  describe('plamo3', headSize(64), WINDOW, LOCAL_ROPE, deep(24), pattern(8)),
  describe('plm', UNGROUPED, headSize(96, 64), rotated(32), { 'attention.kv_lora_rank': 32 }),
  describe('qwen', UNGROUPED, { feed_forward_length: 192 }),
  describe('qwen2vl', SECTIONS, QKV_BIASES),
  describe('qwen3vl', headSize(64), SECTIONS, { n_deepstack_layers: 3 }),
  describe('refact', UNTIED),
  describe('seed_oss', headSize(64), QKV_BIASES, UNTIED),
  describe('smollm3', TWELVE),
  describe('smollm3:36', deep(36)),
  describe('stablelm', LAYER_NORM, rotated(16), QKV_BIASES, has('ffn_norm', 'ffn_norm.bias')),
  describe('stablelm:parallel', LAYER_NORM, rotated(16), QK_NORMS),
  describe('starcoder', LAYER_NORM),
  describe('starcoder2', LAYER_NORM, QKV_BIASES),
  describe('talkie', UNGROUPED, LOGIT_SCALE),
  describe('xverse', UNGROUPED),
];

const WITH_EXPERTS = [
  describe('afmoe', BIASED_EXPERTS, leadingDense(2), WINDOWED, UNTIED),
  describe('arctic', PLAIN_EXPERTS, UNTIED),
  describe('bailingmoe', SHARED_EXPERTS, leadingDense(0), rotated(64)),
  describe('bailingmoe2', BIASED_EXPERTS, SHARED_LENGTH, rotated(32), PREDICTS),
  describe(
    'cohere2moe',
    ...COHERE2_MOE,
    pattern((block) => block % 4 !== 0),
  ),
  describe('cohere2moe:period', ...COHERE2_MOE, pattern(4)),
  describe('dbrx', LAYER_NORM, PLAIN_EXPERTS, CLAMP),
  describe('deepseek', UNGROUPED, SHARED_EXPERTS, leadingDense(1), UNTIED),
  describe('deepseek2-ocr', UNGROUPED, SHARED_EXPERTS, leadingDense(1), UNTIED),
  describe('deepseek32', LATENT, BIASED_EXPERTS, INDEXER, YARN, UNTIED, PREDICTS, {
    'rope.scaling.yarn_log_multiplier': 0.1,
  }),
  describe('deepseek4', ...DEEPSEEK4),
  describe('deepseek4:nextn', ...DEEPSEEK4, PREDICTS),
  describe('dots1', UNGROUPED, BIASED_EXPERTS),
  describe(
    'dots3note',
    LATENT,
    BIASED_EXPERTS,
    INDEXER,
    WINDOWED,
    LOCAL_ROPE,
    UNTIED,
    pattern((block) => block % 4 !== 0),
    heads((block) => (block % 4 === 0 ? 2 : 1), 1),
    {
      'attention.kv_lora_rank_swa': 64,
      'attention.key_length_swa': 96,
      'attention.value_length_swa': 64,
      'attention.key_length_mla_swa': 64,
      'attention.value_length_mla_swa': 32,
      'attention.indexer.types': (block) => block % 4 === 0,
    },
  ),
  describe('ernie4_5-moe', BIASED_EXPERTS, SHARED_LENGTH, { interleave_moe_layer_step: 1 }),
  describe('ernie4_5-moe:interleaved', BIASED_EXPERTS, SHARED_LENGTH, { interleave_moe_layer_step: 2 }),
  describe('exaone-moe', headSize(64), BIASED_EXPERTS, SHARED_LENGTH, WINDOWED, PREDICTS),
  describe('glm-dsa', LATENT, BIASED_EXPERTS, INDEXER, DSA_TENSORS, UNTIED, PREDICTS),
  describe('glm-dsa:shared-indexer', LATENT, BIASED_EXPERTS, INDEXER, DSA_TENSORS, TWELVE, {
    'attention.indexer.types': (block) => block % 4 === 0,
  }),
  describe('grok', PLAIN_EXPERTS, UNTIED, has('layer_output_norm')),
  describe('grovemoe', headSize(64), EXPERTS, UNTIED, {
    expert_chunk_feed_forward_length: 32,
    expert_group_scale: 0.05,
    experts_per_group: 2,
  }),
  describe('hunyuan-moe', PLAIN_EXPERTS, SHARED_LENGTH, { expert_feed_forward_length: 32 }),
  describe(
    'hy_v3',
    headSize(64),
    ROUTING,
    SHARED_LENGTH,
    DENSE_THEN_EXPERTS,
    from(1, 'exp_probs_b', ...SHARED_TENSORS),
    UNTIED,
  ),
  describe(
    'laguna',
    headSize(64),
    BIASED_EXPERTS,
    SHARED_LENGTH,
    WINDOWED,
    LOCAL_ROPE,
    UNTIED,
    heads((block) => (block % 4 === 0 ? 2 : 3), 1),
  ),
  describe('llama4', EXPERTS, TWELVE, UNTIED, ROPE_FREQS, { interleave_moe_layer_step: 1, expert_used_count: 1 }),
  describe('llama4:maverick-48', EXPERTS, deep(48), UNTIED, {
    interleave_moe_layer_step: 2,
    expert_count: 128,
    expert_used_count: 1,
    expert_feed_forward_length: 8,
  }),
  describe('mellum', headSize(64), EXPERTS, WINDOWED, YARN, pattern(allButLastOf(4))),
  describe('mellum:period', headSize(64), EXPERTS, WINDOWED, YARN, pattern(4)),
  describe(
    'mimo2',
    headSize(64, 32),
    ROUTING,
    DENSE_THEN_EXPERTS,
    WINDOWED,
    LOCAL_ROPE,
    pattern(allButLastOf(4)),
    heads(2, (block) => (lastOf(4)(block) ? 1 : 2)),
    has(['attn_sinks', allButLastOf(4)]),
  ),
  describe('minimax-m3', headSize(64), rotated(32), BIASED_EXPERTS, INDEXER, {
    'attention.indexer.head_count': 1,
    'attention.indexer.top_k': 4,
    'attention.indexer.block_size': 4,
    'attention.indexer.local_blocks': 1,
  }),
  describe('mistral4', deep(36), LATENT, BIASED_EXPERTS, leadingDense(0), YARN, UNTIED, {
    'attention.temperature_scale': 0.1,
    'attention.temperature_length': 16,
  }),
  describe('olmoe', UNGROUPED, PLAIN_EXPERTS),
  describe('phimoe', PLAIN_EXPERTS, LONG_ROPE, QKV_BIASES),
  describe('qwen2moe', EXPERTS, SHARED_LENGTH, QKV_BIASES),
  describe('qwen3vlmoe', headSize(64), EXPERTS, SECTIONS, UNTIED, { n_deepstack_layers: 3 }),
  describe('smallthinker', EXPERTS, UNTIED, deep(32), { expert_gating_func: 2 }),
  describe('smallthinker:window', EXPERTS, WINDOW, deep(52), UNTIED, { expert_gating_func: 1 }),
  describe(
    'step35',
    headSize(64),
    ROUTING,
    SHARED_LENGTH,
    DENSE_THEN_EXPERTS,
    from(1, ...SHARED_TENSORS),
    QK_NORMS,
    has('attn_gate'),
    WINDOWED,
    LOCAL_ROPE,
    pattern((block) => block % 4 !== 0),
    heads((block) => (block % 4 === 0 ? 2 : 3), 1),
    { swiglu_clamp_exp: (block) => (block > 9 ? 1 : 0) },
  ),
];

const RECURRENT = [
  describe(
    'arwkv7',
    RWKV7,
    { token_shift_count: 1 },
    has('time_mix_g1', 'time_mix_g2', 'time_mix_ln', 'time_mix_ln.bias'),
  ),
  describe('bailingmoe3', ...KDA, SHARED_LENGTH, UNTIED, {
    'kda.safe_gate': true,
    'kda.gate_lower_bound': -5,
    swiglu_clamp_exp: (block) => (block > 5 ? 1 : 0),
    swiglu_clamp_shexp: (block) => (block > 9 ? 1 : 0),
  }),
  describe('falcon-h1', MAMBA2, headSize(64), UNTIED, has('ssm_norm')),
  describe(
    'granitehybrid',
    MAMBA2,
    GRANITE_SCALES,
    attends((block) => block % 4 === 2),
    { 'rope.scaling.finetuned': false },
  ),
  describe(
    'granitehybrid:experts',
    MAMBA2,
    GRANITE_SCALES,
    PLAIN_EXPERTS,
    SHARED_LENGTH,
    attends((block) => block % 4 === 2),
  ),
  describe(
    'jamba',
    MAMBA,
    PLAIN_EXPERTS,
    UNTIED,
    attends((block) => block % 4 === 2),
    has(['ffn_gate_inp', lastOf(2)]),
  ),
  describe('kimi-k3', ...KDA, has('attn_q_a_norm', 'attn_gate', 'ffn_routed_norm', ...SHARED_TENSORS), {
    expert_latent_length: 64,
    'kda.gate_lower_bound': -5,
    'attn_res.block_size': 4,
    'activation.situ_beta': 4,
    'activation.situ_linear_beta': 25,
  }),
  describe('kimi-linear', ...KDA, has(...SHARED_TENSORS), { 'attention.q_lora_rank': undefined }),
  describe('lfm2', ...LFM2),
  describe('lfm2:window', ...LFM2, WINDOW),
  describe('lfm2moe', ...LFM2, BIASED_EXPERTS, leadingDense(2)),
  describe('mamba', MAMBA, NO_ATTENTION),
  describe('mamba2', MAMBA2, NO_ATTENTION),
  describe('minimax-01', headSize(64), rotated(32), PLAIN_EXPERTS, TWELVE, UNTIED, {
    residual_scale: 3.5,
    full_attention_interval: 4,
  }),
  describe('nemotron_h', ...NEMOTRON_H),
  describe('nemotron_h_moe', ...NEMOTRON_H, BIASED_EXPERTS, leadingDense(undefined), SHARED_LENGTH),
  describe('plamo2', MAMBA, headSize(64), attends(lastOf(2)), { 'ssm.time_step_rank': 4, 'ssm.group_count': 0 }),
  // Tokens that are pooled tie with each other. So one model pools none, and the other attends to all.
  describe('qwen4exp', ...QWEN4, { 'attention.compress_ratios': (block) => Number(lastOf(4)(block)) }),
  describe('qwen4exp:n-grams', ...QWEN4, N_GRAMS, { 'attention.indexer.top_k': 512 }),
  describe('rwkv6', RWKV6, { rescale_every_n_layers: 3 }),
  describe('rwkv6qwen2', RWKV6, heads(0, 1), { token_shift_count: 1 }),
  describe('rwkv7', RWKV7),
];

export const OTHER_MODELS = [...DENSE, ...WITH_EXPERTS, ...RECURRENT];
