import { type Architecture, attentionBiases } from './architecture.js';

/** Granite 3 with experts. */
export const granitemoe: Architecture = {
  className: 'GraniteMoeForCausalLM',
  defaults: { max_position_embeddings: 2048, num_local_experts: 8, num_experts_per_tok: 2, eos_token_id: 2 },
  extraTensors: attentionBiases,
  experts(keys) {
    const count = keys.count('num_local_experts', undefined, { max: 512 });
    return { count, used: keys.count('num_experts_per_tok', undefined, { max: Math.min(count, 64) }) };
  },
  scales: (keys) => ({
    embedding: keys.positive('embedding_multiplier', 1),
    residual: keys.positive('residual_multiplier', 1),
    attention: keys.positive('attention_multiplier', 1),
    logit: keys.positive('logits_scaling', 1),
  }),
};
