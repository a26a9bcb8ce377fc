import type { BlockRange } from '../wire/uids.js';
import type { Member } from '../announcement.js';
import { byPeerId, type Holder, planCover } from './cover.js';
import { blocksOf, countHolders, holds, missingRanges, overlap, sameRange, sizeOf } from './ranges.js';
import { typicalThroughput } from './routing.js';
import { type Share, Strengths } from './strengths.js';

export type Self = Pick<Member, 'peerId' | 'blocks' | 'state' | 'next' | 'pinned' | 'throughput'>;

interface Position extends Holder, Share {}

/** It serves, and has proposed to move. It may still withdraw. */
export const isRival = ({ state, blocks, next }: Self): boolean => state === 'online' && !!blocks && !!next;

/** Where the other nodes will be once the moves under way are over, as one node sees it. */
export class Layout {
  readonly strengths: Strengths;
  readonly #modelBlocks: number;
  readonly #positions: Position[] = [];
  readonly #members: readonly Self[];
  #typical: number | undefined;

  /** `follows` says whose proposals count as made. */
  constructor(modelBlocks: number, others: readonly Self[], self: Self, follows: (other: Self) => boolean) {
    this.#modelBlocks = modelBlocks;
    this.#members = [self, ...others];
    const newcomers: Self[] = [];
    for (const other of others) {
      const { state, blocks, next } = other;
      if (state !== 'draining' && !blocks) {
        if (next && follows(other)) newcomers.push(other);
        continue;
      }
      const bound = state === 'draining' || (next && follows(other)) ? next : blocks;
      if (bound) this.#positions.push(this.position(other, bound));
    }
    this.strengths = new Strengths(modelBlocks, this.#positions);
    if (newcomers.length === 0) return;
    // A newcomer counts this node where it is, like any other.
    const theirs = new Strengths(
      modelBlocks,
      self.blocks ? [...this.#positions, this.position(self, self.blocks)] : this.#positions,
    );
    // Nodes that start together all propose the same range. Each works out where those before it will go instead.
    for (const newcomer of newcomers.toSorted(byPeerId)) {
      const position = this.position(newcomer, theirs.weakestRange(sizeOf(newcomer.next!)));
      this.#positions.push(position);
      this.strengths.add(position);
      theirs.add(position);
    }
  }

  position({ peerId, pinned, throughput }: Self, blocks: BlockRange): Position {
    throughput ??= this.#typical ??= typicalThroughput(this.#members);
    // Bounded, so that no announcement can make the sums overflow.
    return { peerId, pinned, blocks, rate: Math.min(Math.max(throughput, 1e-6), 1e12) / sizeOf(blocks) };
  }

  /** What nobody will hold if this node stays at `mine`. */
  missing(mine: BlockRange): BlockRange[] {
    return missingRanges(this.strengths.holders.map((count, block) => count + Number(holds(mine, block))));
  }

  /** Where this node should go because blocks are missing, if anywhere. It keeps to `proposed` if that is as good. */
  repair(mine: Position, proposed: BlockRange | undefined): BlockRange | undefined {
    const positions = [mine, ...this.#positions];
    const counts = countHolders(
      positions.map(({ blocks }) => blocks),
      this.#modelBlocks,
    );
    const missing = missingRanges(counts);
    const spare = positions.filter(({ pinned, blocks }) => !pinned && blocksOf(blocks).every((at) => counts[at]! > 1));
    // A spare node takes nothing away, so one that can close every gap alone comes before any plan.
    const reach = missing.at(-1)!.end - missing[0]!.start;
    const able = spare.filter(({ blocks }) => sizeOf(blocks) >= reach);
    const cover = able.length > 0 ? undefined : planCover(positions, this.#modelBlocks);
    if (cover) {
      if (cover.stay.has(mine.peerId)) return undefined;
      const moves = cover.moves.filter((to) => sizeOf(to) === sizeOf(mine.blocks) && !sameRange(to, mine.blocks));
      return moves.find((to) => sameRange(to, proposed)) ?? moves[0];
    }
    if (!(able.length > 0 ? able : spare).includes(mine)) return undefined;
    const fills = (range: BlockRange): number => missing.reduce((sum, gap) => sum + overlap(gap, range), 0);
    const best = this.strengths.weakestRange(sizeOf(mine.blocks));
    return proposed && fills(proposed) >= fills(best) ? proposed : best;
  }
}
