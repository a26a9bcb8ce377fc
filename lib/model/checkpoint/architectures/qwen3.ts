import { type Architecture, attentionBiases } from './architecture.js';
import { qwen2 } from './qwen2.js';

export const qwen3: Architecture = {
  ...qwen2,
  className: 'Qwen3ForCausalLM',
  defaults: { ...qwen2.defaults, head_dim: 128 },
  extraTensors: (keys) => [...attentionBiases(keys), 'queryNorm', 'keyNorm'],
};
