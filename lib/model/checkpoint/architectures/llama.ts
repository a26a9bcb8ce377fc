import { type Architecture, attentionBiases } from './architecture.js';

/** Llama 2 and 3.x, and SmolLM2. */
export const llama: Architecture = {
  className: 'LlamaForCausalLM',
  defaults: { max_position_embeddings: 2048, eos_token_id: 2 },
  extraTensors: (keys) => [
    ...attentionBiases(keys),
    ...(keys.flag('mlp_bias') ? (['gateBias', 'upBias', 'downBias'] as const) : []),
  ],
};
