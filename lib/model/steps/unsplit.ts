import { MB } from '../../limits.js';
import { totalBytes } from '../gguf/types.js';
import type { Checkpoint } from '../types.js';

/** A larger model gains little, and is more likely to need the help of other nodes. */
const MAX_BYTES = 2048 * MB;

/**
 * Whether a node that has all of this model's blocks loads it as one graph, from token ids to logits. That is faster,
 * but then no session can use only some of the blocks. It takes a GGUF whose head is its table of embeddings, so
 * that neither the numbers nor the memory change.
 */
export const runsUnsplit = ({ gguf }: Checkpoint): boolean =>
  gguf !== undefined &&
  !gguf.tensors.some(({ name }) => name === 'output.weight') &&
  totalBytes(gguf.tensors) <= MAX_BYTES;

/** The checkpoint as a node with this many of its blocks runs it. */
export function asLoaded(checkpoint: Checkpoint, blockCount: number): Checkpoint {
  const { config } = checkpoint;
  if (blockCount < config.blocks || !runsUnsplit(checkpoint)) return checkpoint;
  return { ...checkpoint, config: { ...config, givesLogits: true, cuts: [0, config.blocks] } };
}
