// What the soak's command shares with the others. `sepal-pool` has this file, and cannot have flags.ts.
import { InvalidArgumentError, Option } from 'commander';
import { WEIGHT_TYPES, type WeightType } from '../weight-types.js';

const separators = new WeakMap<object, RegExp>();

/** Marks the parser of a flag that can be repeated, with what stands between its values in a variable. */
export function repeatable<Parser extends object>(separator: RegExp, parser: Parser): Parser {
  separators.set(parser, separator);
  return parser;
}

export const separatorOf = (parser: object): RegExp | undefined => separators.get(parser);

const listOf = (separator: RegExp): ((value: string, before?: string[]) => string[]) =>
  repeatable(separator, (value: string, before: string[] = []) => [...before, value]);

export const repeated = listOf(/[,\n]/);

/** For values that can have a comma in them. */
export const repeatedLines = listOf(/\n/);

/** For a token, which may have been wrapped. */
export const repeatedWrapped = listOf(/,/);

function weightType(text: string): WeightType {
  const type = WEIGHT_TYPES.find((each) => each === text.toLowerCase());
  if (type) return type;
  throw new InvalidArgumentError(`Allowed choices are ${WEIGHT_TYPES.join(', ')}.`);
}

export const weightsOption = (help: string): Option =>
  new Option('--weights <type>', help).choices(WEIGHT_TYPES).argParser(weightType);
