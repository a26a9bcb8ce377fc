// What steps have cost lately. The caller has the clock.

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

/**
 * What one more token in a batch costs one node: the slope of a line through recent batches' sizes and times. While
 * all have one size it returns to the assumption, so drafts that noise has ruled out are tried again.
 */
export class TokenCost {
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

  record(tokens: number, ms: number): void {
    const mostMs = MAX_OUTLIER * this.#meanMs * Math.max(1, tokens / this.#meanTokens) || Infinity;
    const moreTokens = tokens - this.#meanTokens;
    const moreMs = Math.min(ms, mostMs) - this.#meanMs;
    this.#batches = Math.min(REMEMBERED_BATCHES, this.#batches + 1);
    const weight = 1 / this.#batches;
    this.#meanTokens += weight * moreTokens;
    this.#meanMs += weight * moreMs;
    this.#tokensVariance = (1 - weight) * (this.#tokensVariance + weight * moreTokens * moreTokens);
    this.#covariance = (1 - weight) * (this.#covariance + weight * moreTokens * moreMs);
  }
}
