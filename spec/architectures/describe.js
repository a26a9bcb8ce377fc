// The parts that descriptions of models are made of. A part is an object of keys, without the architecture's prefix,
// and may also set `blocks`, `vocabulary`, `quick`, `tensors`, `gains` and `shapes`. A key whose value is a function of the
// block's index becomes an array. `tensors` names optional tensors, each alone or as `[name, (block) => present]`.
// `gains` multiplies the values of the tensors that it names, and `shapes` replaces libllama's choice of theirs.

const DEFAULTS = {
  context_length: 1024,
  embedding_length: 128,
  feed_forward_length: 96,
  'attention.head_count': 2,
  'attention.head_count_kv': 1,
  'attention.layer_norm_rms_epsilon': 1e-5,
  'rope.freq_base': 10000,
};

/** `name` is the architecture, then optionally a colon and a variant. Later parts win, and their tensors add up. */
export function describe(name, ...parts) {
  const {
    blocks = 8,
    vocabulary = 258,
    quick = false,
    gains = {},
    shapes = {},
    tensors: _,
    ...keys
  } = Object.assign({}, DEFAULTS, ...parts);
  const tensors = parts.flatMap((part) => part.tensors ?? []);
  return {
    name: name.replace(':', '-'),
    architecture: name.split(':')[0],
    blocks,
    vocabulary,
    quick,
    keys,
    tensors,
    gains,
    shapes,
  };
}

export const has = (...tensors) => ({ tensors });

/** A real block count, at half the width. */
export const deep = (blocks) => ({ blocks, embedding_length: 64, feed_forward_length: 64, 'attention.head_count': 1 });

export const heads = (count, shared = count) => ({ 'attention.head_count': count, 'attention.head_count_kv': shared });

export const headSize = (key, value = key) => ({ 'attention.key_length': key, 'attention.value_length': value });

export const rotated = (count) => ({ 'rope.dimension_count': count });

export const leadingDense = (count) => ({ leading_dense_block_count: count });

export const pattern = (value) => ({ 'attention.sliding_window_pattern': value });

export const lastOf = (period) => (block) => block % period === period - 1;

export const allButLastOf = (period) => (block) => block % period !== period - 1;

export const QUICK = { quick: true };
export const UNTIED = has('output');
export const QKV_BIASES = has('attn_q.bias', 'attn_k.bias', 'attn_v.bias');
export const QK_NORMS = has('attn_q_norm', 'attn_k_norm');
export const WINDOW = { 'attention.sliding_window': 8 };
export const LOCAL_ROPE = { 'rope.freq_base': 1e6, 'rope.freq_base_swa': 10000 };
export const PREDICTS = { nextn_predict_layers: 1 };

export const EXPERTS = {
  expert_count: 4,
  expert_used_count: 2,
  expert_feed_forward_length: 32,
  ...has('ffn_gate_exps'),
};

/** Experts as wide as the dense feed-forward length, as in Mixtral. */
export const PLAIN_EXPERTS = { ...EXPERTS, expert_feed_forward_length: undefined, feed_forward_length: 32 };

export const SHARED_LENGTH = { expert_shared_feed_forward_length: 32 };

/** DeepSeek-V3's routing: a sigmoid with a bias, and a shared expert. */
export const BIASED_EXPERTS = {
  ...EXPERTS,
  ...leadingDense(1),
  expert_shared_count: 1,
  expert_gating_func: 2,
  expert_weights_scale: 2.5,
  expert_weights_norm: true,
  ...has('ffn_gate_exps', 'exp_probs_b.bias'),
};

export const YARN = {
  'rope.scaling.type': 'yarn',
  'rope.scaling.factor': 4,
  'rope.scaling.original_context_length': 256,
};

/** A context of 256 takes the short factors, and a larger one the long. */
export const LONG_ROPE = {
  'rope.scaling.original_context_length': 256,
  'rope.scaling.attn_factor': 1.19,
  ...has('rope_factors_long', 'rope_factors_short'),
};

export const SECTIONS = { 'rope.dimension_sections': [16, 8, 8, 0] };

/** Latent attention, with the keys' and values' projections apart. */
export const LATENT = {
  ...headSize(96, 64),
  ...rotated(32),
  'attention.q_lora_rank': 32,
  'attention.kv_lora_rank': 64,
  'attention.key_length_mla': 64,
  'attention.value_length_mla': 32,
};

export const DELTA_NET = {
  ...headSize(64),
  ...rotated(16),
  blocks: 12,
  full_attention_interval: 4,
  'ssm.conv_kernel': 4,
  'ssm.state_size': 32,
  'ssm.group_count': 1,
  'ssm.time_step_rank': 2,
  'ssm.inner_size': 64,
  ...has(['attn_qkv', allButLastOf(4)], 'attn_gate'),
};

/** Offsets an embedding scale of 12, which would drown what the blocks add. */
export const FAINT_EMBEDDINGS = { gains: { token_embd: 0.1 } };

export const GRANITE_SCALES = {
  ...FAINT_EMBEDDINGS,
  embedding_scale: 12,
  residual_scale: 0.22,
  'attention.scale': 0.09,
  logit_scale: 6,
};
