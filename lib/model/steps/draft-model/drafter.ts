import type { Sampler } from '../../head/sampler.js';
import type { Drafter, Guess, Outlook } from '../drafts.js';
import type { DraftModel } from './model.js';
import { type DraftRecord, FIRST_CHANCE, TRIAL_GUESSES } from './record.js';

/** Each new result has this weight in an answer's own chance. */
const LEARNING_RATE = 0.05;
/** A token whose logit is this far below another's hardly changes that one's probability. */
const NEGLIGIBLE = 12;

/** What all of a node's answers share. */
export interface Drafting {
  readonly model: Pick<DraftModel, 'step' | 'startTokens'>;
  readonly record: DraftRecord;
  /** The large model's. */
  readonly vocabSize: number;
  nowMs(): number;
}

function probabilityOf(id: number, logits: Float32Array): number {
  const own = logits[id]!;
  let total = 0;
  for (let i = 0; i < logits.length; i++) if (logits[i]! > own - NEGLIGIBLE) total += Math.exp(logits[i]! - own);
  return total > 0 ? 1 / total : 0;
}

/** Guesses for one answer with the draft model, and with the answer's own sampler and random numbers. */
export class ModelDrafter implements Drafter {
  readonly #drafting: Drafting;
  readonly #session: number;
  readonly #sampler: Sampler;
  /** That a guess is right, in this answer. */
  #chance: number;
  /** The guesses for the step that is out, whether or not they were drafted. */
  #guesses: { position: number; id: number; confidence: number }[] = [];
  /** The sequence's length at the last guess. */
  #guessedAt = 0;
  #trialGuesses = 0;
  /** It has read a slice in this step without catching up. Other sessions should not wait for a second. */
  #isBehind = false;
  #hasFailed = false;

  constructor(drafting: Drafting, session: number, sampler: Sampler) {
    this.#drafting = drafting;
    this.#session = session;
    this.#sampler = sampler;
    this.#chance = drafting.record.chance;
  }

  observe(tokens: readonly number[]): void {
    const { model, record } = this.#drafting;
    for (const { position, id, confidence } of this.#guesses.splice(0)) {
      // It followed a wrong draft.
      if (position >= tokens.length) break;
      const isRight = id === tokens[position];
      record.learn(confidence, isRight);
      this.#chance += LEARNING_RATE * (Number(isRight) - this.#chance);
    }
    this.#isBehind = false;
    const unread = Math.min(model.startTokens, tokens.length - this.#guessedAt);
    if (this.#trialGuesses === 0 && record.takeTrial(unread)) this.#trialGuesses = TRIAL_GUESSES;
  }

  outlook(): Outlook | undefined {
    if (this.#isBehind || this.#hasFailed) return undefined;
    if (this.#trialGuesses > 0) return { chance: Math.max(FIRST_CHANCE, this.#chance), ms: 0 };
    return { chance: this.#chance, ms: this.#drafting.record.guessMs };
  }

  guess(tokens: readonly number[], drafts: readonly number[]): Guess | undefined {
    const { model, record, vocabSize } = this.#drafting;
    const startMs = this.#drafting.nowMs();
    const step = model.step(this.#session, tokens, drafts);
    const guess = step?.logits && this.#choose(step.logits.subarray(0, vocabSize), tokens.length, drafts);
    if (step) record.ran(step.tokens, this.#drafting.nowMs() - startMs);
    this.#hasFailed ||= !step;
    this.#isBehind = !guess;
    return guess;
  }

  #choose(logits: Float32Array, length: number, drafts: readonly number[]): Guess | undefined {
    let id: number;
    try {
      id = this.#sampler.peek(logits.slice(), drafts);
    } catch {
      // Its logits are not finite.
      this.#hasFailed = true;
      return undefined;
    }
    const confidence = probabilityOf(id, logits);
    this.#guesses.push({ position: length + drafts.length, id, confidence });
    this.#guessedAt = length;
    this.#trialGuesses = Math.max(0, this.#trialGuesses - 1);
    return { id, chance: this.#drafting.record.chanceAt(confidence) };
  }
}
