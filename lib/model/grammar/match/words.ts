import { firstWhere, type Reader } from './reader.js';

/** The words from `low` up to `high` begin with the `length` bytes that were read. */
type WordsPlace = readonly [low: number, high: number, length: number];

export class WordsReader implements Reader<WordsPlace> {
  readonly start: WordsPlace;
  readonly takesNames: boolean;
  /** Sorted, with a character for each byte. */
  readonly #words: readonly string[];

  constructor(words: readonly string[], takesNames: boolean) {
    this.#words = words.map((word) => Buffer.from(word).toString('latin1')).sort();
    this.start = [0, words.length, 0];
    this.takesNames = takesNames;
  }

  next([low, high, length]: WordsPlace, byte: number): WordsPlace | undefined {
    // A word that has ended sorts first, and gives NaN.
    const from = firstWhere(low, high, (i) => this.#words[i]!.charCodeAt(length) >= byte);
    if (from === high || this.#words[from]!.charCodeAt(length) !== byte) return undefined;
    return [from, firstWhere(from, high, (i) => this.#words[i]!.charCodeAt(length) > byte), length + 1];
  }

  canEnd([low, , length]: WordsPlace): boolean {
    return this.#words[low]?.length === length;
  }
}
