import { SepalError } from '../../../errors.js';
import type { TokenTable } from '../../text/vocabulary.js';
import type { Grammar } from '../grammar.js';
import { Work } from '../work.js';
import { Parser, type Position } from './parser.js';

export type TokenBytes = Pick<TokenTable, 'bytes' | 'offsets'>;
/** A special token that the text shows, and so the grammar sees, as its name. */
export type ShownToken = readonly [id: number, name: string];

/** For one token's choice, or for catching up with an answer. It is some tenths of a second. */
const MAX_WORK = 3_000_000;
/** What catching up gets on top of that. */
const WORK_FOR_TOKEN = 1000;
// With more than this remembered, it forgets all.
const MAX_POSITIONS = 2048;
const MAX_FRAMES = 16_384;
const MAX_WAYS = 65_536;
/** In the table of moves. Positions have the numbers that follow. */
const [UNKNOWN, REFUSED, FIRST_NUMBER] = [0, 1, 2];

const tooAmbiguous = (): SepalError =>
  new SepalError(
    'INVALID_ARGUMENT',
    'The grammar can read the answer in too many ways. Make its choices differ sooner',
  );

/** Holds one answer to a grammar: it knows which tokens may come next. */
export class Constraint {
  /** After the tokens that were accepted. */
  position: Position;
  readonly #work = new Work(MAX_WORK, tooAmbiguous);
  readonly #parser: Parser;
  readonly #tokens: TokenBytes;
  readonly #endIds: ReadonlySet<number>;
  readonly #names: ReadonlyMap<number, Uint8Array>;
  // The parser is slow, so each byte's move from each position is worked out once, and then looked up.
  readonly #numbers = new Map<string, number>();
  #positions: Position[] = [];
  #moves = new Uint16Array(0);
  #ways = 0;

  constructor(grammar: Grammar, tokens: TokenBytes, endIds: readonly number[], shown: readonly ShownToken[] = []) {
    this.#parser = new Parser(grammar, this.#work);
    this.#tokens = tokens;
    this.#endIds = new Set(endIds);
    this.#names = new Map(shown.map(([id, name]) => [id, Buffer.from(name)]));
    this.position = this.#parser.start();
  }

  /** How many positions it remembers. */
  get size(): number {
    return this.#numbers.size;
  }

  /** Throws if they do not fit. */
  accept(ids: readonly number[]): void {
    const position = this.after(ids);
    if (!position) throw new SepalError('INVALID_ARGUMENT', 'The answer so far does not fit its grammar');
    this.position = position;
  }

  /** Where these tokens would lead. Undefined if they do not fit. */
  after(ids: readonly number[]): Position | undefined {
    this.#work.left = MAX_WORK + WORK_FOR_TOKEN * ids.length;
    let position: Position | undefined = this.position;
    for (const id of ids) position &&= this.#next(position, id);
    return position;
  }

  allows(position: Position, id: number): boolean {
    return this.#next(position, id) !== undefined;
  }

  /**
   * Rules out each token that does not fit, and returns whether any is left. To save time, it also rules out some
   * whose logits are over `margin` below that of one that fits. Once half of its work is spent, the margin is 0.
   */
  mask(position: Position, logits: Float32Array, margin: number): boolean {
    const { bytes, offsets } = this.#tokens;
    // These do not go by their bytes.
    const special = [...this.#endIds, ...this.#names.keys()].filter((id) => id < logits.length);
    const specialLogits = special.map((id) => (this.allows(position, id) ? logits[id]! : -Infinity));
    for (const id of special) logits[id] = -Infinity;
    let top = Math.max(...specialLogits);
    let from = this.#numberOf(position);
    for (let id = 0; id < logits.length; id++) {
      const logit = logits[id]!;
      const start = offsets[id] ?? 0;
      const end = offsets[id + 1] ?? start;
      let fits = false;
      if (logit >= top - margin && (start === end || this.#moves[256 * from + bytes[start]!] !== REFUSED)) {
        if (this.#work.left < MAX_WORK / 2) margin = 0;
        if (this.#forgetIfFull()) from = this.#numberOf(position);
        fits = start === end ? position.isFree : this.#read(from, start, end) !== REFUSED;
      }
      if (!fits) logits[id] = -Infinity;
      else if (logit > top) top = logit;
    }
    special.forEach((id, i) => (logits[id] = specialLogits[i]!));
    return top > -Infinity;
  }

  #next(position: Position, id: number): Position | undefined {
    this.#forgetIfFull();
    const name = this.#names.get(id);
    const isEnd = this.#endIds.has(id);
    if (isEnd && position.isComplete) return position;
    if (name) {
      let next: Position | undefined = position;
      for (const byte of name) next &&= this.#parser.next(next, byte, true);
      return !isEnd || next?.isComplete ? next : undefined;
    }
    if (isEnd) return undefined;
    const { offsets } = this.#tokens;
    if (!(offsets[id]! < offsets[id + 1]!)) return position.isFree ? position : undefined;
    return this.#positions[this.#read(this.#numberOf(position), offsets[id]!, offsets[id + 1]!)];
  }

  /** The number of the position after these bytes of the vocabulary. */
  #read(from: number, start: number, end: number): number {
    const { bytes } = this.#tokens;
    for (let at = start; at < end && from !== REFUSED; at++) {
      const move = this.#moves[256 * from + bytes[at]!]!;
      from = move === UNKNOWN ? this.#learn(from, bytes[at]!) : move;
    }
    return from;
  }

  #learn(from: number, byte: number): number {
    const next = this.#parser.next(this.#positions[from]!, byte, false);
    const to = next ? this.#numberOf(next) : REFUSED;
    return (this.#moves[256 * from + byte] = to);
  }

  #numberOf(position: Position): number {
    const known = this.#numbers.get(position.key);
    if (known !== undefined) return known;
    const number = FIRST_NUMBER + this.#numbers.size;
    this.#numbers.set(position.key, number);
    this.#positions[number] = position;
    this.#ways += position.ways.length;
    if (this.#moves.length <= 256 * number) {
      const moves = new Uint16Array(2 * 256 * number);
      moves.set(this.#moves);
      this.#moves = moves;
    }
    return number;
  }

  /** Only between tokens, because the positions lose their numbers. */
  #forgetIfFull(): boolean {
    if (this.#numbers.size < MAX_POSITIONS && this.#parser.size < MAX_FRAMES && this.#ways < MAX_WAYS) return false;
    this.#parser.forget();
    this.#numbers.clear();
    this.#positions = [];
    this.#moves.fill(UNKNOWN);
    this.#ways = 0;
    return true;
  }
}
