// How well a draft model has done on one node, and what it costs there. The caller has the clock.
import { smooth } from '../costs.js';

/** How often a guess is taken to be right, until that is measured. */
export const FIRST_CHANCE = 0.7;
/** The same by the probability that the draft model gave its guess, in fifths. */
const FIRST_CHANCES = [0.25, 0.4, 0.55, 0.7, 0.9];
/** Each new result has this weight. */
const LEARNING_RATE = 0.02;
/** A guess reads the token before it, and the last draft too if that was kept. More is catching up. */
const GUESS_TOKENS = 2;

export const TRIAL_GUESSES = 8;
/** Of a node's time, while the draft model does not seem to pay. */
const TRIAL_SHARE = 0.015;

export class DraftRecord {
  /** That a guess is right, over all answers. */
  chance = FIRST_CHANCE;
  readonly #chances = [...FIRST_CHANCES];
  #guessMs: number | undefined;
  /** For each token, when it catches up. */
  #readMs: number | undefined;
  /** What the node has computed since the draft model last ran. */
  #restedMs = 0;

  /** 0 until it is measured. */
  get guessMs(): number {
    return this.#guessMs ?? 0;
  }

  chanceAt(confidence: number): number {
    return this.#chances[this.#classOf(confidence)]!;
  }

  learn(confidence: number, isRight: boolean): void {
    const index = this.#classOf(confidence);
    this.#chances[index]! += LEARNING_RATE * (Number(isRight) - this.#chances[index]!);
    this.chance += LEARNING_RATE * (Number(isRight) - this.chance);
  }

  /** After each call of the draft model. */
  ran(tokens: number, ms: number): void {
    this.#restedMs = 0;
    if (tokens <= GUESS_TOKENS) this.#guessMs = smooth(this.#guessMs, ms);
    else this.#readMs = smooth(this.#readMs, ms / tokens);
  }

  /** After each batch of the large model. */
  rested(ms: number): void {
    this.#restedMs += ms;
  }

  /**
   * A model that is not asked is not measured, so one bad stretch could rule it out for good. It gets a trial once
   * it has rested for so long that the trial costs next to nothing.
   */
  takeTrial(unreadTokens: number): boolean {
    const trialMs = unreadTokens * (this.#readMs ?? this.guessMs) + TRIAL_GUESSES * this.guessMs;
    if (TRIAL_SHARE * this.#restedMs < trialMs) return false;
    this.#restedMs = 0;
    return true;
  }

  #classOf(confidence: number): number {
    return Math.min(FIRST_CHANCES.length - 1, Math.floor(confidence * FIRST_CHANCES.length));
  }
}
