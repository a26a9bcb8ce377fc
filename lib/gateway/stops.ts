/**
 * Cuts a text before its first stop string. It goes by characters, so how the text was split changes nothing:
 * the stop string that ends first wins, and of those that end together, the longest.
 */
export class StopScanner {
  stopped = false;
  readonly #stops: readonly string[];
  /** The longest end of the text that could still become a stop string. */
  #held = '';

  /** None may be empty, or hold half of a character. */
  constructor(stops: readonly string[]) {
    this.#stops = stops.toSorted((a, b) => b.length - a.length);
  }

  /** Returns the text that is now known to come before any stop string. */
  push(piece: string): string {
    if (this.#stops.length === 0) return piece;
    let clear = '';
    for (const character of this.stopped ? '' : piece) {
      const text = this.#held + character;
      const found = this.#stops.find((stop) => text.endsWith(stop));
      if (found) {
        this.stopped = true;
        this.#held = '';
        return clear + text.slice(0, -found.length);
      }
      let from = 0;
      while (from < text.length && !this.#stops.some((stop) => stop.startsWith(text.slice(from)))) from++;
      clear += text.slice(0, from);
      this.#held = text.slice(from);
    }
    return clear;
  }

  /** At the end of the text: the near miss that was held back. */
  flush(): string {
    const held = this.#held;
    this.#held = '';
    return held;
  }
}
