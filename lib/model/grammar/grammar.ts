// A grammar as plain data. It comes over the wire too, so nothing here is trusted to be finite or unambiguous.
import { z } from 'zod';

export const MAX_GRAMMAR_BYTES = 700_000;
export const MAX_COUNT = 2 ** 31 - 1;
/** Of a `number` rule, on each side of the point. */
export const MAX_DIGITS = 24;

const count = z.int().min(0).max(MAX_COUNT);
const countOrNone = z.int().min(-1).max(MAX_COUNT);
const counts = { min: count, max: count.optional() };
const units = z.string().regex(new RegExp(`^-?\\d{1,${2 * MAX_DIGITS + 1}}$`));

/** Reads code points, from state 0. */
const automaton = z.strictObject({
  /** Where each run of code points begins, in order from 0. */
  starts: z.array(count),
  /** Each run's class, or -1 if it is never read. */
  classes: z.array(countOrNone),
  /** For each state: where most classes lead, and then each other class and where it leads. -1 is nowhere. */
  rows: z.array(z.array(countOrNone)).min(1),
  finals: z.array(count),
});

/** Rules name each other, and their automata, by index. */
const rule = z.discriminatedUnion('kind', [
  /** One of these. With `named`, a special token can stand for its name. */
  z.strictObject({ kind: z.literal('words'), words: z.array(z.string()), named: z.literal(true).optional() }),
  z.strictObject({ kind: z.literal('sequence'), items: z.array(count) }),
  z.strictObject({ kind: z.literal('choice'), items: z.array(count) }),
  z.strictObject({ kind: z.literal('repeat'), item: count, ...counts }),
  /** `json` is the inside of a string, with its escapes. Only `free` text takes special tokens. */
  z.strictObject({ kind: z.literal('text'), style: z.enum(['plain', 'json', 'free']), automaton: count, ...counts }),
  /** A multiple of `step`. All three count units of the last of its `decimals`. */
  z.strictObject({
    kind: z.literal('number'),
    min: units,
    max: units,
    step: units.regex(/^[1-9]/),
    decimals: count.max(MAX_DIGITS),
  }),
]);

export type Automaton = z.infer<typeof automaton>;
export type Rule = z.infer<typeof rule>;

/** What `compileGrammar` returns. An answer's text is what its first rule allows. */
export interface Grammar {
  readonly rules: readonly Rule[];
  readonly automata: readonly Automaton[];
}

export const itemsOf = (each: Rule): readonly number[] =>
  'items' in each ? each.items : 'item' in each ? [each.item] : [];

const isWhole = ({ starts, classes, rows, finals }: Automaton): boolean =>
  starts[0] === 0 &&
  starts.length === classes.length &&
  finals.every((state) => state < rows.length) &&
  rows.every((row) => row.length % 2 === 1 && row.every((state, i) => i % 2 === 1 || state < rows.length));

const hasAllParts = ({ rules, automata }: Grammar): boolean =>
  automata.every(isWhole) &&
  rules.every((each) =>
    each.kind === 'text' ? each.automaton < automata.length : itemsOf(each).every((item) => item < rules.length),
  );

/** As JSON. */
export const grammarBytes = (grammar: Grammar): number => Buffer.byteLength(JSON.stringify(grammar));

export const isSmallEnough = (grammar: Grammar): boolean => grammarBytes(grammar) <= MAX_GRAMMAR_BYTES;

export const grammarSchema: z.ZodType<Grammar> = z
  .strictObject({ rules: z.array(rule).min(1), automata: z.array(automaton) })
  .refine(hasAllParts, 'It names a rule or a state that it lacks')
  .refine(isSmallEnough, `It is over ${MAX_GRAMMAR_BYTES} bytes`);
