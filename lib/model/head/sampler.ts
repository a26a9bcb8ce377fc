import { createHash, randomUUID } from 'node:crypto';
import { SepalError } from '../../errors.js';
import type { SamplingOptions } from '../sampling.js';

/**
 * Chooses one sequence's tokens. A choice depends only on the logits, the seed, the position and the tokens so far.
 * As in vLLM, the order is penalties, temperature, min-p, top-k and top-p.
 */
export class Sampler {
  readonly #options: SamplingOptions;
  readonly #seed: string;
  /** How often each token has been generated. Those that are only in the prompt have 0. */
  readonly #counts = new Map<number, number>();
  readonly #penalises: boolean;
  readonly #suppressedIds: readonly number[];
  /** Of the next token. */
  #position: number;

  constructor(options: SamplingOptions, promptIds: readonly number[] = [], suppressedIds: readonly number[] = []) {
    const { presencePenalty, frequencyPenalty, repetitionPenalty = 1 } = options;
    this.#options = options;
    this.#suppressedIds = suppressedIds;
    this.#position = promptIds.length;
    this.#seed = String(options.seed ?? randomUUID());
    this.#penalises = Boolean(presencePenalty || frequencyPenalty || repetitionPenalty !== 1);
    if (repetitionPenalty !== 1) for (const id of promptIds) this.#counts.set(id, 0);
  }

  /** Overwrites `logits`. */
  choose(logits: Float32Array): number {
    const id = this.peek(logits, []);
    this.accept(id);
    return id;
  }

  /** What it would choose after `drafts`. It overwrites `logits`, and changes nothing else. */
  peek(logits: Float32Array, drafts: readonly number[]): number {
    if (this.#penalises) this.#penalise(logits, drafts);
    for (const id of this.#suppressedIds) logits[id] = -Infinity;
    const id = likeliest(logits);
    if (!this.#options.temperature) return id;
    return this.#draw(logits, this.#weigh(logits, logits[id]!), this.#position + drafts.length);
  }

  /** Takes a token as generated. `choose` does this with its own. */
  accept(id: number): void {
    if (this.#penalises) this.#counts.set(id, (this.#counts.get(id) ?? 0) + 1);
    this.#position++;
  }

  #penalise(logits: Float32Array, drafts: readonly number[]): void {
    const { presencePenalty = 0, frequencyPenalty = 0, repetitionPenalty = 1 } = this.#options;
    const counts = drafts.length > 0 ? new Map(this.#counts) : this.#counts;
    for (const id of drafts) counts.set(id, (counts.get(id) ?? 0) + 1);
    for (const [id, count] of counts) {
      const logit = logits[id]!;
      logits[id] = logit > 0 ? logit / repetitionPenalty : logit * repetitionPenalty;
      if (count > 0) logits[id] -= presencePenalty + count * frequencyPenalty;
    }
  }

  /** Turns logits into weights, the largest of which is 1, and returns their sum. A token that is ruled out gets 0. */
  #weigh(logits: Float32Array, top: number): number {
    const { temperature = 0, topK = 0, minP = 0 } = this.#options;
    const lowest = Math.max(top + temperature * Math.log(minP), kthLargest(logits, topK));
    let total = 0;
    for (let i = 0; i < logits.length; i++) {
      logits[i] = logits[i]! < lowest ? 0 : Math.exp((logits[i]! - top) / temperature);
      total += logits[i]!;
    }
    return total;
  }

  /**
   * Top-p without a sort. A token is in the nucleus if those likelier than it have not reached `topP`. If the token
   * drawn is not, neither is any below it, so the next draw is among those above. That halves the mass, on average.
   */
  #draw(weights: Float32Array, total: number, position: number): number {
    const { topP = 1 } = this.#options;
    const key = createHash('sha256').update(`${this.#seed}/${position}`).digest();
    for (let floor = 0; ;) {
      const id = race(weights, floor, key.readInt32LE(0), key.readInt32LE(4));
      if (topP === 1) return id;
      floor = weights[id]!;
      let mass = 0;
      for (let i = 0; i < weights.length; i++) if (weights[i]! > floor) mass += weights[i]!;
      if (mass === 0 || mass < topP * total) return id;
    }
  }
}

/** Each bit of the result depends on every bit of `value`. The constants are MurmurHash3's. */
function scramble(value: number): number {
  value = Math.imul(value ^ (value >>> 16), 0x85ebca6b);
  value = Math.imul(value ^ (value >>> 13), 0xc2b2ae35);
  return value ^ (value >>> 16);
}

/**
 * Draws among the weights above `floor` by the Gumbel-max method: each token gets a random time, exponentially
 * distributed with its weight as the rate, and the earliest wins. A token's luck depends only on the keys and its id,
 * so similar weights, such as a draft model's, mostly have the same winner.
 */
function race(weights: Float32Array, floor: number, key: number, secondKey: number): number {
  let winner = 0;
  let earliest = Infinity;
  for (let id = 0; id < weights.length; id++) {
    const weight = weights[id]!;
    if (weight <= floor) continue;
    const uniform = ((scramble(scramble(id ^ key) ^ secondKey) >>> 0) + 0.5) / 2 ** 32;
    // The time is at least `uniform / weight`, which spares most tokens the logarithm.
    if (uniform >= earliest * weight) continue;
    const time = -Math.log1p(-uniform) / weight;
    if (time < earliest) [winner, earliest] = [id, time];
  }
  return winner;
}

/** One pass, which sorts only the few values that could be among the largest. */
function kthLargest(values: Float32Array, k: number): number {
  if (k < 1 || k >= values.length) return -Infinity;
  const largest = new Float32Array(2 * k).fill(-Infinity);
  let floor = -Infinity;
  let free = 2 * k;
  for (let i = 0; i < values.length; i++) {
    if (values[i]! <= floor) continue;
    largest[--free] = values[i]!;
    // The lower half is free again.
    if (free === 0) floor = largest.sort()[(free = k)]!;
  }
  return largest.sort()[k]!;
}

function likeliest(logits: Float32Array): number {
  let best = 0;
  let top = -Infinity;
  let sum = 0;
  for (let i = 0; i < logits.length; i++) {
    const logit = logits[i]!;
    sum += logit;
    if (logit > top) [best, top] = [i, logit];
  }
  // Minus infinity rules a token out.
  if (Number.isFinite(top) && !Number.isNaN(sum)) return best;
  throw new SepalError('BAD_OUTPUT', "The last block's output gives logits that are not finite");
}
