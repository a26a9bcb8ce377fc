import { MAX_DIGITS, type Rule } from '../grammar.js';
import type { Work } from '../work.js';
import type { Reader } from './reader.js';

type NumberPlace = readonly [text: string];

const START_OF_NUMBER = /^(-?)(?:(0|[1-9]\d*)(?:\.(\d*))?)?$/;
const POWERS = Array.from({ length: 2 * MAX_DIGITS + 3 }, (_, power) => 10n ** BigInt(power));
const [MINUS, NINE] = [0x2d, 0x39];

/** A number without an exponent. A byte fits if some allowed number begins with the text so far. */
export class NumberReader implements Reader<NumberPlace> {
  readonly start: NumberPlace = [''];
  readonly takesNames = false;
  /** The least and the greatest magnitude, by sign. */
  readonly #limits: Readonly<Record<string, readonly [bigint, bigint]>>;
  readonly #step: bigint;
  readonly #decimals: number;
  readonly #work: Work;

  constructor(rule: Extract<Rule, { kind: 'number' }>, work: Work) {
    const [min, max] = [BigInt(rule.min), BigInt(rule.max)];
    this.#limits = { '': [min, max], '-': [max < 0n ? -max : 1n, -min] };
    this.#step = BigInt(rule.step);
    this.#decimals = rule.decimals;
    this.#work = work;
  }

  next([before]: NumberPlace, byte: number): NumberPlace | undefined {
    if (byte < MINUS || byte > NINE) return undefined;
    this.#work.spend(MAX_DIGITS);
    const text = before + String.fromCharCode(byte);
    return this.#canBegin(text) ? [text] : undefined;
  }

  canEnd([text]: NumberPlace): boolean {
    if (!/\d$/.test(text)) return false;
    const [, sign, whole, fraction = ''] = START_OF_NUMBER.exec(text)!;
    return this.#allowsAny(sign!, BigInt(whole! + fraction.padEnd(this.#decimals, '0')), 0);
  }

  #canBegin(text: string): boolean {
    const [matched, sign = '', whole, fraction] = START_OF_NUMBER.exec(text) ?? [];
    const decimals = this.#decimals;
    if (matched === undefined) return false;
    if (whole === undefined) return this.#allowsAny(sign, 0n, POWERS.length - 1);
    if (fraction !== undefined) {
      const fits = decimals > 0 && fraction.length <= decimals;
      return fits && this.#allowsAny(sign, BigInt(whole + fraction), decimals - fraction.length);
    }
    const digits = BigInt(whole);
    const most = whole === '0' ? 0 : MAX_DIGITS + 1 - whole.length;
    for (let more = 0; more <= most; more++) if (this.#allowsAny(sign, digits, decimals + more)) return true;
    return false;
  }

  /** Whether some allowed number is these digits and `more` others. */
  #allowsAny(sign: string, digits: bigint, more: number): boolean {
    const [min, max] = this.#limits[sign]!;
    const first = digits * POWERS[more]!;
    const last = first + POWERS[more]! - 1n;
    const highest = last < max ? last : max;
    if (highest < first) return false;
    const multiple = highest - (highest % this.#step);
    return multiple >= first && multiple >= min;
  }
}
