// How much memory a swarm lacks for its model.
import { MB } from '../../limits.js';
import { planCover } from './cover.js';
import type { Self } from './layout.js';
import { Parts } from './parts.js';

/** Of the memory that a device has free, what a node takes unless it is told. */
export const MEMORY_SHARE = 0.7;

/** Whether these nodes can hold the whole model, wherever that would take them. Those that leave do not count. */
export function canCover(nodes: readonly Self[], cuts: readonly number[]): boolean {
  const parts = new Parts(cuts);
  const holders = nodes.flatMap((node) => {
    const { state, blocks, next, ...rest } = parts.fromBlocks(node);
    if (state === 'draining' && !next) return [];
    const range = (state === 'draining' ? next : (blocks ?? next)) ?? (rest.capacity && { start: 0, end: 0 });
    // Speed decides only who moves, and without it the search is shorter.
    return range && range.end <= parts.count ? { ...rest, blocks: range, speed: undefined } : [];
  });
  return planCover(holders, parts.count) !== undefined;
}

/**
 * The least memory, in whole MB, that one more node needs for the model to be covered, or 0 if none is needed.
 * `nodeWith` gives the node that so many bytes make, or undefined if they are too few for any.
 */
export function missingBytes(
  nodes: readonly Self[],
  cuts: readonly number[],
  nodeWith: (bytes: number) => Self | undefined,
): number {
  if (canCover(nodes, cuts)) return 0;
  // Many sizes make the same node.
  const answers = new Map<string, boolean>();
  const isEnough = (mb: number): boolean => {
    const node = nodeWith(mb * MB);
    if (!node) return false;
    const key = JSON.stringify(node);
    if (!answers.has(key)) answers.set(key, canCover([...nodes, node], cuts));
    return answers.get(key)!;
  };
  let [tooFew, enough] = [0, 1];
  while (enough * MB < Number.MAX_SAFE_INTEGER && !isEnough(enough)) [tooFew, enough] = [enough, 2 * enough];
  while (enough - tooFew > 1) {
    const middle = Math.floor((tooFew + enough) / 2);
    if (isEnough(middle)) enough = middle;
    else tooFew = middle;
  }
  return enough * MB;
}

/** Follows a sentence that names the missing blocks. */
export function showShortfall(bytes: number): string {
  if (bytes === 0) return 'The nodes have the memory for them, and will load them';
  const show = (count: number): string =>
    count < 10_240 * MB ? `${Math.ceil(count / MB)} MB` : `${Math.ceil(count / (102.4 * MB)) / 10} GB`;
  return `${show(bytes)} of memory is missing: add a machine that has about ${show(bytes / MEMORY_SHARE)} free, of which a node takes ${100 * MEMORY_SHARE}%`;
}
