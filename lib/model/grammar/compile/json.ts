import type { JsonShape } from '../shape.js';
import { arrayRule } from './arrays.js';
import type { Builder } from './builder.js';
import { type Demands, Document, type Part } from './document.js';
import type { JsonType } from './keywords.js';
import { Nesting } from './nesting.js';
import { numberRule, readNumberLimits } from './numbers.js';
import { objectRule } from './objects.js';
import { areApart } from './overlap.js';
import { readStringLimits, stringRule } from './strings.js';
import { keywordFor, readTypes, readValues } from './values.js';

/** The rule for one JSON value. Every text that it allows is valid, but not every valid text is allowed. */
export function jsonRule(builder: Builder, shape: JsonShape): number {
  const document = new Document(builder, shape);
  const nesting = new Nesting(document, (schemas) => ruleFor(document.demands(schemas)));
  const ids = new Map<object, number>();
  /** It grows while it is read, so depth takes no stack, and a schema that comes again is compiled once. */
  const declared = new Map<string, { rule: number; demands: Demands }>();
  const idOf = ({ schema }: Part): number => ids.get(schema) ?? ids.set(schema, ids.size).size - 1;

  function ruleFor(demands: Demands): number {
    if (demands.isImpossible) return builder.nothing;
    const key = [
      ...demands.parts.map(idOf),
      ...demands.choices.map(({ part, keyword }) => keyword + idOf(part)),
    ].join();
    if (!declared.has(key)) declared.set(key, { rule: builder.declare(), demands });
    return declared.get(key)!.rule;
  }

  function typeRule(type: JsonType, parts: readonly Part[]): number {
    if (type === 'object') return objectRule(nesting, parts);
    if (type === 'array') return arrayRule(nesting, parts);
    if (type === 'string') return stringRule(builder, readStringLimits(document, parts));
    if (type === 'boolean') return builder.words(['true', 'false']);
    if (type === 'null') return builder.words(['null']);
    return numberRule(builder, readNumberLimits(document, parts), type === 'integer');
  }

  function choiceRule(demands: Demands): number {
    const { part, keyword } = demands.choices[0]!;
    const branches = document.branches(demands);
    if (keyword === 'oneOf' && shape.strict && !areApart(document, branches)) {
      document.leaveToModel(part, keyword, 'a value may fit several of its options. Use "anyOf"');
    }
    return builder.choice(branches.map(ruleFor));
  }

  function valueRule({ parts }: Demands): number {
    const values = readValues(document, parts);
    if (values) return builder.words(values.map((value) => JSON.stringify(value)));
    const types = readTypes(document, parts).filter((type, _, all) => type !== 'integer' || !all.includes('number'));
    // A schema that has `properties` and no `type` is meant for an object.
    const meant = parts.some(({ schema }) => schema.type) ? [] : types.filter((type) => keywordFor(type, parts));
    return builder.choice((meant.length > 0 ? meant : types).map((type) => typeRule(type, parts)));
  }

  const root = nesting.value([{ schema: shape.json, path: '#' }]);
  for (const { rule, demands } of declared.values()) {
    builder.define(rule, demands.choices.length > 0 ? choiceRule(demands) : valueRule(demands));
  }
  return root;
}
