import { MAX_DIGITS } from '../grammar.js';
import type { Builder } from './builder.js';
import type { Document, Part } from './document.js';

/** `min` and `max` are allowed themselves. */
export interface NumberLimits {
  readonly min: number;
  readonly max: number;
  /** In units of the last of `MAX_DIGITS` decimals. */
  readonly step: bigint | undefined;
}

const ONE = 10n ** BigInt(MAX_DIGITS);
const LARGEST = Number(`1e${MAX_DIGITS}`);
const DIGITS = `\\d{1,${MAX_DIGITS}}`;
const ANY_NUMBER = `^-?(0|(?!0)${DIGITS})(\\.${DIGITS})?([eE][+-]?(\\d\\d?|[012]\\d\\d))?$`;

const isNumber = (value: unknown): value is number => Number.isFinite(value);
const isStep = (value: unknown): value is number => isNumber(value) && value > 0 && isExact(value);

/** The value as it is written, in units, rounded towards minus infinity. */
function unitsOf(value: number): bigint {
  const [, whole, fraction = '', exponent] = /^(-?\d)(?:\.(\d+))?e(.+)$/.exec(value.toExponential())!;
  const digits = BigInt(whole! + fraction);
  const shift = Number(exponent) - fraction.length + MAX_DIGITS;
  return shift >= 0 ? digits * 10n ** BigInt(shift) : floorOf(digits, 10n ** BigInt(-shift));
}

const floorOf = (value: bigint, divisor: bigint): bigint => value / divisor - (value % divisor < 0n ? 1n : 0n);
const isExact = (value: number): boolean => unitsOf(value) === -unitsOf(-value);

/** The next float above. A text between the two could be read as the excluded one. */
function above(value: number): number {
  if (value === 0) return Number.MIN_VALUE;
  const float = Float64Array.of(value);
  new BigInt64Array(float.buffer)[0]! += value > 0 ? 1n : -1n;
  return float[0]!;
}

function commonMultiple(a: bigint, b: bigint): bigint {
  let [divisor, rest] = [a, b];
  while (rest > 0n) [divisor, rest] = [rest, divisor % rest];
  // Past every number, only 0 is a multiple.
  return (a / divisor) * b > ONE * ONE ? 2n * ONE * ONE : (a / divisor) * b;
}

/** The greatest lower limit. With a `sign` of -1 it is the least upper limit, negated. */
function readLimit(document: Document, parts: readonly Part[], names: [string, string], sign: number): number {
  const [inclusive, exclusive] = names;
  const limits = parts.flatMap((part) => {
    const limit = sign * (document.read(part, inclusive, isNumber) ?? -sign * Infinity);
    // In draft 4, the exclusive keyword is a switch for the other.
    const given = part.schema[exclusive];
    if (typeof given === 'boolean') return given && isNumber(limit) ? above(limit) : limit;
    const excluded = document.read(part, exclusive, isNumber);
    return excluded === undefined ? limit : [limit, above(sign * excluded)];
  });
  return Math.max(...limits);
}

export function readNumberLimits(document: Document, parts: readonly Part[]): NumberLimits {
  const steps = document.readAll(parts, 'multipleOf', isStep).map(unitsOf);
  document.builder.work.spend(100 * parts.length);
  return {
    min: readLimit(document, parts, ['minimum', 'exclusiveMinimum'], 1),
    max: -readLimit(document, parts, ['maximum', 'exclusiveMaximum'], -1),
    step: steps.length > 0 ? steps.reduce(commonMultiple, 1n) : undefined,
  };
}

export const fitsNumber = ({ min, max, step }: NumberLimits, value: number): boolean =>
  value >= min && value <= max && (step === undefined || (isExact(value) && unitsOf(value) % step === 0n));

export function numberRule(builder: Builder, limits: NumberLimits, isInteger: boolean): number {
  if (!isInteger && limits.min === -Infinity && limits.max === Infinity && !limits.step) {
    const texts = builder.texts('number', (language) => language.matching(ANY_NUMBER));
    return builder.text('plain', texts);
  }
  // Larger multiples are rounded when they are read.
  const largest = limits.step ? 1e15 : LARGEST;
  if (limits.min > largest || limits.max < -largest) return builder.nothing;
  const unit = isInteger ? ONE : 1n;
  const step = commonMultiple(limits.step ?? 1n, unit);
  const min = -floorOf(unitsOf(-Math.max(limits.min, -largest)), step) * step;
  const max = floorOf(unitsOf(Math.min(limits.max, largest)), step) * step;
  return min > max ? builder.nothing : builder.number(min / unit, max / unit, step / unit, isInteger ? 0 : MAX_DIGITS);
}
