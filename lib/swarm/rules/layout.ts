import type { BlockRange } from '../wire/uids.js';
import type { Member } from '../announcement.js';
import { hasRoomFor, isClearlyAbove } from './capacity.js';
import { byPeerId, type Holder, kindOf, planCover } from './cover.js';
import { blocksOf, countHolders, holds, missingIn, missingRanges, overlap, sameRange, sizeOf } from './ranges.js';
import { typicalThroughput } from './routing.js';
import { chooseShare } from './share.js';
import { type Share, Strengths } from './strengths.js';

export type Self = Pick<
  Member,
  'peerId' | 'blocks' | 'state' | 'next' | 'pinned' | 'throughput' | 'capacity' | 'speed'
>;

interface Position extends Holder, Share {
  readonly isOnline: boolean;
}

/** The order in which new nodes choose: those with a fixed number of blocks, which tell no speed, then the fastest. */
export const byTurn = (a: Self, b: Self): number =>
  a.speed === b.speed ? byPeerId(a, b) : (b.speed ?? Infinity) - (a.speed ?? Infinity);

/** `size` is for a node with a fixed number of blocks. */
export const bestRange = (
  { capacity, speed }: Pick<Self, 'capacity' | 'speed'>,
  size: number,
  others: Strengths,
): BlockRange => (capacity ? chooseShare(capacity, speed, others) : others.weakestRange(size));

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
    for (const newcomer of newcomers.toSorted(byTurn)) {
      const position = this.position(newcomer, bestRange(newcomer, sizeOf(newcomer.next!), theirs));
      this.#positions.push(position);
      this.strengths.add(position);
      theirs.add(position);
    }
  }

  position({ peerId, state, pinned, throughput, capacity, speed }: Self, blocks: BlockRange): Position {
    throughput ??= this.#typical ??= typicalThroughput(this.#members);
    // Bounded, so that no announcement can make the sums overflow.
    const rate = Math.min(Math.max(throughput, 1e-6), 1e12) / sizeOf(blocks);
    return { peerId, pinned, blocks, rate, capacity, speed, isOnline: state === 'online' };
  }

  /** For a new node. `size` is for one with a fixed number of blocks. */
  firstRange(self: Self, size: number): BlockRange {
    const best = bestRange(self, size, this.strengths);
    if (!self.capacity || this.missing(best).length === 0) return best;
    // If others must move too, it goes straight to its place in their plan.
    const mine = { ...self, blocks: { start: 0, end: 0 } };
    const cover = planCover([mine, ...this.#positions], this.#modelBlocks);
    const gaps = missingRanges(this.strengths.holders);
    const moves = cover?.moves.filter(({ kind }) => kind === kindOf(mine)).map(({ blocks }) => blocks) ?? [];
    return moves.toSorted((a, b) => missingIn(b, gaps) - missingIn(a, gaps))[0] ?? best;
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
    const span = { start: missing[0]!.start, end: missing.at(-1)!.end };
    const able = spare.filter(({ blocks, capacity }) =>
      capacity ? hasRoomFor(capacity, span, this.#modelBlocks) : sizeOf(blocks) >= sizeOf(span),
    );
    const cover = able.length > 0 ? undefined : planCover(positions, this.#modelBlocks);
    if (cover) {
      if (cover.stay.has(mine.peerId)) return undefined;
      // What it has already costs no download.
      const kept = (to: BlockRange): number => overlap(to, mine.blocks);
      const moves = cover.moves
        .flatMap(({ kind, blocks }) => (kind === kindOf(mine) && kept(blocks) < sizeOf(blocks) ? blocks : []))
        .toSorted((a, b) => kept(b) - kept(a));
      return moves.find((to) => sameRange(to, proposed)) ?? moves[0];
    }
    if (!(able.length > 0 ? able : spare).includes(mine)) return undefined;
    if (able.some(({ isOnline, speed }) => isOnline && isClearlyAbove(speed, mine.speed))) return undefined;
    const best = bestRange(mine, sizeOf(mine.blocks), this.strengths);
    return proposed && missingIn(proposed, missing) >= missingIn(best, missing) ? proposed : best;
  }
}
