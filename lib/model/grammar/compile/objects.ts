// An object has its properties in the schema's order, and then any others.
import { clip } from '../../../errors.js';
import { isObject } from '../../checkpoint/files.js';
import { type Document, inside, isList, isString, type Located, MAX_WIDTH, type Part } from './document.js';
import { TooHard } from './language.js';
import type { Nesting } from './nesting.js';
import { fitsString, readStringLimits, type StringLimits, stringRule, textsOf } from './strings.js';
import { readValues } from './values.js';

const isStrings = (value: unknown): value is string[] => isList(value) && value.every(isString);
const matching = (pattern: string): StringLimits => ({ patterns: [pattern], min: 0, max: Infinity });

export const readRequired = (document: Document, parts: readonly Part[]): Set<string> =>
  new Set(document.readAll(parts, 'required', isStrings).flat());

function keysOf(document: Document, part: Part, keyword: string): string[] {
  const keys = Object.keys(document.read(part, keyword, isObject) ?? {});
  document.builder.work.spend(1 + keys.length);
  if (keys.length <= MAX_WIDTH) return keys;
  throw document.builder.refuse(`has over ${MAX_WIDTH} "${keyword}" at ${clip(part.path, 300)}`);
}

function patternsOf(document: Document, part: Part): string[] {
  return keysOf(document, part, 'patternProperties').filter((pattern) => {
    const texts = textsOf(document.builder, matching(pattern));
    return texts instanceof TooHard ? document.leaveToModel(part, 'patternProperties', texts.message) : true;
  });
}

/** The schemas for the value of a property whose name `matches` some patterns. */
function schemasFor(
  document: Document,
  parts: readonly Part[],
  name: string | undefined,
  matches: (pattern: string) => boolean,
): Located[] {
  return parts.flatMap((part) => {
    const patterns = patternsOf(document, part).filter(matches);
    const own = patterns.map((pattern) => inside(part, 'patternProperties', pattern));
    if (name !== undefined) own.push(inside(part, 'properties', name));
    const given = own.filter(({ schema }) => schema !== undefined);
    return given.length > 0 || part.schema.additionalProperties === undefined
      ? given
      : inside(part, 'additionalProperties');
  });
}

export const schemasOfProperty = (document: Document, parts: readonly Part[], name: string): Located[] =>
  schemasFor(document, parts, name, (pattern) => fitsString(document.builder, matching(pattern), name));

/** What `propertyNames` allows: the names that it lists, or else those within its limits. */
function readNames(document: Document, parts: readonly Part[]): { listed: string[] | undefined; limits: StringLimits } {
  const holders = parts.filter(({ schema }) => schema.propertyNames !== undefined);
  const names = document.demands(holders.map((part) => inside(part, 'propertyNames')));
  if (names.choices.length > 0) document.leaveToModel(holders[0]!, 'propertyNames', 'it has options');
  const listed = names.isImpossible ? [] : readValues(document, names.parts)?.filter(isString);
  return { listed, limits: readStringLimits(document, names.parts) };
}

/** Any one property whose name is not among `names`. */
function otherMember(nesting: Nesting, parts: readonly Part[], names: readonly string[], limits: StringLimits): number {
  const { document, builder } = nesting;
  const has = (keyword: string): boolean => parts.some(({ schema }) => schema[keyword] !== undefined);
  const patterns = [...new Set(parts.flatMap((part) => patternsOf(document, part)))];
  // A schema that lists its properties is taken to want no others, unless it says so.
  const isOpen = has('additionalProperties') || !(has('properties') || patterns.length > 0);
  const members = [...patterns, ...(isOpen ? [undefined] : [])].map((own) => {
    const schemas = schemasFor(document, parts, undefined, (pattern) => pattern === own);
    if (schemas.some(({ schema }) => schema === false)) return builder.nothing;
    const wanted = { ...limits, patterns: own === undefined ? limits.patterns : [...limits.patterns, own] };
    const others = patterns.filter((pattern) => pattern !== own);
    const texts = textsOf(builder, wanted, others, names);
    if (texts instanceof TooHard) return builder.nothing;
    return builder.sequence([stringRule(builder, wanted, texts), nesting.colon, nesting.value(schemas)]);
  });
  return builder.choice(members);
}

/** How many other properties there may be. Their names can repeat, so only the first is sure to count. */
function countOthers(document: Document, parts: readonly Part[], named: number, required: number): [number, number] {
  const [min, max] = document.counts(parts, 'Properties');
  const leave = (keyword: string, value: number): undefined =>
    document.leaveToModel(
      parts.find(({ schema }) => schema[keyword] === value)!,
      keyword,
    );
  const needsOne = min === 1 && named === 0;
  if (min > required && !needsOne) leave('minProperties', min);
  if (max < named) leave('maxProperties', max);
  return [Number(needsOne), Math.max(0, max - named)];
}

export function objectRule(nesting: Nesting, parts: readonly Part[]): number {
  const { document, builder, comma } = nesting;
  const required = readRequired(document, parts);
  if (required.size > MAX_WIDTH)
    throw builder.refuse(`has over ${MAX_WIDTH} "required" at ${clip(parts[0]!.path, 300)}`);
  const { listed, limits } = readNames(document, parts);
  const declared = parts.flatMap((part) => keysOf(document, part, 'properties'));
  const names = [...new Set([...declared, ...(listed ?? []), ...required])];
  const allowed = listed && new Set(listed);
  const [min, max] = countOthers(document, parts, names.length, required.size);
  const other = listed || max === 0 ? builder.nothing : otherMember(nesting, parts, names, limits);

  // From the last property to the first: what can follow a comma there, and whether the object can end there.
  let members = builder.sequence([other, builder.repeat(builder.sequence([comma, other]), 0, max - 1)]);
  let canEnd = min === 0;
  for (const name of names.toReversed()) {
    const isAllowed = allowed?.has(name) ?? fitsString(builder, limits, name);
    const value = isAllowed ? nesting.value(schemasOfProperty(document, parts, name)) : builder.nothing;
    const more = builder.sequence([comma, members]);
    const rest = canEnd ? builder.choice([more, builder.empty]) : more;
    const own = builder.sequence([builder.words([JSON.stringify(name)]), nesting.colon, value, rest]);
    members = required.has(name) ? own : builder.choice([own, members]);
    canEnd &&= !required.has(name);
  }
  return nesting.enclose('{}', members, canEnd);
}
