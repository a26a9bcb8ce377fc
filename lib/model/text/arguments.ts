// The arguments of past calls, for the template.
import { randomUUID } from 'node:crypto';
import { isObject, type JsonObject } from '../checkpoint/files.js';

/** Of a schema, a template variable or a call's arguments. */
export const MAX_JSON_DEPTH = 64;
/** JavaScript would change numbers such as 1.0 or an id of 20 digits. They pass through the template as marked strings. */
const NUMBER_MARK = randomUUID();
const MARKED_NUMBER = new RegExp(`(["']?)${NUMBER_MARK}([\\d.eE+-]+)${NUMBER_MARK}\\1`, 'g');

export const restoreNumbers = (rendered: string): string => rendered.replace(MARKED_NUMBER, '$2');

export interface Arguments {
  readonly object: JsonObject;
  readonly json: string;
}

/** Changes the numbers, signs and spaces of valid JSON, and nothing inside its strings. */
function editTokens(json: string, edit: (token: string) => string): string {
  let inString = false;
  return json.replace(/\\.|-?\d[\d.eE+-]*|["\s,:[\]{}]/g, (token) => {
    if (token === '"') inString = !inString;
    return inString || token === '"' ? token : edit(token);
  });
}

function isJsonObject(text: string): boolean {
  try {
    return isObject(JSON.parse(text));
  } catch {
    return false;
  }
}

/** Agents send back a call that was cut off, with an error as its result, for the model to try again. */
const asInvalid = (text: string): Arguments => readArguments(JSON.stringify(text.trim() ? { invalid_json: text } : {}));

/**
 * The JSON stays as the model wrote it, so that its tokens can be found in the cache. Compact JSON is the exception:
 * that is what clients make of it, and models write a space after each comma and colon.
 */
export function readArguments(text: string): Arguments {
  if (!isJsonObject(text)) return asInvalid(text);
  let [depth, deepest, isCompact] = [0, 0, true];
  const marked = editTokens(text, (token) => {
    if ('[{'.includes(token)) deepest = Math.max(deepest, ++depth);
    else if (']}'.includes(token)) depth--;
    else if (!token.trim()) isCompact = false;
    return /\d/.test(token) && String(Number(token)) !== token ? `"${NUMBER_MARK}${token}${NUMBER_MARK}"` : token;
  });
  if (deepest > MAX_JSON_DEPTH) return asInvalid(text);
  const json = isCompact ? editTokens(text, (token) => (',:'.includes(token) ? `${token} ` : token)) : text;
  return { object: JSON.parse(marked) as JsonObject, json };
}
