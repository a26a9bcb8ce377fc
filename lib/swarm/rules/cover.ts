import type { BlockRange } from '../wire/uids.js';
import { type Capacity, longestFrom } from './capacity.js';
import { countHolders, holds, sizeOf } from './ranges.js';

export interface Holder {
  readonly peerId: string;
  readonly blocks: BlockRange;
  readonly pinned: boolean;
  /** Without it, the node keeps its number of blocks. */
  readonly capacity?: Capacity | undefined;
  readonly speed?: number | undefined;
}

/** Nodes of one kind can take each other's place in a plan. */
export const kindOf = ({ blocks, capacity, speed = 1 }: Holder): string =>
  capacity ? `${capacity.blocks} ${capacity.withHead} ${Math.round(Math.log2(speed))}` : `${sizeOf(blocks)}`;

const mostBlocks = ({ blocks, capacity }: Holder): number => capacity?.blocks ?? sizeOf(blocks);

interface Move {
  readonly blocks: BlockRange;
  readonly kind: string;
}

/** Each of `moves` is for a node of its kind that is neither pinned nor among `stay`. */
interface Cover {
  readonly stay: ReadonlySet<string>;
  readonly moves: readonly Move[];
}

/** A cover of the blocks before some point, by its last range. */
interface PartialCover {
  readonly before?: PartialCover;
  readonly blocks?: BlockRange;
  /** The node that holds `blocks` already, or else one of the kind that moves there. */
  readonly by?: Holder;
  readonly stays?: boolean;
  /** 1 for each move, and a little more for that of a slow node. */
  readonly cost: number;
  /** How many nodes of each kind are not used yet, and the blocks that they have room for in all. */
  readonly left: readonly number[];
  readonly leftBlocks: number;
}

/** Up to this many free nodes, every partial cover is followed. Past it, only the best few at each block. */
const EXACT_NODES = 10;
const BEST_PARTIALS = 8;
/** So little that it decides only between plans with equally many moves. */
const SLOWEST_COST = 1e-4;

/**
 * Looks for the fewest moves that cover the model. Each move that is made leaves a shorter plan, so nodes that each
 * plan alone still end up with a cover. Without pinned nodes it finds a cover whenever the nodes' room adds up to one.
 */
export function planCover(holders: readonly Holder[], modelBlocks: number): Cover | undefined {
  const pinned = countHolders(
    holders.flatMap((holder) => (holder.pinned ? [holder.blocks] : [])),
    modelBlocks,
  );
  // In one order for everyone, so that equal views give equal plans.
  const free = holders.filter((holder) => !holder.pinned).toSorted(byPeerId);
  const kindNames = free.map(kindOf);
  const names = [...new Set(kindNames)];
  const kinds = names.map((name) => free.filter((_, index) => kindNames[index] === name));
  const slowest = Math.min(...free.map(({ speed = Infinity }) => speed));
  const headBlocks = Math.max(0, ...free.map(({ capacity }) => (capacity ? capacity.blocks - capacity.withHead : 0)));
  const first: PartialCover = {
    cost: 0,
    left: kinds.map(({ length }) => length),
    leftBlocks: free.reduce((sum, holder) => sum + mostBlocks(holder), 0),
  };
  /** By the first block that they leave open, then by the nodes that they leave unused. */
  const partials = Array.from({ length: modelBlocks + 1 }, () => new Map<string, PartialCover>());
  const keep = (partial: PartialCover, end: number): void => {
    while (pinned[end]) end++;
    const key = partial.left.join();
    if (partial.cost < (partials[end]!.get(key)?.cost ?? Infinity)) partials[end]!.set(key, partial);
  };
  const extend = (before: PartialCover, kind: number, by: Holder, blocks: BlockRange, stays: boolean): void => {
    const left = before.left.with(kind, before.left[kind]! - 1);
    const cost = before.cost + (stays ? 0 : 1 + SLOWEST_COST * (by.speed ? slowest / by.speed : 1));
    keep({ before, blocks, by, stays, cost, left, leftBlocks: before.leftBlocks - mostBlocks(by) }, blocks.end);
  };
  const rangeFrom = (block: number, { capacity, blocks }: Holder): BlockRange => {
    if (capacity) return longestFrom(capacity, block, modelBlocks);
    const start = Math.min(block, modelBlocks - sizeOf(blocks));
    return { start, end: start + sizeOf(blocks) };
  };
  const best = (block: number): PartialCover[] => {
    const open = pinned.slice(block).filter((count) => count === 0).length;
    // One that may have no room left for the head comes after those that surely have.
    const risk = ({ leftBlocks }: PartialCover): number => open && Math.max(0, open + headBlocks - leftBlocks);
    return [...partials[block]!.values()]
      .filter(({ leftBlocks }) => leftBlocks >= open)
      .toSorted((a, b) => risk(a) - risk(b) || a.cost - b.cost || b.leftBlocks - a.leftBlocks)
      .slice(0, free.length <= EXACT_NODES ? Infinity : BEST_PARTIALS);
  };

  keep(first, 0);
  for (let block = 0; block < modelBlocks; block++) {
    // Of the nodes of one kind that could stay, only the one that reaches furthest matters.
    const there = kinds.map(
      (nodes) => nodes.filter(({ blocks }) => holds(blocks, block)).toSorted((a, b) => b.blocks.end - a.blocks.end)[0],
    );
    for (const partial of best(block)) {
      for (const [kind, holder] of there.entries()) {
        if (holder && partial.left[kind]) extend(partial, kind, holder, holder.blocks, true);
      }
      for (const [kind, [holder]] of kinds.entries()) {
        if (partial.left[kind]) extend(partial, kind, holder!, rangeFrom(block, holder!), false);
      }
    }
  }
  const last = best(modelBlocks)[0];
  return last && toCover(last, pinned);
}

function toCover(last: PartialCover, pinned: readonly number[]): Cover {
  const cover = { stay: new Set<string>(), moves: [] as Move[] };
  const held = [...pinned];
  for (let partial = last; partial.before; partial = partial.before) {
    const by = partial.by!;
    const { start } = partial.blocks!;
    let { end } = partial.blocks!;
    if (partial.stays) cover.stay.add(by.peerId);
    else {
      // A node that is free to take less stops where the next one starts.
      while (by.capacity && end > start + 1 && held[end - 1]) end--;
      cover.moves.unshift({ blocks: { start, end }, kind: kindOf(by) });
    }
    held.fill(1, start, end);
  }
  return cover;
}

export const byPeerId = (a: { peerId: string }, b: { peerId: string }): number => (a.peerId < b.peerId ? -1 : 1);
