import type { BlockRange } from '../wire/uids.js';
import { blocksOf, holds, sizeOf } from './ranges.js';

/** A range, and the tokens a second that its node can take through all of it. */
export interface Share {
  readonly blocks: BlockRange;
  readonly rate: number;
}

/** An announced throughput is taken to be within this share of the true one. */
const NOISE = 0.3;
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
  readonly #rates: Float64Array;
  readonly #squares: Float64Array;

  constructor(modelBlocks: number, shares: readonly Share[]) {
    this.holders = new Int32Array(modelBlocks);
    this.#rates = new Float64Array(modelBlocks);
    this.#squares = new Float64Array(modelBlocks);
    for (const share of shares) this.add(share);
  }

  add({ blocks, rate }: Share): void {
    for (let block = blocks.start; block < blocks.end; block++) {
      this.holders[block]!++;
      this.#rates[block]! += rate;
      this.#squares[block]! += rate * rate;
    }
  }

  rate(block: number): number {
    return this.#rates[block]!;
  }

  /** Of the ranges that hold a weakest block, the first that holds most missing blocks, and then most weak ones. */
  weakestRange(size: number): BlockRange {
    const rates = this.#rates;
    let least = Infinity;
    for (const rate of rates) if (rate > 0 && rate < least) least = rate;
    const weakest = this.holders.includes(0) ? 0 : least;
    // Whole numbers, so that the running sum is exact and equal ranges tie.
    const want = (rate: number): number => (rate === 0 ? 1e10 : Math.round(1e6 * (least / rate) ** 2));
    let best = { end: size, sum: -1 };
    for (let block = 0, sum = 0, lastWeakest = -Infinity; block < rates.length; block++) {
      sum += want(rates[block]!) - (block >= size ? want(rates[block - size]!) : 0);
      if (rates[block] === weakest) lastWeakest = block;
      if (block + 1 >= size && block - lastWeakest < size && sum > best.sum) best = { end: block + 1, sum };
    }
    return { start: best.end - size, end: best.end };
  }

  /**
   * The weak block that this move would speed up, if the blocks that it leaves stay clearly faster than that one is now.
   * The mover must not have been added.
   */
  bottleneckRelieved({ blocks: from, rate }: Share, to: BlockRange): number | undefined {
    const gained = blocksOf(to).filter((block) => !holds(from, block));
    if (gained.length === 0) return undefined;
    const weak = gained.reduce((a, b) => (this.rate(b) < this.rate(a) ? b : a));
    const counts = rate * this.holders[weak]! >= LEAST_SHARE * this.rate(weak);
    const mean = this.#rates.reduce((a, b) => a + b, rate * sizeOf(from)) / this.#rates.length;
    const isBottleneck =
      this.rate(weak) < STRONG_ENOUGH * mean &&
      blocksOf(from).every((block) => this.rate(weak) < this.rate(block) + rate);
    const affordable = blocksOf(from).every((block) => holds(to, block) || this.#clearlyAbove(block, weak));
    return counts && isBottleneck && affordable ? weak : undefined;
  }

  /** Among few holders this allows for the worst that noise can do. Among many, their errors mostly cancel. */
  #clearlyAbove(strong: number, weak: number): boolean {
    const [high, low] = [this.rate(strong), this.rate(weak)];
    const likelyError = LIKELY_NOISE * Math.sqrt(this.#squares[strong]! + this.#squares[weak]!);
    const many = this.holders[strong]! + this.holders[weak]! > FEW_HOLDERS;
    return high / (1 + NOISE) > low / (1 - NOISE) || (many && high - low > likelyError);
  }
}
