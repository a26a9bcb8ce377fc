import type { BlockRange } from '../wire/uids.js';
import { countHolders, holds, sizeOf } from './ranges.js';

export interface Holder {
  readonly peerId: string;
  readonly blocks: BlockRange;
  readonly pinned: boolean;
}

/** Each of `moves` is for a node of its size that is neither pinned nor among `stay`. */
interface Cover {
  readonly stay: ReadonlySet<string>;
  readonly moves: readonly BlockRange[];
}

/** A cover of the blocks before some point, by its last range. */
interface PartialCover {
  readonly before?: PartialCover;
  readonly blocks?: BlockRange;
  /** Who holds `blocks` already. Without one, a node moves there. */
  readonly stays?: string | undefined;
  readonly moves: number;
  /** How many nodes of each size are not used yet, and their blocks in all. */
  readonly left: readonly number[];
  readonly leftBlocks: number;
}

/** Up to this many free nodes, every partial cover is followed. Past it, only the best few at each block. */
const EXACT_NODES = 10;
const BEST_PARTIALS = 8;

/**
 * Looks for the fewest moves that cover the model. Each move that is made leaves a shorter plan, so nodes that each
 * plan alone still end up with a cover. Without pinned nodes it finds a cover whenever the sizes add up to one.
 */
export function planCover(holders: readonly Holder[], modelBlocks: number): Cover | undefined {
  const pinned = countHolders(
    holders.flatMap((holder) => (holder.pinned ? [holder.blocks] : [])),
    modelBlocks,
  );
  // In one order for everyone, so that equal views give equal plans.
  const free = holders.filter((holder) => !holder.pinned).toSorted(byPeerId);
  const sizes = [...new Set(free.map(({ blocks }) => sizeOf(blocks)))];
  const first: PartialCover = {
    moves: 0,
    left: sizes.map((size) => free.filter(({ blocks }) => sizeOf(blocks) === size).length),
    leftBlocks: free.reduce((sum, { blocks }) => sum + sizeOf(blocks), 0),
  };
  /** By the first block that they leave open, then by the nodes that they leave unused. */
  const partials = Array.from({ length: modelBlocks + 1 }, () => new Map<string, PartialCover>());
  const keep = (partial: PartialCover, end: number): void => {
    while (pinned[end]) end++;
    const key = partial.left.join();
    if (partial.moves < (partials[end]!.get(key)?.moves ?? Infinity)) partials[end]!.set(key, partial);
  };
  const extend = (before: PartialCover, blocks: BlockRange, stays?: string): void => {
    const kind = sizes.indexOf(sizeOf(blocks));
    if (before.left[kind] === 0) return;
    const left = before.left.with(kind, before.left[kind]! - 1);
    const moves = before.moves + (stays === undefined ? 1 : 0);
    keep({ before, blocks, stays, moves, left, leftBlocks: before.leftBlocks - sizeOf(blocks) }, blocks.end);
  };
  const best = (block: number): PartialCover[] => {
    const open = pinned.slice(block).filter((count) => count === 0).length;
    return [...partials[block]!.values()]
      .filter(({ leftBlocks }) => leftBlocks >= open)
      .toSorted((a, b) => a.moves - b.moves || b.leftBlocks - a.leftBlocks)
      .slice(0, free.length <= EXACT_NODES ? Infinity : BEST_PARTIALS);
  };

  keep(first, 0);
  for (let block = 0; block < modelBlocks; block++) {
    // Of the nodes of one size that could stay, only the one that reaches furthest matters.
    const holding = free.filter(({ blocks }) => holds(blocks, block)).toSorted((a, b) => b.blocks.end - a.blocks.end);
    const there = sizes.flatMap((size) => holding.find(({ blocks }) => sizeOf(blocks) === size) ?? []);
    for (const partial of best(block)) {
      for (const { blocks, peerId } of there) extend(partial, blocks, peerId);
      for (const size of sizes) {
        const start = Math.min(block, modelBlocks - size);
        extend(partial, { start, end: start + size });
      }
    }
  }
  const last = best(modelBlocks)[0];
  if (!last) return undefined;
  const cover = { stay: new Set<string>(), moves: [] as BlockRange[] };
  for (let partial = last; partial.before; partial = partial.before) {
    if (partial.stays === undefined) cover.moves.unshift(partial.blocks!);
    else cover.stay.add(partial.stays);
  }
  return cover;
}

export const byPeerId = (a: { peerId: string }, b: { peerId: string }): number => (a.peerId < b.peerId ? -1 : 1);
