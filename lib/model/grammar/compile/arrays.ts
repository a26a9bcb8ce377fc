import { inside, isList, type Located, type Part } from './document.js';
import type { Nesting } from './nesting.js';

/** Before draft 2020-12, a list in `items` was a tuple's. */
const keywordsOf = ({ schema }: Part): [first: string, rest: string] =>
  isList(schema.items) ? ['items', 'additionalItems'] : ['prefixItems', 'items'];

export function arrayRule(nesting: Nesting, parts: readonly Part[]): number {
  const { document, builder, comma } = nesting;
  const [min, max] = document.counts(parts, 'Items');
  const unique = parts.find(({ schema }) => schema.uniqueItems);
  if (unique && max > 1) document.leaveToModel(unique, 'uniqueItems');
  if (min > max) return builder.nothing;
  const lengths = parts.map((part) => document.read(part, keywordsOf(part)[0], isList)?.length ?? 0);
  const schemasAt = (index: number): Located[] =>
    parts.flatMap((part, i) => {
      const [first, rest] = keywordsOf(part);
      if (index < lengths[i]!) return inside(part, first, index);
      return part.schema[rest] === undefined ? [] : inside(part, rest);
    });

  // From the last item of the tuple to the first: the items from there on.
  const length = Math.min(max, Math.max(0, ...lengths));
  const other = length < max ? nesting.value(schemasAt(length)) : builder.nothing;
  const others = builder.repeat(builder.sequence([comma, other]), Math.max(0, min - length - 1), max - length - 1);
  let items = builder.sequence([other, others]);
  for (let index = length - 1; index >= 0; index--) {
    builder.work.spend(parts.length);
    const more = builder.sequence([comma, items]);
    const rest = index + 1 < min ? more : builder.choice([more, builder.empty]);
    items = builder.sequence([nesting.value(schemasAt(index)), rest]);
  }
  return nesting.enclose('[]', items, min === 0);
}
