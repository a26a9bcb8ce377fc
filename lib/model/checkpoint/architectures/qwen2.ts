import { type Architecture, listedAsSliding } from './architecture.js';

/** Qwen2 and Qwen2.5. */
export const qwen2: Architecture = {
  className: 'Qwen2ForCausalLM',
  defaults: { max_position_embeddings: 32_768, num_key_value_heads: 32, sliding_window: 4096 },
  extraTensors: () => ['queryBias', 'keyBias', 'valueBias'],
  // The first `max_window_layers` blocks are the ones that see everything.
  slides: (keys, block) =>
    keys.flag('use_sliding_window') &&
    (listedAsSliding(keys, block) ?? block >= keys.count('max_window_layers', 28, { min: 0 })),
};
