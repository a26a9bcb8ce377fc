// What steps have cost lately. The caller has the clock.
import { MAX_DRAFTS } from './step.js';

/** One long pause, as for a slow reader, counts as this many times the usual. */
const MAX_OUTLIER = 2;
const SMOOTHING = 0.2;

/** A moving average of times. */
export const smooth = (average: number | undefined, ms: number): number =>
  average ? average + SMOOTHING * (Math.min(ms, MAX_OUTLIER * average) - average) : ms;

/** What a second token is taken to cost, as a share of the first, until batches of several sizes have run. */
const ASSUMED_SHARE = 0.3;
/** The assumption weighs as much as batch sizes of this variance. */
const ASSUMED_VARIANCE = 0.01;
const MIN_SHARE = 0.01;
const REMEMBERED_BATCHES = 50;
/** A size that none of this many batches has had is measured again. */
const STALE_BATCHES = 200;

/**
 * What one more token in a batch costs one node: the slope of a line through recent batches' sizes and times. While
 * all have one size it returns to the assumption, so drafts that noise has ruled out are tried again.
 */
export class TokenCost {
  /** The times of the sizes that one session's step can have, and the number of the last batch of each. */
  readonly #bySize = new Map<number, { ms: number; batch: number }>();
  #batches = 0;
  #meanTokens = 1;
  #meanMs = 0;
  #tokensVariance = 0;
  #covariance = 0;

  /** 0 until a batch has run. */
  get ms(): number {
    const assumed = (ASSUMED_SHARE * this.#meanMs) / (1 + ASSUMED_SHARE * (this.#meanTokens - 1));
    const slope = (this.#covariance + ASSUMED_VARIANCE * assumed) / (this.#tokensVariance + ASSUMED_VARIANCE);
    const average = this.#meanMs / this.#meanTokens;
    return Math.min(average, Math.max(MIN_SHARE * average, slope));
  }

  /**
   * What this many drafts add to a batch of one token, as a multiple of `ms`. Kernels take tokens in tiles, so three
   * can cost more than four. A size that is not measured is taken to be as cheap as the cheapest, so that it is tried.
   */
  weightOf(drafts: number): number {
    const { ms } = this;
    if (drafts === 0 || ms === 0) return drafts;
    const singleMs = this.#bySize.get(1)?.ms ?? this.#meanMs - (this.#meanTokens - 1) * ms;
    const eachMs = (size: number): number =>
      Math.max(MIN_SHARE * singleMs, (this.#bySize.get(size)!.ms - singleMs) / (size - 1));
    if (this.#bySize.has(drafts + 1)) return (drafts * eachMs(drafts + 1)) / ms;
    const measured = [...this.#bySize.keys()].filter((size) => size > 1);
    return (drafts * Math.min(ms, ...measured.map(eachMs))) / ms;
  }

  record(tokens: number, ms: number): void {
    const batch = ++this.#batches;
    if (tokens <= MAX_DRAFTS + 1) this.#bySize.set(tokens, { ms: smooth(this.#bySize.get(tokens)?.ms, ms), batch });
    for (const [size, last] of this.#bySize) if (batch - last.batch > STALE_BATCHES) this.#bySize.delete(size);

    const mostMs = MAX_OUTLIER * this.#meanMs * Math.max(1, tokens / this.#meanTokens) || Infinity;
    const moreTokens = tokens - this.#meanTokens;
    const moreMs = Math.min(ms, mostMs) - this.#meanMs;
    const weight = 1 / Math.min(REMEMBERED_BATCHES, batch);
    this.#meanTokens += weight * moreTokens;
    this.#meanMs += weight * moreMs;
    this.#tokensVariance = (1 - weight) * (this.#tokensVariance + weight * moreTokens * moreTokens);
    this.#covariance = (1 - weight) * (this.#covariance + weight * moreTokens * moreMs);
  }
}
