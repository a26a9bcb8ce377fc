// What a node that chooses how many blocks it takes can hold, and how its speed compares.
import type { BlockRange } from '../wire/uids.js';
import type { Announcement } from '../announcement.js';
import { sizeOf } from './ranges.js';

export type Capacity = NonNullable<Announcement['capacity']>;

/** An announced throughput or speed is taken to be within this share of the true one. */
export const NOISE = 0.3;

/** Whatever the errors of both figures. It is false where one is unknown. */
export const isClearlyAbove = (high = NaN, low = NaN): boolean => high / (1 + NOISE) > low / (1 - NOISE);

export const hasRoomFor = ({ blocks, withHead }: Capacity, range: BlockRange, modelBlocks: number): boolean =>
  sizeOf(range) <= (range.end === modelBlocks ? withHead : blocks);

/** The longest range from this block on that fits. */
export function longestFrom(capacity: Capacity, start: number, modelBlocks: number): BlockRange {
  const toEnd = { start, end: modelBlocks };
  if (hasRoomFor(capacity, toEnd, modelBlocks)) return toEnd;
  return { start, end: Math.min(start + capacity.blocks, modelBlocks - 1) };
}
