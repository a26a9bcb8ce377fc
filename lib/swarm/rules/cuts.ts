// What follows for a swarm from where a model can be split.
import type { ModelConfig } from '../../model/types.js';

type Cuts = Pick<ModelConfig, 'blocks' | 'cuts' | 'refusedSizes'>;

/**
 * The numbers of blocks that a node can take if it may move, in rising order. It takes a number of parts between
 * cuts, and the last part is the longest, so it needs room for the range that ends the model.
 */
export function movableSizes({ blocks, cuts, refusedSizes }: Cuts): number[] {
  const isRefused = (parts: number): boolean =>
    cuts.slice(parts).some((end, i) => end - cuts[i]! < blocks && refusedSizes.includes(end - cuts[i]!));
  return cuts.toReversed().flatMap((start, parts) => (parts === 0 || isRefused(parts) ? [] : blocks - start));
}

/** Where the model can be split between two nodes, the most even first. */
export const middleCuts = ({ blocks, cuts, refusedSizes }: Cuts): number[] =>
  cuts
    .slice(1, -1)
    .filter((cut) => !refusedSizes.includes(cut) && !refusedSizes.includes(blocks - cut))
    .sort((a, b) => Math.abs(2 * a - blocks) - Math.abs(2 * b - blocks) || b - a);
