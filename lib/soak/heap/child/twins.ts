import type { Snapshot } from './snapshot.js';
import { NONE } from './tree.js';

/** Finds a node by its id. A Map would be too small for a large heap. */
function indexById({ ids, nodeCount }: Snapshot): (id: number) => number {
  const bits = Math.ceil(Math.log2(nodeCount + 1)) + 1;
  const slots = new Int32Array(2 ** bits).fill(NONE);
  const slotOf = (id: number): number => {
    let slot = Math.imul(id, 0x9e3779b1) >>> (32 - bits);
    while (slots[slot] !== NONE && ids[slots[slot]!] !== id) slot = (slot + 1) % slots.length;
    return slot;
  };
  ids.forEach((id, node) => (slots[slotOf(id)] = node));
  return (id) => slots[slotOf(id)]!;
}

function isSame(before: Snapshot, node: number, after: Snapshot, twin: number): boolean {
  if (before.isString(node)) return after.isString(twin);
  return before.type(node) === after.type(twin) && before.name(node) === after.name(twin);
}

/**
 * For each node of `before`, the same object in `after`, or NONE. Undefined if V8 has numbered the objects anew, which
 * it does whenever an inspector leaves the thread.
 */
export function twinsOf(before: Snapshot, after: Snapshot): Int32Array | undefined {
  const find = indexById(after);
  let [matches, mismatches] = [0, 0];
  const twins = Int32Array.from(before.ids, (id, node) => {
    const twin = find(id);
    if (twin === NONE) return NONE;
    // V8 gives a dead object's id to one that is allocated at its address.
    const same = isSame(before, node, after, twin);
    // One string passes for any other, so strings say nothing about the numbering.
    if (!before.isString(node)) [matches, mismatches] = same ? [matches + 1, mismatches] : [matches, mismatches + 1];
    return same ? twin : NONE;
  });
  return mismatches > matches / 10 ? undefined : twins;
}
