import { createHash, randomUUID } from 'node:crypto';
import { SepalError } from '../../errors.js';
import { Constraint, type TokenBytes } from '../grammar/match/constraint.js';
import { logprobOf, notFinite, type TokenLogprob } from '../logprobs.js';
import type { SamplingOptions } from '../sampling.js';
import type { AnswerSettings } from '../steps/step.js';

export type SamplerSettings = Pick<AnswerSettings, 'sampling' | 'promptTokens'> & Partial<AnswerSettings>;

interface Rules extends Pick<SamplerSettings, 'suppressedIds' | 'bias' | 'logprobs'> {
  readonly constraint?: Constraint | undefined;
}

/** At temperature 1, no random number is lucky enough for a token whose logit is this far below another's. */
const HOPELESS = 27;

/** For a second look at a row of logits. A thread chooses one token at a time, so its samplers share it. */
let spare = new Float32Array(0);

/** Valid until the next call. */
function copyOf(logits: Float32Array): Float32Array {
  if (spare.length < logits.length) spare = new Float32Array(logits.length);
  spare.set(logits);
  return spare.subarray(0, logits.length);
}

/**
 * Chooses one sequence's tokens. A choice depends only on the logits, the seed, the position and the tokens so far.
 * As in vLLM, the order is bias, penalties, temperature, min-p, top-k and top-p.
 */
export class Sampler {
  readonly #options: SamplingOptions;
  readonly #rules: Rules;
  readonly #seed: string;
  /** How often each token has been generated. */
  readonly #counts = new Map<number, number>();
  /** Where each token of the sequence was last. */
  readonly #seenAt = new Map<number, number>();
  readonly #penalises: boolean;
  /** Of the next token. */
  #position: number;

  /** After a failover, `tokens` has generated ones too. `tokenBytes` is called only for a grammar. */
  static resume(settings: SamplerSettings, tokens: readonly number[], tokenBytes: () => TokenBytes): Sampler {
    const { sampling, promptTokens, grammar, endIds = [], shown } = settings;
    const constraint = grammar && new Constraint(grammar, tokenBytes(), endIds, shown);
    const sampler = new Sampler(sampling, tokens.slice(0, promptTokens), { ...settings, constraint });
    sampler.accept(tokens.slice(promptTokens));
    return sampler;
  }

  constructor(options: SamplingOptions, promptIds: readonly number[] = [], rules: Rules = {}) {
    const { presencePenalty, frequencyPenalty, repetitionPenalty = 1 } = options;
    this.#options = options;
    this.#rules = rules;
    this.#position = promptIds.length;
    this.#seed = String(options.seed ?? randomUUID());
    this.#penalises = Boolean(presencePenalty || frequencyPenalty || repetitionPenalty !== 1);
    if (repetitionPenalty !== 1) promptIds.forEach((id, position) => this.#seenAt.set(id, position));
  }

  /** May overwrite `logits`. If logprobs are asked for, the token's is added to `logprobs`. */
  choose(logits: Float32Array, logprobs: TokenLogprob[] = []): number {
    const id = this.peek(logits, []);
    if (this.#rules.logprobs !== undefined) logprobs.push(logprobOf(logits, id, this.#rules.logprobs));
    this.accept([id]);
    return id;
  }

  /**
   * What it would choose after `drafts`. It may overwrite `logits`, and changes nothing else.
   * Most tokens that a model likes fit its grammar, so the vocabulary is gone through only after one that does not.
   */
  peek(logits: Float32Array, drafts: readonly number[]): number {
    const { constraint, logprobs } = this.#rules;
    const adjusted = (): Float32Array =>
      this.#adjust(constraint || logprobs !== undefined ? copyOf(logits) : logits, drafts);
    const id = this.#pick(adjusted(), drafts);
    // After a draft that does not fit, any guess will do.
    const position = constraint?.after(drafts);
    if (!position || constraint!.allows(position, id)) return id;
    const fitting = adjusted();
    if (constraint!.mask(position, fitting, HOPELESS * (this.#options.temperature ?? 0))) {
      return this.#pick(fitting, drafts);
    }
    throw new SepalError('INVALID_ARGUMENT', 'No token of this model fits the grammar here');
  }

  get grammarPositions(): number {
    return this.#rules.constraint?.size ?? 0;
  }

  /** Takes tokens as generated. `choose` does this with its own. */
  accept(ids: readonly number[]): void {
    this.#rules.constraint?.accept(ids);
    if (this.#penalises) note(ids, this.#position, this.#counts, this.#seenAt);
    this.#position += ids.length;
  }

  #adjust(logits: Float32Array, drafts: readonly number[]): Float32Array {
    const { bias = [], suppressedIds = [] } = this.#rules;
    for (const [id, amount] of bias) logits[id]! += amount;
    if (this.#penalises) this.#penalise(logits, drafts);
    for (const id of suppressedIds) logits[id] = -Infinity;
    return logits;
  }

  #pick(logits: Float32Array, drafts: readonly number[]): number {
    const id = likeliest(logits);
    if (!this.#options.temperature) return id;
    return this.#draw(logits, this.#weigh(logits, logits[id]!), this.#position + drafts.length);
  }

  #penalise(logits: Float32Array, drafts: readonly number[]): void {
    const { presencePenalty = 0, frequencyPenalty = 0, repetitionPenalty = 1, repetitionWindow = -1 } = this.#options;
    const [counts, seenAt] = [this.#counts, this.#seenAt].map((map) => (drafts.length > 0 ? new Map(map) : map));
    note(drafts, this.#position, counts!, seenAt!);
    const from = repetitionWindow < 0 ? 0 : this.#position + drafts.length - repetitionWindow;
    for (const [id, position] of seenAt!) {
      const logit = logits[id]!;
      if (position >= from) logits[id] = logit > 0 ? logit / repetitionPenalty : logit * repetitionPenalty;
    }
    for (const [id, count] of counts!) logits[id]! -= presencePenalty + count * frequencyPenalty;
  }

  /** Turns logits into weights, the largest of which is 1, and returns their sum. A token that is ruled out gets 0. */
  #weigh(logits: Float32Array, top: number): number {
    const { temperature = 0, topK = 0, minP = 0 } = this.#options;
    const lowest = Math.max(top + temperature * Math.log(minP), kthLargest(logits, topK), -Number.MAX_VALUE);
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

function note(ids: readonly number[], from: number, counts: Map<number, number>, seenAt: Map<number, number>): void {
  for (const [i, id] of ids.entries()) {
    counts.set(id, (counts.get(id) ?? 0) + 1);
    seenAt.set(id, from + i);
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
  throw notFinite();
}
