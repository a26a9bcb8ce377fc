// What the soak's command shares with the others. `sepal-pool` has this file, and cannot have flags.ts.
import { InvalidArgumentError, Option } from 'commander';
import { WEIGHT_TYPES, type WeightType } from '../weight-types.js';

export const repeated = (value: string, before: string[] = []): string[] => [...before, value];

function weightType(text: string): WeightType {
  const type = WEIGHT_TYPES.find((each) => each === text.toLowerCase());
  if (type) return type;
  throw new InvalidArgumentError(`Allowed choices are ${WEIGHT_TYPES.join(', ')}.`);
}

export const weightsOption = (help: string): Option =>
  new Option('--weights <type>', help).choices(WEIGHT_TYPES).argParser(weightType);
