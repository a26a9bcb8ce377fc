import { convertedBlock, convertedHead } from './checkpoint/convert.js';
import { totalBytes } from './gguf/types.js';
import { DEFAULT_WEIGHTS, type ModelConfig, type WeightType } from './types.js';

/** A session reserves its cache in multiples of this many tokens. */
export const KV_STEP_TOKENS = 32;

/** In one session. It is what libllama runs at once. */
export const MAX_SEQUENCES = 256;

/** An exact model keeps its cache in f32, and any other in f16. */
export const isExact = (config: ModelConfig, weights: WeightType = DEFAULT_WEIGHTS): boolean =>
  config.format === 'gguf' ? config.isExact : weights === 'f32';

/** One token's keys and values in one block. */
export function kvBytes(config: ModelConfig, weights?: WeightType): number {
  const values = config.format === 'gguf' ? config.kvValues : 2 * config.kvHeads * config.headSize;
  return values * (isExact(config, weights) ? 4 : 2);
}

/** The weights of the largest block, in memory. No quantisation spends more on any block than on the last. */
export const blockBytes = (config: ModelConfig, weights: WeightType = DEFAULT_WEIGHTS): number =>
  config.format === 'gguf' ? config.blockBytes : totalBytes(convertedBlock(config, weights, config.blocks - 1));

/** The output head in memory. Embeddings stay on disk. */
export const headBytes = (config: ModelConfig, weights: WeightType = DEFAULT_WEIGHTS): number =>
  config.format === 'gguf' ? config.headBytes : totalBytes(convertedHead(config, weights));
