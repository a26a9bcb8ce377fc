import { clip, show } from '../../../errors.js';
import type { Builder, Texts } from './builder.js';
import { type Document, isString, type Part } from './document.js';
import { FORMATS, FREE_FORMATS } from './formats.js';
import { TooHard } from './language.js';

export interface StringLimits {
  readonly patterns: readonly string[];
  readonly min: number;
  readonly max: number;
}

/** The strings that match all `patterns`, none of `otherPatterns`, and are none of `otherWords`. */
export function textsOf(
  builder: Builder,
  { patterns, min }: Omit<StringLimits, 'max'>,
  otherPatterns: readonly string[] = [],
  otherWords: readonly string[] = [],
): Texts | TooHard {
  // Any text can reach any length, so its rule's own count is enough.
  if (patterns.length + otherPatterns.length + otherWords.length === 0) {
    return builder.texts('any', (language) => language.and([]));
  }
  return builder.tryTexts([patterns, min, otherPatterns, otherWords], (language) =>
    language.and([
      language.atLeast(min),
      ...patterns.map((pattern) => language.matching(pattern)),
      ...otherPatterns.map((pattern) => language.not(language.matching(pattern))),
      language.not(language.oneOf(otherWords)),
    ]),
  );
}

/** With only the patterns that can be enforced together, so `textsOf` does not fail on them. */
export function readStringLimits(document: Document, parts: readonly Part[]): StringLimits {
  const [min, max] = document.counts(parts, 'Length');
  const hasPattern = parts.some(({ schema }) => schema.pattern !== undefined);
  const wanted = parts.flatMap((part) => {
    const [pattern, format] = [document.read(part, 'pattern', isString), document.read(part, 'format', isString)];
    // zod names formats of its own, and gives each one's meaning as a pattern.
    if (format !== undefined && !FORMATS.has(format) && !FREE_FORMATS.has(format) && !hasPattern) {
      document.leaveToModel(part, 'format', `${show(clip(format, 80))} is not a known one`);
    }
    const both = Object.entries({ format: FORMATS.get(format!), pattern });
    return both.flatMap(([keyword, source]) => (source === undefined ? [] : { part, keyword, source }));
  });
  const all = wanted.map(({ source }) => source);
  if (!(textsOf(document.builder, { patterns: all, min }) instanceof TooHard)) return { patterns: all, min, max };
  const patterns: string[] = [];
  for (const { part, keyword, source } of wanted) {
    const texts = textsOf(document.builder, { patterns: [...patterns, source], min });
    if (texts instanceof TooHard) document.leaveToModel(part, keyword, texts.message);
    else patterns.push(source);
  }
  return { patterns, min, max };
}

export function fitsString(builder: Builder, limits: StringLimits, text: string): boolean {
  builder.work.spend(text.length);
  const { length } = Array.from(text);
  if (length < limits.min || length > limits.max) return false;
  return limits.patterns.length === 0 || (textsOf(builder, limits) as Texts).states.accepts(text);
}

export function stringRule(builder: Builder, limits: StringLimits, texts = textsOf(builder, limits) as Texts): number {
  const quote = builder.words(['"']);
  return builder.sequence([quote, builder.text('json', texts, limits.min, limits.max), quote]);
}
