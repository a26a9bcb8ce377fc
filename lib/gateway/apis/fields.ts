// Reads a body's fields. Every refusal names its field.
import { createHash } from 'node:crypto';
import { z } from 'zod';
import { clip, SepalError, show } from '../../errors.js';
import { isObject } from '../../model/checkpoint/files.js';
import { FieldError } from '../errors.js';
import type { Body } from './api.js';
import { UNSUPPORTED } from './unsupported.js';

export const MAX_MESSAGES = 32_768;
const MAX_SHOWN_CHARACTERS = 200;

/** Items are read one at a time, so that a huge list costs one complaint and not one for each. */
export const list = z.custom<unknown[]>(Array.isArray, 'expected a list');
/** Any object, as it is. */
export const object = z.custom<Body>(isObject, 'expected an object');
export const textOrList = z.union([z.string(), list], 'expected a string or a list');
export const typed = z.object({ type: z.string() });
export const modelName = z.string().max(1024);

const showJson = (value: unknown): string => clip(JSON.stringify(value) ?? 'nothing', MAX_SHOWN_CHARACTERS);

export const bad = (param: string, why: string): FieldError =>
  new FieldError('INVALID_ARGUMENT', param, `Invalid '${param}': ${why}`);

export function lacking(param: string, value: unknown, instead?: string): FieldError {
  const message = `Sepal does not support '${param}' set to ${showJson(value)}`;
  return new FieldError('UNSUPPORTED_FIELD', param, instead ? `${message}. ${instead}` : message);
}

export function checkBody(body: unknown): Body {
  if (isObject(body)) return body;
  throw new SepalError('INVALID_ARGUMENT', 'The body must be a JSON object');
}

export function read<T>(schema: z.ZodType<T>, value: unknown, ...at: string[]): T {
  const { data, error } = schema.safeParse(value);
  if (!error) return data;
  const { path, message } = error.issues[0]!;
  const given = path.reduce((inner: unknown, key) => (inner as Record<PropertyKey, unknown> | null)?.[key], value);
  const why = message.replace(/^Invalid (input|option): |, received \w+$/g, '');
  throw bad([...at, ...path].join('.'), `${why}, but got ${showJson(given)}`);
}

export function readList<T>(
  value: unknown,
  param: string,
  maxItems: number,
  item: (value: unknown, at: string) => T,
): T[] {
  const items = read(list, value, param);
  if (items.length > maxItems) throw bad(param, `it has ${items.length} items, and the most is ${maxItems}`);
  return items.map((each, i) => item(each, `${param}[${i}]`));
}

/** A string, or a list of parts whose types are among `types`. A refusal has its text under its own name. */
export function readText(value: unknown, param: string, types: readonly string[], between = ''): string {
  const content = read(textOrList, value, param);
  if (typeof content === 'string') return content;
  return readList(content, param, Infinity, (part, at) => {
    const { type } = read(typed, part, at);
    if (!types.includes(type)) throw lacking(`${at}.type`, type, 'Only text can be sent');
    const field = type === 'refusal' ? type : 'text';
    return read(z.string(), (part as Body)[field], at, field);
  }).join(between);
}

const loosely = (name: string): string => name.toLowerCase().replace(/[-_ ]|s$/g, '');

/**
 * Reads the body by `fields`. Clients add fields of their own, so one that is not among them is ignored, unless it is
 * known to change an answer, or is a slip for one of `fields`.
 */
export function readFields<Fields extends z.ZodObject>(fields: Fields, body: Body): z.output<Fields> {
  const given = read(fields, body) as z.output<Fields>;
  const spellings = new Map(Object.keys(fields.shape).map((name) => [loosely(name), name]));
  for (const [name, value] of Object.entries(body)) {
    if (value === null || Object.hasOwn(fields.shape, name)) continue;
    const rule = UNSUPPORTED.get(name);
    if (rule && !rule.asksNothing(value)) throw lacking(name, value, rule.instead);
    const meant = rule ? undefined : spellings.get(loosely(name));
    if (!meant) continue;
    const message = `Unknown field ${show(name)}. Did you mean '${meant}'?`;
    throw new FieldError('UNSUPPORTED_FIELD', name.slice(0, 80), message);
  }
  return given;
}

/** With these fields, an application tells its own users apart. */
export function cacheScopeOf(body: Body, user = body.user): string {
  const scope = JSON.stringify([user, body.safety_identifier, body.prompt_cache_key, body.cache_salt]);
  return createHash('sha256').update(scope).digest('base64url');
}
