import type { Tensor } from '../native/ggml.js';
import type { Matrix } from '../native/runner.js';
import type { Weights } from '../native/weights.js';
import type { BlockTensors, ModelConfig, TensorFile, WeightType } from '../types.js';
import { ropeDivisors } from './rope.js';

export interface Linear {
  readonly matrix: Matrix;
  readonly bias: Tensor | undefined;
}

export interface Block {
  readonly attentionNorm: Tensor;
  readonly queryKeyValue: Linear;
  readonly queryNorm: Tensor | undefined;
  readonly keyNorm: Tensor | undefined;
  readonly output: Linear;
  readonly mlpNorm: Tensor;
  readonly gateUp: Linear;
  readonly down: Linear;
}

/** A range of blocks in memory, as plain data that can be sent to a thread. */
export interface LoadedBlocks {
  readonly config: ModelConfig;
  readonly weights: WeightType;
  readonly start: number;
  readonly blocks: readonly Block[];
  readonly ropeDivisors: Tensor | undefined;
}

/** Sessions in one graph. */
export const MAX_BATCH_SIZE = 32;
/** Tokens of one session in one graph. */
export const SLICE_TOKENS = 64;

export const weightTensors = (blocks: number): number => 12 * blocks + 1;

/** An upper bound, weights and views included. A context that runs out ends the process. */
export const graphTensors = (blocks: number, sessions: number): number => (blocks + 1) * (56 + 12 * sessions);

type Role = 'query' | 'key' | 'value' | 'output' | 'gate' | 'up' | 'down';

/** Names the blocks' tensors in `store`, which has yet to load them. */
export function layOutBlocks(
  store: Weights,
  { config, weights, start }: Pick<LoadedBlocks, 'config' | 'weights' | 'start'>,
  files: readonly BlockTensors[],
): LoadedBlocks {
  const blocks = files.map((block): Block => {
    const norm = (file: TensorFile | undefined): Tensor | undefined => file && store.vector([file]);
    // Every architecture gives a bias to all the matrices that are joined here, or to none.
    const linear = (...roles: [Role, ...Role[]]): Linear => ({
      matrix: store.matrix(weights, ...roles.map((role) => block[role])),
      bias: block[`${roles[0]}Bias`] && store.vector(roles.map((role) => block[`${role}Bias`]!)),
    });
    return {
      attentionNorm: norm(block.attentionNorm)!,
      queryKeyValue: linear('query', 'key', 'value'),
      queryNorm: norm(block.queryNorm),
      keyNorm: norm(block.keyNorm),
      output: linear('output'),
      mlpNorm: norm(block.mlpNorm)!,
      gateUp: linear('gate', 'up'),
      down: linear('down'),
    };
  });
  const divisors = ropeDivisors(config);
  return { config, weights, start, blocks, ropeDivisors: divisors && store.vector(divisors) };
}
