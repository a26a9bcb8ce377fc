import { type Architecture, listedAsSliding } from './architecture.js';

export const mistral: Architecture = {
  className: 'MistralForCausalLM',
  defaults: { max_position_embeddings: 131_072, num_key_value_heads: 8, sliding_window: 4096, eos_token_id: 2 },
  extraTensors: () => [],
  slides: (keys, block) => listedAsSliding(keys, block) ?? true,
};
