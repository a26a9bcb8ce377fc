import { createHash, randomUUID } from 'node:crypto';
import { invalid, SepalError } from '../../errors.js';

export interface SamplingOptions {
  /** 0, the default, always takes the likeliest token. */
  readonly temperature?: number | undefined;
  /** Only the likeliest tokens that together reach this probability are drawn from. */
  readonly topP?: number | undefined;
  readonly seed?: number | undefined;
  /** Taken from the logit of each token that has been generated. */
  readonly presencePenalty?: number | undefined;
  /** The same, for each time that it has been. */
  readonly frequencyPenalty?: number | undefined;
}

/** Returns only the options that a Sampler reads. */
export function checkSampling(options: SamplingOptions): SamplingOptions {
  const { temperature = 0, topP = 1, seed, presencePenalty = 0, frequencyPenalty = 0 } = options;
  if (!Number.isFinite(temperature) || temperature < 0) throw invalid('temperature', 'a number from 0', temperature);
  if (!Number.isFinite(topP) || topP < 0 || topP > 1) throw invalid('topP', 'a number from 0 to 1', topP);
  if (seed !== undefined && !Number.isInteger(seed)) throw invalid('seed', 'an integer', seed);
  for (const [name, value] of Object.entries({ presencePenalty, frequencyPenalty })) {
    if (!Number.isFinite(value) || Math.abs(value) > 2) throw invalid(name, 'a number from -2 to 2', value);
  }
  return { temperature, topP, seed, presencePenalty, frequencyPenalty };
}

/** Chooses one sequence's tokens. */
export class Sampler {
  readonly #options: SamplingOptions;
  readonly #seed: string;
  readonly #counts = new Map<number, number>();
  #draws = 0;

  constructor(options: SamplingOptions) {
    this.#options = options;
    this.#seed = String(options.seed ?? randomUUID());
  }

  /** Overwrites `logits`. */
  choose(logits: Float32Array): number {
    const { temperature = 0, presencePenalty = 0, frequencyPenalty = 0 } = this.#options;
    for (const [id, count] of this.#counts) logits[id]! -= presencePenalty + count * frequencyPenalty;
    let id = likeliest(logits);
    if (temperature > 0) {
      const top = logits[id]!;
      let total = 0;
      for (let i = 0; i < logits.length; i++) {
        logits[i] = Math.exp((logits[i]! - top) / temperature);
        total += logits[i]!;
      }
      id = this.#draw(logits, total);
    }
    if (presencePenalty || frequencyPenalty) this.#counts.set(id, (this.#counts.get(id) ?? 0) + 1);
    return id;
  }

  /**
   * Top-p without a sort. A token is in the nucleus if those likelier than it have not reached `topP`. If the token
   * drawn is not, neither is any below it, so the next draw is among those above. That halves the mass, on average.
   */
  #draw(weights: Float32Array, total: number): number {
    const { topP = 1 } = this.#options;
    let floor = 0;
    let mass = total;
    for (;;) {
      let id = 0;
      for (let i = 0, left = this.#random() * mass; i < weights.length && left >= 0; i++) {
        if (weights[i]! > floor) left -= weights[(id = i)]!;
      }
      if (topP === 1) return id;
      floor = weights[id]!;
      mass = 0;
      for (let i = 0; i < weights.length; i++) if (weights[i]! > floor) mass += weights[i]!;
      if (mass === 0 || mass < topP * total) return id;
    }
  }

  #random(): number {
    return createHash('sha256').update(`${this.#seed}/${this.#draws++}`).digest().readUIntBE(0, 6) / 2 ** 48;
  }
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
  if (Number.isFinite(sum)) return best;
  throw new SepalError('BAD_OUTPUT', "The last block's output gives logits that are not finite");
}
