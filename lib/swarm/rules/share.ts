// The range for a node that chooses how many blocks it takes.
//
// A node can stop at any of its blocks, but always computes from its first. So a range ends where another starts, or
// no route would use its last blocks. And it starts no earlier than it must, unless its node is faster.
import type { BlockRange } from '../wire/uids.js';
import { type Capacity, hasRoomFor, isClearlyAbove, longestFrom } from './capacity.js';
import { missingIn, missingRanges } from './ranges.js';
import type { Strengths } from './strengths.js';

/** `others` are all the nodes but this one. */
export function chooseShare(capacity: Capacity, speed: number | undefined, others: Strengths): BlockRange {
  const modelBlocks = others.holders.length;
  const gaps = missingRanges(others.holders);
  if (capacity.withHead >= modelBlocks) {
    const wouldHoldBack = gaps.length > 0 && others.topSpeeds.some((top) => isClearlyAbove(top, speed));
    if (!wouldHoldBack) return { start: 0, end: modelBlocks };
  }
  const range = gaps.length > 0 ? fillGaps(capacity, gaps, modelBlocks) : standBy(capacity, others);
  return overSlower(range, capacity, speed, others);
}

/** The first range with most missing blocks, from its first missing one to its last. */
function fillGaps(capacity: Capacity, gaps: readonly BlockRange[], modelBlocks: number): BlockRange {
  return gaps
    .map(({ start }) => {
      const { end } = longestFrom(capacity, start, modelBlocks);
      return { start, end: Math.min(end, gaps.findLast((gap) => gap.start < end)!.end) };
    })
    .reduce((best, range) => (missingIn(range, gaps) > missingIn(best, gaps) ? range : best));
}

/** The weakest blocks. Where it has room for all of another node's, it can take that one's place in a route. */
function standBy({ blocks, withHead }: Capacity, others: Strengths): BlockRange {
  const { starts } = others;
  return others.weakestOf((end) => {
    if (end < starts.length && !starts[end]) return undefined;
    const earliest = Math.max(0, end - (end === starts.length ? withHead : blocks));
    const first = starts.indexOf(1, earliest);
    return first >= 0 && first < end ? first : earliest;
  });
}

/** Adds the blocks on both sides that only clearly slower nodes have, as far as they fit. */
function overSlower(range: BlockRange, capacity: Capacity, speed: number | undefined, others: Strengths): BlockRange {
  const { holders, starts, topSpeeds } = others;
  const isSlower = (block: number): boolean => holders[block]! > 0 && isClearlyAbove(speed, topSpeeds[block]);
  const fits = (start: number, end: number): boolean => hasRoomFor(capacity, { start, end }, holders.length);
  let { start, end } = range;
  for (let to = end + 1; isSlower(to - 1) && fits(start, to); to++) if (to === holders.length || starts[to]) end = to;
  while (isSlower(start - 1) && fits(start - 1, end)) start--;
  return { start, end };
}
