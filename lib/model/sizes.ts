import type { ModelConfig, WeightType } from './types.js';

export type ValueType = WeightType | 'f16';

/** A session's cache grows in multiples of this many tokens. */
export const KV_STEP_TOKENS = 32;

/** Quantised values come in groups of 32 that share a 16-bit scale. */
const GROUP = 32;
const GROUP_BYTES: Record<ValueType, number> = { f32: 128, f16: 64, bf16: 64, q8_0: 34, q4_0: 18 };

export const bytesOf = (type: ValueType, values: number): number => (values * GROUP_BYTES[type]) / GROUP;

/** Rows that do not divide into groups cannot be quantised. */
export const matrixType = (weights: WeightType, columns: number): WeightType =>
  weights.startsWith('q') && columns % GROUP !== 0 ? 'f32' : weights;

export const cacheType = (weights: WeightType): ValueType => (weights === 'f32' ? 'f32' : 'f16');

/** A 4-bit output head changes many more tokens than its bytes are worth. */
export const headType = (weights: WeightType): WeightType => (weights === 'q4_0' ? 'q8_0' : weights);

const matrixBytes = (weights: WeightType, rows: number, columns: number): number =>
  bytesOf(matrixType(weights, columns), rows * columns);

/** One token's keys and values in one block. */
export const kvBytes = ({ kvHeads, headSize }: ModelConfig, weights: WeightType): number =>
  bytesOf(cacheType(weights), 2 * kvHeads * headSize);

/** One block's weights in memory. Biases and the norms of queries and keys, a few kilobytes, are left out. */
export function blockBytes(config: ModelConfig, weights: WeightType): number {
  const { hiddenSize, intermediateSize, heads, kvHeads, headSize } = config;
  return (
    matrixBytes(weights, (heads + 2 * kvHeads) * headSize + 2 * intermediateSize, hiddenSize) +
    matrixBytes(weights, hiddenSize, heads * headSize) +
    matrixBytes(weights, hiddenSize, intermediateSize) +
    bytesOf('f32', 2 * hiddenSize)
  );
}

/** The output head in memory. Embeddings stay on disk. */
export const headBytes = ({ vocabSize, hiddenSize }: ModelConfig, weights: WeightType): number =>
  matrixBytes(headType(weights), vocabSize, hiddenSize) + bytesOf('f32', hiddenSize);

/** In one session. */
export const MAX_SEQUENCES = 1024;
