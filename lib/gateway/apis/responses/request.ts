// Reads the body of POST /v1/responses.
import { z } from 'zod';
import { show } from '../../../errors.js';
import type { ChatMessage, Checkpoint } from '../../../model/index.js';
import type { Question } from '../../question.js';
import type { Body } from '../api.js';
import { joinTurns } from '../conversation.js';
import {
  bad,
  cacheScopeOf,
  lacking,
  list,
  MAX_MESSAGES,
  object,
  read,
  readFields,
  readList,
  readText,
  textOrList,
} from '../fields.js';
import { instructed, readOpenAiFormat } from '../json.js';
import { alternatives, commonFields, readSampling, reasoningEffort, tokenLimit } from '../sampling.js';
import { readOpenAiTools } from '../tools.js';

export interface ResponseQuestion extends Question {
  readonly instructions: string | null;
  readonly metadata: Readonly<Record<string, string>>;
  readonly store: boolean;
  /** The type and name of `text.format`. */
  readonly format: { readonly type: string; readonly name?: string | null | undefined };
}

type FindItem = (id: string) => ChatMessage | undefined;

const TEXT_PARTS = ['input_text', 'output_text', 'text', 'refusal'];

const fields = commonFields.extend({
  input: textOrList,
  instructions: z.string().nullish(),
  max_output_tokens: tokenLimit(1),
  tools: list.nullish(),
  tool_choice: z.unknown().optional(),
  parallel_tool_calls: z.boolean().nullish(),
  text: z.object({ format: object.nullish(), verbosity: z.string().nullish() }).nullish(),
  reasoning: z.object({ effort: reasoningEffort.nullish() }).nullish(),
  chat_template_kwargs: object.nullish(),
  include: list.nullish(),
  top_logprobs: alternatives.nullish(),
  store: z.boolean().nullish(),
  // It is kept for the reply, and so has OpenAI's limits.
  metadata: z
    .record(z.string().max(64), z.string().max(512))
    .refine((pairs) => Object.keys(pairs).length <= 16, 'expected at most 16 pairs')
    .nullish(),
});

const heading = z.object({ type: z.string(), name: z.string().max(1024).nullish() });
const item = z.object({ type: z.string().nullish(), role: z.unknown().optional() });
const message = z.object({ role: z.enum(['system', 'developer', 'user', 'assistant']), content: textOrList });
const call = z.object({ call_id: z.string(), name: z.string(), arguments: z.string() });
const result = z.object({ call_id: z.string(), output: textOrList });
const thoughts = z.object({ summary: list.nullish(), content: list.nullish() });
const reference = z.object({ id: z.string() });

function readItem(value: unknown, at: string, resolve: (id: string, at: string) => ChatMessage): ChatMessage {
  const { type, role } = read(item, value, at);
  switch (type ?? (role === undefined ? 'item_reference' : 'message')) {
    case 'message': {
      const { role, content } = read(message, value, at);
      return { role: role === 'developer' ? 'system' : role, content: readText(content, `${at}.content`, TEXT_PARTS) };
    }
    case 'function_call': {
      const { call_id: id, ...called } = read(call, value, at);
      return { role: 'assistant', content: '', toolCalls: [{ id, ...called }] };
    }
    case 'function_call_output': {
      const { call_id: toolCallId, output } = read(result, value, at);
      return { role: 'tool', content: readText(output, `${at}.output`, TEXT_PARTS), toolCallId };
    }
    case 'reasoning': {
      const { summary, content } = read(thoughts, value, at);
      const whole = readText(content ?? [], `${at}.content`, ['reasoning_text']);
      const reasoning = whole || readText(summary ?? [], `${at}.summary`, ['summary_text'], '\n\n');
      return { role: 'assistant', content: '', reasoning };
    }
    case 'item_reference':
      return resolve(read(reference, value, at).id, `${at}.id`);
    default:
      throw lacking(`${at}.type`, type, 'Send messages, reasoning, function calls and their outputs');
  }
}

function readInput(input: string | unknown[], find: FindItem): ChatMessage[] {
  if (input.length === 0) throw bad('input', 'it is empty');
  if (typeof input === 'string') return [{ role: 'user', content: input }];
  const seen = new Set<string>();
  function resolve(id: string, at: string): ChatMessage {
    // Otherwise a small body could stand for a huge prompt.
    if (seen.has(id)) throw bad(at, `the item ${show(id)} is referred to twice`);
    seen.add(id);
    const found = find(id);
    if (found) return found;
    const instead = "Send the item itself. With 'store' set to false, the Vercel AI SDK does";
    throw bad(at, `the item ${show(id)} is not here: it has expired, or was never stored for this key. ${instead}`);
  }
  return readList(input, 'input', MAX_MESSAGES, (value, at) => readItem(value, at, resolve));
}

export function readResponse(body: Body, checkpoint: Checkpoint, find: FindItem): ResponseQuestion {
  const given = readFields(fields, body);
  const { instructions = null, text } = given;
  if ((text?.verbosity ?? 'medium') !== 'medium') throw lacking('text.verbosity', text!.verbosity);
  const system = instructions ? [{ role: 'system', content: instructions }] : [];
  const messages = joinTurns([...system, ...readInput(given.input, find)]);
  const { tools, toolChoice } = readOpenAiTools(body, 'flat');
  const format = readOpenAiFormat(text?.format, 'text.format', 'flat');
  const wantsLogprobs = given.top_logprobs || given.include?.includes('message.output_text.logprobs');
  return {
    model: given.model,
    prompts: [instructed(messages, format)],
    promptField: 'input',
    effortField: 'reasoning.effort',
    choicesPerPrompt: 1,
    chat: {
      tools,
      templateVariables: given.chat_template_kwargs ?? undefined,
      reasoningEffort: given.reasoning?.effort ?? undefined,
    },
    toolChoice,
    parallelCalls: given.parallel_tool_calls ?? true,
    json: format?.shape,
    options: {
      ...readSampling(given, checkpoint),
      maxTokens: given.max_output_tokens ?? undefined,
      logprobs: wantsLogprobs ? (given.top_logprobs ?? 0) : undefined,
    },
    cacheScope: cacheScopeOf(body),
    stream: given.stream ?? false,
    instructions,
    metadata: given.metadata ?? {},
    store: given.store ?? true,
    format: format ? read(heading, text!.format, 'text.format') : { type: 'text' },
  };
}
