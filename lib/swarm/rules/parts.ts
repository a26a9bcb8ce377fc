// Placement counts in the parts between a model's cuts, as if each were one block.
import type { BlockRange } from '../wire/uids.js';
import type { Capacity } from './capacity.js';
import type { Self } from './layout.js';
import { sizeOf } from './ranges.js';

export class Parts {
  readonly count: number;
  readonly #cuts: readonly number[];
  readonly #modelBlocks: number;

  constructor(cuts: readonly number[]) {
    this.count = cuts.length - 1;
    this.#cuts = cuts;
    this.#modelBlocks = cuts.at(-1)!;
  }

  /** How many of the last parts fit in this many blocks. */
  within(blocks: number): number {
    return this.#cuts.filter((cut) => cut >= this.#modelBlocks - blocks).length - 1;
  }

  /** The throughput is scaled, so that the rate through the whole range stays the same. */
  fromBlocks(node: Self): Self {
    // Most models have a cut at every block, and a large swarm decides often.
    if (this.count === this.#modelBlocks) return node;
    const [blocks, next] = [node.blocks, node.next].map(
      (range) => range && { start: this.#cuts.indexOf(range.start), end: this.#cuts.indexOf(range.end) },
    );
    const scale = blocks ? sizeOf(blocks) / sizeOf(node.blocks!) : 1 / this.#cuts[1]!;
    const capacity = node.capacity && this.#capacity(node.capacity);
    return { ...node, blocks, next, capacity, throughput: node.throughput && node.throughput * scale };
  }

  toBlocks({ start, end }: BlockRange): BlockRange {
    return { start: this.#cuts[start]!, end: this.#cuts[end]! };
  }

  /** Parts can differ in length, so it counts those that fit wherever they start. */
  #capacity({ blocks, withHead }: Capacity): Capacity {
    const inner = this.#cuts.slice(0, -1);
    const fit = (parts: number): boolean => inner.slice(parts).every((end, i) => end - inner[i]! <= blocks);
    let parts = 1;
    while (parts < this.count && fit(parts + 1)) parts++;
    return { blocks: parts, withHead: Math.max(1, this.within(withHead)) };
  }
}
