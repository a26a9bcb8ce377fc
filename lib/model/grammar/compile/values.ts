// What `type`, `enum` and `const` allow.
import { isObject } from '../../checkpoint/files.js';
import { type Document, isList, type Part } from './document.js';
import { type JsonType, KEYWORDS_OF, TYPES } from './keywords.js';
import { fitsNumber, type NumberLimits, readNumberLimits } from './numbers.js';
import { fitsString, readStringLimits, type StringLimits } from './strings.js';

const MAX_VALUE_DEPTH = 64;

const isTypes = (value: unknown): value is JsonType | JsonType[] =>
  [value].flat().every((type) => TYPES.includes(type as JsonType));

export function typeOf(value: unknown): JsonType {
  if (value === null) return 'null';
  if (isList(value)) return 'array';
  return Number.isInteger(value) ? 'integer' : (typeof value as JsonType);
}

/** With `number` comes `integer`. */
export function readTypes(document: Document, parts: readonly Part[]): JsonType[] {
  let types: JsonType[] = [...TYPES];
  for (const part of parts) {
    const own = [document.read(part, 'type', isTypes) ?? TYPES].flat();
    if (own.includes('number')) own.push('integer');
    // OpenAPI's way to say it.
    if (part.schema.nullable === true) own.push('null');
    types = types.filter((type) => own.includes(type));
  }
  return types;
}

/** A keyword that only values of this type have to fit, and its part. */
export function keywordFor(type: JsonType, parts: readonly Part[]): [Part, string] | undefined {
  for (const part of parts) {
    const keyword = KEYWORDS_OF[type]?.find((each) => part.schema[each] !== undefined);
    if (keyword) return [part, keyword];
  }
  return undefined;
}

/** The same for equal values, whatever the order of their properties. */
function keyOf(document: Document, value: unknown, depth = 0): string {
  const { builder } = document;
  builder.work.spend(10 + (typeof value === 'string' ? value.length >> 2 : 0));
  if (depth > MAX_VALUE_DEPTH) throw builder.refuse(`has a value that is nested over ${MAX_VALUE_DEPTH} deep`);
  if (isList(value)) return `[${value.map((item) => keyOf(document, item, depth + 1)).join()}]`;
  if (!isObject(value)) return JSON.stringify(value);
  const members = Object.entries(value).map((entry) => keyOf(document, entry, depth));
  return `{${members.sort().join()}}`;
}

/** The values of the right types that every `enum` and `const` lists, by key. Undefined if there is no such list. */
export function readListed(document: Document, parts: readonly Part[]): Map<string, unknown> | undefined {
  const constants = parts.filter(({ schema }) => schema.const !== undefined).map(({ schema }) => [schema.const]);
  const types = readTypes(document, parts);
  let listed: Map<string, unknown> | undefined;
  for (const list of [...constants, ...document.readAll(parts, 'enum', isList)]) {
    const entries = list.map((value) => [keyOf(document, value), value] as const);
    listed = new Map(entries.filter(([key, value]) => listed?.has(key) ?? types.includes(typeOf(value))));
  }
  return listed;
}

/** The listed values that fit the other keywords too. */
export function readValues(document: Document, parts: readonly Part[]): unknown[] | undefined {
  const listed = readListed(document, parts);
  let strings: StringLimits | undefined;
  let numbers: NumberLimits | undefined;
  const fits = (value: unknown): boolean => {
    if (typeof value === 'number') return fitsNumber((numbers ??= readNumberLimits(document, parts)), value);
    if (typeof value !== 'string') return true;
    return fitsString(document.builder, (strings ??= readStringLimits(document, parts)), value);
  };
  const values = listed && [...listed.values()].filter(fits);
  for (const type of ['object', 'array'] as const) {
    const found = values?.some((value) => typeOf(value) === type) && keywordFor(type, parts);
    if (found) document.leaveToModel(...found, 'it is beside "enum" or "const"');
  }
  return values;
}
