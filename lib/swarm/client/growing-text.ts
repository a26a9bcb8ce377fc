const PIECES_PER_JOIN = 64;

/**
 * A text that grows by small pieces. With `+=`, V8 keeps each piece and a link to it, which is over 50 bytes a token.
 * A join makes one flat string instead.
 */
export class GrowingText {
  #joined = '';
  #pieces: string[] = [];

  add(piece: string): void {
    if (this.#pieces.push(piece) < PIECES_PER_JOIN) return;
    this.#joined += this.#pieces.join('');
    this.#pieces = [];
  }

  toString(): string {
    return this.#joined + this.#pieces.join('');
  }
}
