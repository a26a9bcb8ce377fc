// Checks a prompt's form on the calling thread, and counts all the text that it gives the template.
import { invalid, SepalError, show } from '../../errors.js';
import { isObject } from '../checkpoint/files.js';
import { MAX_JSON_DEPTH } from '../text/arguments.js';
import type { EncodeOptions } from '../text/index.js';
import { GLOBALS } from '../text/python.js';
import type { ChatMessage, Tool } from '../types.js';
import type { Prompt } from './protocol.js';

/** Prose has about 4, and indented code about 6. Text with more is refused unread. */
export const MAX_CHARACTERS_PER_TOKEN = 16;
/** Names are written bare in some formats of calls, so they can hold no quote, bracket or space. */
const TOOL_NAME = /^[\p{L}\p{N}_.:/-]{1,128}$/u;
/** Some templates take tools by other names, such as `custom_tools`. */
const RESERVED_VARIABLE = /^(messages|add_generation_prompt|namespace|(\w+_)?tools|\w+_token)$/;

/** Templates may indent JSON, so a value costs more the deeper it is. */
function countJson(name: string, value: unknown, depth = 0): number {
  if (depth > MAX_JSON_DEPTH)
    throw new SepalError('INVALID_ARGUMENT', `${name} is nested over ${MAX_JSON_DEPTH} levels deep`);
  if (typeof value === 'string') return depth + value.length;
  if (['function', 'symbol', 'bigint'].includes(typeof value)) throw invalid(`A value in ${name}`, 'JSON', value);
  if (typeof value !== 'object' || value === null) return depth;
  let sum = depth;
  if (Array.isArray(value)) for (const item of value) sum += countJson(name, item, depth + 1);
  else for (const [key, item] of Object.entries(value)) sum += key.length + countJson(name, item, depth + 1);
  return sum;
}

function countOptional(name: string, text: unknown): number {
  if (text === undefined || typeof text === 'string') return text?.length ?? 0;
  throw invalid(name, 'a string', text);
}

function countList<Item>(name: string, list: readonly Item[], count: (name: string, item: Item) => number): number {
  if (!Array.isArray(list)) throw invalid(name, 'a list', list);
  let sum = 0;
  // Each is at least one token.
  for (const [i, item] of list.entries()) sum += MAX_CHARACTERS_PER_TOKEN + count(`${name}[${i}]`, item);
  return sum;
}

function countMessage(name: string, message: Partial<ChatMessage> | undefined): number {
  const { role, content, toolCalls = [] } = message ?? {};
  if (typeof role !== 'string' || typeof content !== 'string') {
    throw invalid(name, 'a message whose role and content are strings', message);
  }
  let sum = role.length + content.length;
  for (const key of ['reasoning', 'toolCallId', 'name'] as const) sum += countOptional(`${name}.${key}`, message![key]);
  return (
    sum +
    countList(`${name}.toolCalls`, toolCalls, (place, call) => {
      const texts = [call?.id, call?.name, call?.arguments];
      if (texts.every((text) => typeof text === 'string')) return texts.join('').length;
      throw invalid(place, 'a call whose id, name and arguments are strings', call);
    })
  );
}

function countTools(tools: readonly Tool[]): number {
  const names = new Set<string>();
  return countList('tools', tools, (place, tool: Partial<Tool> | undefined) => {
    const { name, description, parameters = {} } = tool ?? {};
    if (typeof name !== 'string' || !TOOL_NAME.test(name)) {
      throw invalid(`The name of ${place}`, '1 to 128 letters, digits or any of _ - . : /', name);
    }
    if (names.has(name)) throw new SepalError('INVALID_ARGUMENT', `Two tools have the name ${show(name)}`);
    names.add(name);
    const schema = `The schema of ${place} (${name})`;
    if (!isObject(parameters)) throw invalid(schema, 'an object', parameters);
    return name.length + countOptional(`The description of ${place}`, description) + countJson(schema, parameters);
  });
}

function countVariables(variables: unknown): number {
  if (!isObject(variables)) throw invalid('The template variables', 'an object', variables);
  const reserved = Object.keys(variables).find((key) => RESERVED_VARIABLE.test(key) || Object.hasOwn(GLOBALS, key));
  if (reserved === undefined) return countJson('A template variable', variables);
  throw new SepalError('INVALID_ARGUMENT', `The template variable ${show(reserved)} cannot be set by a request`);
}

export function countCharacters(prompt: Prompt, options: EncodeOptions): number {
  const {
    tools = [],
    templateVariables = {},
    reasoningEffort,
    continueLast,
    raw,
    addGenerationPrompt = true,
  } = options;
  if (typeof prompt !== 'string' && !Array.isArray(prompt)) {
    throw invalid('prompt', 'a string or a list of messages', prompt);
  }
  const own = typeof prompt === 'string' ? prompt.length + 'user'.length : countList('prompt', prompt, countMessage);
  const beside =
    countTools(tools) + countVariables(templateVariables) + countOptional('reasoningEffort', reasoningEffort);
  if (raw && (beside > 0 || continueLast)) {
    throw new SepalError('INVALID_ARGUMENT', 'A raw prompt skips the chat template, so it takes none of its options');
  }
  const last = typeof prompt === 'string' ? undefined : prompt.at(-1);
  if (continueLast && addGenerationPrompt && (last?.role !== 'assistant' || last.toolCalls?.length)) {
    throw new SepalError('INVALID_ARGUMENT', "Only a last message of the assistant's, with no calls, can be continued");
  }
  return own + beside;
}
