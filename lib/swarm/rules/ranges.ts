import type { BlockRange } from '../wire/uids.js';

export const sizeOf = ({ start, end }: BlockRange): number => end - start;

export const blocksOf = ({ start, end }: BlockRange): number[] =>
  Array.from({ length: end - start }, (_, index) => start + index);

export const holds = ({ start, end }: BlockRange, block: number): boolean => start <= block && block < end;

export const sameRange = (a: BlockRange, b: BlockRange | undefined): boolean => a.start === b?.start && a.end === b.end;

export const overlap = (a: BlockRange, b: BlockRange): number =>
  Math.max(0, Math.min(a.end, b.end) - Math.max(a.start, b.start));

/** How many of a range's blocks are in these gaps. */
export const missingIn = (range: BlockRange, gaps: readonly BlockRange[]): number =>
  gaps.reduce((sum, gap) => sum + overlap(gap, range), 0);

/** As `--blocks` takes them: `0:4, 8:12`. */
export const showRanges = (...ranges: BlockRange[]): string =>
  ranges.map(({ start, end }) => `${start}:${end}`).join(', ');

/** How many of the ranges hold each block. */
export function countHolders(ranges: readonly BlockRange[], modelBlocks: number): number[] {
  const counts = Array.from({ length: modelBlocks }, () => 0);
  for (const { start, end } of ranges) {
    if (start < modelBlocks) counts[start]!++;
    if (end < modelBlocks) counts[end]!--;
  }
  for (let block = 1; block < modelBlocks; block++) counts[block]! += counts[block - 1]!;
  return counts;
}

/** The runs of blocks whose count is 0. */
export function missingRanges(
  counts: ArrayLike<number>,
  within: BlockRange = { start: 0, end: counts.length },
): BlockRange[] {
  const missing: { start: number; end: number }[] = [];
  for (let block = within.start; block < within.end; block++) {
    if (counts[block]) continue;
    const last = missing.at(-1);
    if (last?.end === block) last.end++;
    else missing.push({ start: block, end: block + 1 });
  }
  return missing;
}
