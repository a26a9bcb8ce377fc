// Reads the body of a request, as OpenAI's API defines it.
import { createHash } from 'node:crypto';
import { z } from 'zod';
import { SepalError, show } from '../errors.js';
import type { ChatMessage, SamplingDefaults } from '../model/index.js';
import { SAMPLING_RULES } from '../model/sampling.js';
import { isStop, MAX_STOP_CHARACTERS, MAX_STOPS } from '../model/text/stops.js';
import type { GenerateOptions } from '../swarm/index.js';
import { FieldError } from './errors.js';
import { isEmpty, UNSUPPORTED } from './unsupported.js';

export type Kind = 'chat' | 'text';

export interface Question {
  readonly kind: Kind;
  readonly model: string;
  readonly prompt: string | ChatMessage[];
  readonly options: GenerateOptions;
  /** Requests that differ in it never share a cache. */
  readonly cacheScope: string;
  readonly stream: boolean;
  readonly includeUsage: boolean;
}

const MAX_MESSAGES = 32_768;
const MAX_MODEL_CHARACTERS = 1024;
/** What a message takes in memory beside its text, about. */
const MESSAGE_BYTES = 128;
/** To llama.cpp, both mean that none was chosen. vLLM has the first. */
const NO_SEEDS = [-1, 0xffff_ffff];
/** With these, an application tells its own users apart. */
const SCOPE_FIELDS = ['user', 'safety_identifier', 'prompt_cache_key', 'cache_salt'];

/** Items are read one at a time, so that a huge list costs one complaint and not one for each. */
const list = z.custom<unknown[]>(Array.isArray, 'expected a list');
/** To llama.cpp, -1 is no limit. */
const tokens = z.preprocess((value) => (value === -1 ? null : value), z.int().min(1).nullish());

function sampling(name: keyof typeof SAMPLING_RULES): z.ZodType<number | null | undefined> {
  const [expected, holds] = SAMPLING_RULES[name];
  return z.number().refine(holds, `expected ${expected}`).nullish();
}

const fields = z.object({
  model: z.string().max(MAX_MODEL_CHARACTERS),
  max_tokens: tokens,
  max_completion_tokens: tokens,
  // llama.cpp reads a negative one as 0.
  temperature: z
    .number()
    .max(2)
    .transform((value) => Math.max(0, value))
    .nullish(),
  top_p: sampling('topP'),
  top_k: sampling('topK'),
  min_p: sampling('minP'),
  repetition_penalty: sampling('repetitionPenalty'),
  repeat_penalty: sampling('repetitionPenalty'),
  seed: sampling('seed'),
  presence_penalty: sampling('presencePenalty'),
  frequency_penalty: sampling('frequencyPenalty'),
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

const stop = z.string().max(MAX_STOP_CHARACTERS).refine(isStop, 'it holds half of a character (a lone surrogate)');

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

/** What a question keeps in memory, at two bytes a character. */
export function bytesOf({ prompt, options: { stop = [] } }: Question): number {
  const texts = [...(typeof prompt === 'string' ? [prompt] : prompt.map(({ content }) => content)), ...stop];
  return texts.reduce((sum, text) => sum + MESSAGE_BYTES + 2 * text.length, 0);
}

/** The question holds no part of the body that it does not need. `defaults` stand for what the body leaves out. */
export function readQuestion(kind: Kind, body: unknown, defaults: SamplingDefaults): Question {
  if (typeof body !== 'object' || body === null || Array.isArray(body)) {
    throw new SepalError('INVALID_ARGUMENT', 'The body must be a JSON object');
  }
  const given = read(fields, body);
  const field = promptField(kind);
  const all = body as Record<string, unknown>;
  const source = all[field];
  const prompt = kind === 'chat' ? readList(source, field, MAX_MESSAGES, readMessage) : readText(source);
  if (prompt.length === 0) throw bad(field, 'it is empty');
  for (const [name, value] of Object.entries(body)) {
    if (value === null || name === field || Object.hasOwn(fields.shape, name)) continue;
    checkOther(name, value);
  }
  const stops = typeof given.stop === 'string' ? [given.stop] : (given.stop ?? []);
  // These two are llama.cpp's, where a window of no tokens turns the penalty off.
  const repeatPenalty = all.repeat_last_n === 0 ? 1 : given.repeat_penalty;
  const scope = JSON.stringify(SCOPE_FIELDS.map((name) => all[name]));
  return {
    kind,
    model: given.model,
    prompt,
    options: {
      raw: kind === 'text',
      maxTokens: given.max_completion_tokens ?? given.max_tokens ?? undefined,
      temperature: given.temperature ?? defaults.temperature ?? 1,
      topP: given.top_p ?? defaults.topP,
      topK: given.top_k ?? defaults.topK,
      minP: given.min_p ?? defaults.minP,
      repetitionPenalty: given.repetition_penalty ?? repeatPenalty ?? defaults.repetitionPenalty,
      seed: given.seed == null || NO_SEEDS.includes(given.seed) ? undefined : given.seed,
      presencePenalty: given.presence_penalty ?? undefined,
      frequencyPenalty: given.frequency_penalty ?? undefined,
      stop: readList(stops, 'stop', MAX_STOPS, (each) => read(stop, each, 'stop')),
    },
    cacheScope: createHash('sha256').update(scope).digest('base64url'),
    stream: given.stream ?? false,
    includeUsage: given.stream_options?.include_usage ?? false,
  };
}
