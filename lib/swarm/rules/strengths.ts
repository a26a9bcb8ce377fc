import type { BlockRange } from '../wire/uids.js';
import { isClearlyAbove, NOISE } from './capacity.js';
import { blocksOf, holds, sizeOf } from './ranges.js';

/** A range, and the tokens a second that its node can take through all of it. */
export interface Share {
  readonly blocks: BlockRange;
  readonly rate: number;
  readonly speed?: number | undefined;
}

/** Three standard deviations, of noise that is spread evenly. */
const LIKELY_NOISE = (3 * NOISE) / Math.sqrt(3);
/** Errors can be trusted to cancel among more holders than this, on the two blocks that are compared. */
const FEW_HOLDERS = 16;
/** A block with this share of the mean is strong enough. Without such a bound, noise always finds one more move. */
const STRONG_ENOUGH = 0.87;
/** A node that adds less than this, beside an average holder of the block, is not worth a reload. */
const LEAST_SHARE = 0.25;

/** Each block's strength: the tokens a second of all the nodes that hold it. */
export class Strengths {
  readonly holders: Int32Array;
  /** 1 where a range starts. */
  readonly starts: Uint8Array;
  /** The speed of each block's fastest holder. It is NaN, and so neither faster nor slower, if one does not tell. */
  readonly topSpeeds: Float64Array;
  readonly #rates: Float64Array;
  readonly #squares: Float64Array;

  constructor(modelBlocks: number, shares: readonly Share[]) {
    this.holders = new Int32Array(modelBlocks);
    this.starts = new Uint8Array(modelBlocks);
    this.topSpeeds = new Float64Array(modelBlocks);
    this.#rates = new Float64Array(modelBlocks);
    this.#squares = new Float64Array(modelBlocks);
    for (const share of shares) this.add(share);
  }

  add({ blocks, rate, speed = NaN }: Share): void {
    this.starts[blocks.start] = 1;
    for (let block = blocks.start; block < blocks.end; block++) {
      this.holders[block]!++;
      this.topSpeeds[block] = Math.max(this.topSpeeds[block]!, speed);
      this.#rates[block]! += rate;
      this.#squares[block]! += rate * rate;
    }
  }

  rate(block: number): number {
    return this.#rates[block]!;
  }

  weakestRange(size: number): BlockRange {
    return this.weakestOf((end) => (end >= size ? end - size : undefined));
  }

  /**
   * `startFor` gives the range that ends at each block, if there is one. Of those it prefers one that holds a weakest
   * block, then most missing blocks, then most weak ones, then the first.
   */
  weakestOf(startFor: (end: number) => number | undefined): BlockRange {
    const rates = this.#rates;
    let least = Infinity;
    for (const rate of rates) if (rate > 0 && rate < least) least = rate;
    const weakest = this.holders.includes(0) ? 0 : least;
    // Whole numbers, so that the running sum is exact and equal ranges tie.
    const want = (rate: number): number => (rate === 0 ? 1e10 : Math.round(1e6 * (least / rate) ** 2));
    const sums = [0];
    let best = { start: 0, end: 0, hasWeakest: false, sum: -1 };
    for (let end = 1, lastWeakest = -1; end <= rates.length; end++) {
      sums.push(sums[end - 1]! + want(rates[end - 1]!));
      if (rates[end - 1] === weakest) lastWeakest = end - 1;
      const start = startFor(end);
      if (start === undefined) continue;
      const [hasWeakest, sum] = [lastWeakest >= start, sums[end]! - sums[start]!];
      if (hasWeakest === best.hasWeakest ? sum > best.sum : hasWeakest) best = { start, end, hasWeakest, sum };
    }
    return { start: best.start, end: best.end };
  }

  /**
   * The weak block that this move would speed up, if the blocks that it leaves stay clearly faster than that one is now.
   * The mover must not have been added.
   */
  bottleneckRelieved({ blocks: from, rate }: Share, to: BlockRange): number | undefined {
    const gained = blocksOf(to).filter((block) => !holds(from, block));
    if (gained.length === 0) return undefined;
    const weak = gained.reduce((a, b) => (this.rate(b) < this.rate(a) ? b : a));
    const counts = ((rate * sizeOf(from)) / sizeOf(to)) * this.holders[weak]! >= LEAST_SHARE * this.rate(weak);
    const mean = this.#rates.reduce((a, b) => a + b, rate * sizeOf(from)) / this.#rates.length;
    const isBottleneck =
      this.rate(weak) < STRONG_ENOUGH * mean &&
      blocksOf(from).every((block) => this.rate(weak) < this.rate(block) + rate);
    // In a longer range, it has less to give to each block that it keeps.
    const keeps = (block: number): boolean => holds(to, block) && sizeOf(to) <= sizeOf(from);
    const affordable = blocksOf(from).every((block) => keeps(block) || this.#clearlyAbove(block, weak));
    return counts && isBottleneck && affordable ? weak : undefined;
  }

  /** Among few holders this allows for the worst that noise can do. Among many, their errors mostly cancel. */
  #clearlyAbove(strong: number, weak: number): boolean {
    const [high, low] = [this.rate(strong), this.rate(weak)];
    const likelyError = LIKELY_NOISE * Math.sqrt(this.#squares[strong]! + this.#squares[weak]!);
    const many = this.holders[strong]! + this.holders[weak]! > FEW_HOLDERS;
    return isClearlyAbove(high, low) || (many && high - low > likelyError);
  }
}
