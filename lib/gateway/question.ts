// Reads the body of a request, as OpenAI's API defines it.
import { z } from 'zod';
import { SepalError, show } from '../errors.js';
import type { ChatMessage } from '../model/index.js';
import type { GenerateOptions } from '../swarm/index.js';
import { FieldError } from './errors.js';
import { isEmpty, UNSUPPORTED } from './unsupported.js';

export type Kind = 'chat' | 'text';

export interface Question {
  readonly kind: Kind;
  readonly model: string;
  readonly prompt: string | ChatMessage[];
  readonly options: GenerateOptions;
  readonly stops: readonly string[];
  readonly stream: boolean;
  readonly includeUsage: boolean;
}

const MAX_STOPS = 64;
const MAX_STOP_CHARACTERS = 1024;
const MAX_MESSAGES = 32_768;

/** Items are read one at a time, so that a huge list costs one complaint and not one for each. */
const list = z.custom<unknown[]>(Array.isArray, 'expected a list');
const penalty = z.number().min(-2).max(2).nullish();
const tokens = z.int().min(1).nullish();

const fields = z.object({
  model: z.string(),
  max_tokens: tokens,
  max_completion_tokens: tokens,
  temperature: z.number().min(0).max(2).nullish(),
  top_p: z.number().min(0).max(1).nullish(),
  // Seeds have 64 bits, which is more than `z.int` takes.
  seed: z.number().refine(Number.isInteger, 'expected an integer').nullish(),
  presence_penalty: penalty,
  frequency_penalty: penalty,
  stop: z.union([z.string(), list], 'expected a string or a list of strings').nullish(),
  stream: z.boolean().nullish(),
  stream_options: z.object({ include_usage: z.boolean().nullish() }).nullish(),
});

const message = z.object({
  role: z.enum(['system', 'developer', 'user', 'assistant', 'tool', 'function']),
  content: z.union([z.string(), list], 'expected a string or a list of text parts').nullish(),
  tool_calls: z.unknown().optional(),
  function_call: z.unknown().optional(),
  audio: z.unknown().optional(),
});

const part = z.object({ type: z.string(), text: z.unknown().optional() });

const stop = z
  .string()
  .max(MAX_STOP_CHARACTERS)
  .refine((text) => !/\p{Surrogate}/u.test(text), 'it holds half of a character (a lone surrogate)');

const bad = (param: string, why: string): FieldError =>
  new FieldError('INVALID_ARGUMENT', param, `Invalid '${param}': ${why}`);

const lacking = (param: string, value: unknown): FieldError =>
  new FieldError('UNSUPPORTED_FIELD', param, `Sepal does not support '${param}' set to ${show(value)}`);

function read<T>(schema: z.ZodType<T>, value: unknown, ...at: string[]): T {
  const { data, error } = schema.safeParse(value);
  if (!error) return data;
  const { path, message } = error.issues[0]!;
  throw bad([...at, ...path].join('.'), message.replace(/^Invalid input: /, ''));
}

function readList<T>(value: unknown, param: string, maxItems: number, item: (value: unknown, at: string) => T): T[] {
  const items = read(list, value, param);
  if (items.length > maxItems) throw bad(param, `it has ${items.length} items, and the most is ${maxItems}`);
  return items.map((each, i) => item(each, `${param}[${i}]`));
}

function readPart(value: unknown, at: string): string {
  const { type, text } = read(part, value, at);
  if (type !== 'text') throw lacking(`${at}.type`, type);
  if (typeof text !== 'string') throw bad(`${at}.text`, 'expected a string');
  return text;
}

function readMessage(value: unknown, at: string): ChatMessage {
  const { role, content, ...others } = read(message, value, at);
  if (role === 'tool' || role === 'function') throw lacking(`${at}.role`, role);
  for (const [name, other] of Object.entries(others)) if (!isEmpty(other)) throw lacking(`${at}.${name}`, other);
  if (content == null && role !== 'assistant') throw bad(`${at}.content`, 'expected a string or a list of text parts');
  return {
    role: role === 'developer' ? 'system' : role,
    content: Array.isArray(content) ? readList(content, `${at}.content`, Infinity, readPart).join('') : (content ?? ''),
  };
}

function readText(value: unknown): string {
  const prompt: unknown = Array.isArray(value) && value.length === 1 ? value[0] : value;
  if (typeof prompt === 'string') return prompt;
  if (!Array.isArray(value)) throw bad('prompt', 'expected a string');
  throw new FieldError('UNSUPPORTED_FIELD', 'prompt', "'prompt' must be one string: not several, and not token ids");
}

const loosely = (name: string): string => name.toLowerCase().replace(/[-_ ]|s$/g, '');
const SPELLINGS = new Map(Object.keys(fields.shape).map((name) => [loosely(name), name]));

/** Tools add fields of their own, so an unknown one is ignored, unless it is a slip for one that is acted on. */
function checkOther(name: string, value: unknown): void {
  if (UNSUPPORTED.get(name)?.(value) === false) throw lacking(name, value);
  const meant = SPELLINGS.get(loosely(name));
  if (!meant) return;
  throw new FieldError('UNSUPPORTED_FIELD', name.slice(0, 80), `Unknown field ${show(name)}. Did you mean '${meant}'?`);
}

export const promptField = (kind: Kind): string => (kind === 'chat' ? 'messages' : 'prompt');

export function readQuestion(kind: Kind, body: unknown): Question {
  if (typeof body !== 'object' || body === null || Array.isArray(body)) {
    throw new SepalError('INVALID_ARGUMENT', 'The body must be a JSON object');
  }
  const given = read(fields, body);
  const field = promptField(kind);
  const source = (body as Record<string, unknown>)[field];
  const prompt = kind === 'chat' ? readList(source, field, MAX_MESSAGES, readMessage) : readText(source);
  if (prompt.length === 0) throw bad(field, 'it is empty');
  for (const [name, value] of Object.entries(body)) {
    if (value === null || name === field || Object.hasOwn(fields.shape, name)) continue;
    checkOther(name, value);
  }
  const stops = typeof given.stop === 'string' ? [given.stop] : (given.stop ?? []);
  return {
    kind,
    model: given.model,
    prompt,
    options: {
      raw: kind === 'text',
      maxTokens: given.max_completion_tokens ?? given.max_tokens ?? undefined,
      temperature: given.temperature ?? 1,
      topP: given.top_p ?? undefined,
      seed: given.seed ?? undefined,
      presencePenalty: given.presence_penalty ?? undefined,
      frequencyPenalty: given.frequency_penalty ?? undefined,
    },
    stops: readList(stops, 'stop', MAX_STOPS, (each) => read(stop, each, 'stop')).filter(Boolean),
    stream: given.stream ?? false,
    includeUsage: given.stream_options?.include_usage ?? false,
  };
}
