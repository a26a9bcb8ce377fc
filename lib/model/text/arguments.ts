// The arguments of past calls, for the template.
import { randomUUID } from 'node:crypto';
import { isObject, type JsonObject } from '../checkpoint/files.js';

const STRING_OR_SIGN = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*|[,:]/g;
/** JavaScript would change numbers such as 1.0 or an id of 20 digits. They pass through the template as marked strings. */
const NUMBER_MARK = randomUUID();
const MARKED_NUMBER = new RegExp(`(["']?)${NUMBER_MARK}([\\d.eE+-]+)${NUMBER_MARK}\\1`, 'g');

export const restoreNumbers = (rendered: string): string => rendered.replace(MARKED_NUMBER, '$2');

export interface Arguments {
  readonly object: JsonObject;
  readonly json: string;
}

function parseObject(text: string): JsonObject | undefined {
  try {
    if (!isObject(JSON.parse(text))) return undefined;
    const marked = (token: string): string =>
      /^[-\d]/.test(token) && String(Number(token)) !== token ? `"${NUMBER_MARK}${token}${NUMBER_MARK}"` : token;
    return JSON.parse(text.replace(STRING_OR_SIGN, marked)) as JsonObject;
  } catch {
    return undefined;
  }
}

/**
 * The JSON stays as the model wrote it, so that its tokens can be found in the cache. Compact JSON is the exception:
 * that is what clients make of it, and models write a space after each comma and colon.
 */
export function readArguments(text: string): Arguments {
  const object = parseObject(text);
  // Agents send back a call that was cut off, with an error as its result, for the model to try again.
  if (!object) return readArguments(JSON.stringify(text.trim() ? { invalid_json: text } : {}));
  const isCompact = !/\s/.test(text.replace(STRING_OR_SIGN, ''));
  return { object, json: isCompact ? text.replace(STRING_OR_SIGN, (token) => token.replace(/^[,:]$/, '$& ')) : text };
}
