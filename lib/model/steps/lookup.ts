import type { Drafter, Guess, Outlook } from './drafts.js';

/** A longer match says no more, and this bounds a search. */
const MAX_MATCH = 16;
/** How often a guess is right after a match of 1 token, of 2 or 3, of 4 to 7, of 8 to 15, and of more. */
const FIRST_CHANCES = [0.1, 0.3, 0.5, 0.7, 0.85];
/** Each new result has this weight. */
const LEARNING_RATE = 0.1;

/** The index into the chances. */
const classOf = (matched: number): number => Math.floor(Math.log2(Math.min(matched, MAX_MATCH)));

/** Guesses that a sequence goes on as it did the last time that its latest tokens appeared. */
export class LookupDrafter implements Drafter {
  readonly #chances = [...FIRST_CHANCES];
  /** The position of the token that is the guess. */
  #source = 0;
  /** How many tokens before that one match the sequence's last. */
  #matched = 0;
  /** The sequence's length when it was last observed. */
  #length = 0;

  /** It learns from every token, whether or not its guess was drafted, so drafts that do not pay are never tried. */
  observe(tokens: readonly number[]): void {
    for (; this.#matched > 0 && this.#length < tokens.length; this.#length++) {
      const isRight = tokens[this.#source++] === tokens[this.#length];
      const index = classOf(this.#matched);
      this.#chances[index]! += LEARNING_RATE * (Number(isRight) - this.#chances[index]!);
      this.#matched = isRight ? this.#matched + 1 : 0;
    }
    this.#length = tokens.length;
    // A short match that goes on may hide a longer one elsewhere.
    if (this.#matched < MAX_MATCH) this.#search(tokens);
  }

  outlook(tokens: readonly number[], drafts: readonly number[]): Outlook | undefined {
    const guess = this.guess(tokens, drafts);
    return guess && { chance: guess.chance, ms: 0 };
  }

  guess(tokens: readonly number[], drafts: readonly number[]): Guess | undefined {
    // What repeats up to the sequence's end is guessed to repeat again.
    const idAt = (ahead: number): number => tokens[this.#source + (ahead % (tokens.length - this.#source))]!;
    if (this.#matched === 0 || drafts.some((id, ahead) => id !== idAt(ahead))) return undefined;
    return { id: idAt(drafts.length), chance: this.#chances[classOf(this.#matched + drafts.length)]! };
  }

  /** Takes the longest match, and of equals the latest, if it is longer than the present one. */
  #search(tokens: readonly number[]): void {
    const last = tokens.length - 1;
    for (let at = last - 1; at >= 0 && this.#matched < MAX_MATCH; at--) {
      let matched = 0;
      while (matched < MAX_MATCH && matched <= at && tokens[at - matched] === tokens[last - matched]) matched++;
      if (matched > this.#matched) [this.#source, this.#matched] = [at + 1, matched];
    }
  }
}
