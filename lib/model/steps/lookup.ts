import type { Draft, Drafter } from './drafts.js';

/** A longer match says no more, and this bounds a search. */
const MAX_MATCH = 16;
/** How often a guess is right after a match of 1 token, of 2 or 3, of 4 to 7, of 8 to 15, and of more. */
const FIRST_CHANCES = [0.1, 0.3, 0.5, 0.7, 0.85];
/** Each new result has this weight. */
const LEARNING_RATE = 0.1;

const classOf = (matched: number): number => 31 - Math.clz32(Math.min(matched, MAX_MATCH));

/** Guesses that a sequence goes on as it did the last time that its latest tokens appeared. */
export class LookupDrafter implements Drafter {
  readonly #chances = [...FIRST_CHANCES];
  /** The position of the token that is the guess, and how many tokens before it match the sequence's last. */
  #source = 0;
  #matched = 0;
  /** The length of the sequence that these are for. */
  #length = 0;

  /** It learns from every token, whether or not its guess was drafted, so drafts that do not pay are never tried. */
  observe(tokens: readonly number[]): void {
    for (; this.#matched > 0 && this.#length < tokens.length; this.#length++) {
      const isRight = tokens[this.#source++] === tokens[this.#length];
      const kind = classOf(this.#matched);
      this.#chances[kind]! += LEARNING_RATE * (Number(isRight) - this.#chances[kind]!);
      this.#matched = isRight ? this.#matched + 1 : 0;
    }
    this.#length = tokens.length;
    if (this.#matched === 0) this.#search(tokens);
  }

  *guess(tokens: readonly number[]): Generator<Draft> {
    if (this.#matched === 0) return;
    // What repeats up to the sequence's end is guessed to repeat again.
    const period = tokens.length - this.#source;
    for (let i = 0; ; i++) {
      yield { id: tokens[this.#source + (i % period)]!, chance: this.#chances[classOf(this.#matched + i)]! };
    }
  }

  /** The longest match, and of equals the latest. */
  #search(tokens: readonly number[]): void {
    const last = tokens.length - 1;
    for (let at = last - 1; at >= 0 && this.#matched < MAX_MATCH; at--) {
      let matched = 0;
      while (matched < MAX_MATCH && matched <= at && tokens[at - matched] === tokens[last - matched]) matched++;
      if (matched > this.#matched) [this.#source, this.#matched] = [at + 1, matched];
    }
  }
}
