// The options that say how tokens are chosen, and the values that they can have.
import { invalid } from '../errors.js';

/** Those that a checkpoint can recommend. */
export interface SamplingDefaults {
  /** 0, the default, always takes the likeliest token. */
  readonly temperature?: number | undefined;
  /** Only the likeliest tokens that together reach this probability are drawn from. 1 by default. */
  readonly topP?: number | undefined;
  /** Only this many of the likeliest tokens are drawn from. 0, the default, and -1 are no limit. */
  readonly topK?: number | undefined;
  /** Only tokens with at least this share of the likeliest one's probability are drawn from. 0 by default. */
  readonly minP?: number | undefined;
  /** Above 1, the default, it makes every token of the prompt and of the answer less likely. From 0.01 to 100. */
  readonly repetitionPenalty?: number | undefined;
}

/** They act in this order: penalties, temperature, `minP`, `topK`, `topP`. */
export interface SamplingOptions extends SamplingDefaults {
  /** An integer, random by default. */
  readonly seed?: number | undefined;
  /** `repetitionPenalty` covers only this many of the latest tokens. -1, the default, is all. */
  readonly repetitionWindow?: number | undefined;
  /** Taken from the logit of each token that has been generated. From -2 to 2, and 0 by default. */
  readonly presencePenalty?: number | undefined;
  /** The same, for each time that it has been. */
  readonly frequencyPenalty?: number | undefined;
}

type Rule = readonly [expected: string, holds: (value: number) => boolean];

const between = (min: number, max: number): Rule => [
  `a number from ${min}${max < Infinity ? ` to ${max}` : ''}`,
  (value): boolean => Number.isFinite(value) && value >= min && value <= max,
];

const FROM_MINUS_ONE: Rule = ['an integer from -1', (value): boolean => Number.isInteger(value) && value >= -1];

export const SAMPLING_RULES: Record<keyof SamplingOptions, Rule> = {
  temperature: between(0, Infinity),
  topP: between(0, 1),
  topK: FROM_MINUS_ONE,
  minP: between(0, 1),
  // Far past these, logits overflow.
  repetitionPenalty: between(0.01, 100),
  repetitionWindow: FROM_MINUS_ONE,
  seed: ['an integer', Number.isInteger],
  presencePenalty: between(-2, 2),
  frequencyPenalty: between(-2, 2),
};

/** Returns only the sampling options. */
export function checkSampling(options: SamplingOptions): SamplingOptions {
  const entries = Object.entries(SAMPLING_RULES).map(([name, [expected, holds]]) => {
    const value = options[name as keyof SamplingOptions];
    if (value !== undefined && !holds(value)) throw invalid(name, expected, value);
    return [name, value];
  });
  return Object.fromEntries(entries) as SamplingOptions;
}
