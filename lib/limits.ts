import { invalid, SepalError } from './errors.js';

export const MB = 1024 * 1024;

/** Timers and shared counters are 32 bits wide. */
export const LARGEST_MS = 2 ** 31 - 1;

/** Of a session, a step or a task. */
export const MAX_ID_LENGTH = 1024;

const unknownOption = (name: string, known: readonly string[]): SepalError =>
  new SepalError('INVALID_ARGUMENT', `Unknown option "${name}". The options are: ${known.join(', ')}`);

/** A mistyped option would quietly lose what it asks for, such as running a step once. */
export function checkOptions(options: unknown, known: readonly string[]): void {
  if (options === undefined) return;
  if (typeof options !== 'object' || options === null) throw invalid('The options', 'an object', options);
  for (const name in options) {
    if (!known.includes(name) && Reflect.get(options, name) !== undefined) throw unknownOption(name, known);
  }
}

/** The allowed range of a limit, where it is not 1 to Infinity. */
export type Ranges<Limits> = { [Name in keyof Limits]?: readonly [min: number, max: number] };

/** Fills in defaults. Refuses a value out of range, and a name that is neither a limit nor one of `others`. */
export function resolveLimits<Limits extends { [Name in keyof Limits]: number }>(
  given: object,
  defaults: Limits,
  others: readonly string[],
  ranges: Ranges<Limits> = {},
): Limits {
  const limits = { ...defaults };
  for (const [key, value] of Object.entries(given) as [string, number | undefined][]) {
    if (others.includes(key) || value === undefined) continue;
    if (!Object.hasOwn(defaults, key)) throw unknownOption(key, [...others, ...Object.keys(defaults)]);
    const name = key as keyof Limits;
    const [min, max] = ranges[name] ?? [1, Infinity];
    const largest = Math.min(max, key.endsWith('Ms') ? LARGEST_MS : Number.MAX_SAFE_INTEGER);
    const fits = Number.isInteger(value) && value >= min && value <= largest;
    if (!fits && !(value === Infinity && max === Infinity)) {
      throw invalid(key, `an integer from ${min} to ${largest}${max === Infinity ? ', or Infinity' : ''}`, value);
    }
    limits[name] = value as Limits[keyof Limits];
  }
  return limits;
}
