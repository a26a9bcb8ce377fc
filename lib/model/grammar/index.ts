import { invalid } from '../../errors.js';
import { Builder } from './compile/builder.js';
import { isCount, isList, isString } from './compile/document.js';
import { jsonRule } from './compile/json.js';
import { freeTextRule } from './compile/free-text.js';
import type { Grammar } from './grammar.js';
import type { Shape } from './shape.js';

export { type Grammar, grammarBytes } from './grammar.js';
export type { JsonSchema, JsonShape, Shape } from './shape.js';

const MAX_SHAPE_DEPTH = 1000;
/** No context holds an answer that must be longer. */
const MAX_SHORTEST_LENGTH = 1_000_000;

/** For `generate`'s option `grammar`. A shape that is too large, or that no text fits, is refused with status 400. */
export function compileGrammar(shape: Shape): Grammar {
  const builder = new Builder();
  const rules = new Map<Shape, number>();
  /** The rules that must have a text, and what errors call them. */
  const labels = new Map<number, string>();

  function ruleOf(each: Shape, depth: number): number {
    builder.work.spend(1);
    if (depth > MAX_SHAPE_DEPTH) throw builder.refuse(`is nested over ${MAX_SHAPE_DEPTH} deep`);
    if (!rules.has(each))
      rules.set(
        each,
        newRule(each, (inner) => ruleOf(inner, depth + 1)),
      );
    return rules.get(each)!;
  }

  function newRule(each: Shape, inner: (shape: Shape) => number): number {
    if (isString(each)) return each ? builder.words([each], true) : builder.empty;
    const has = <Key extends string>(key: Key, value: Shape): value is Extract<Shape, Record<Key, unknown>> =>
      key in Object(value);
    if (has('sequence', each) && isList(each.sequence)) return builder.sequence(each.sequence.map(inner));
    if (has('anyOf', each) && isList(each.anyOf)) return builder.choice(each.anyOf.map(inner));
    if (has('repeat', each) && isCount(each.min) && (isCount(each.max ?? 0) || each.max === Infinity)) {
      return builder.repeat(inner(each.repeat), each.min, each.max ?? Infinity);
    }
    if (has('textWithout', each) && isList(each.textWithout) && each.textWithout.every(isString)) {
      return freeTextRule(builder, each.textWithout.filter(Boolean), each.fitting);
    }
    if (!has('json', each)) throw invalid('A shape', 'a string, sequence, anyOf, repeat, textWithout or json', each);
    builder.label = each.label ?? 'The schema';
    const rule = jsonRule(builder, each);
    labels.set(rule, builder.label);
    return rule;
  }

  const root = ruleOf(shape, 0);
  const shortest = builder.shortest();
  for (const [rule, label] of [...labels, [root, 'The grammar'] as const]) {
    if (shortest[rule]! <= MAX_SHORTEST_LENGTH) continue;
    builder.label = label;
    throw builder.refuse(
      shortest[rule] === Infinity
        ? 'allows no value: it contradicts itself, or nests without end'
        : `allows no value of under ${MAX_SHORTEST_LENGTH} characters`,
    );
  }
  return builder.finish(root, shortest);
}
