// Reads the body of POST /v1/chat/completions.
import { z } from 'zod';
import type { ChatMessage, Checkpoint, ToolCall } from '../../../model/index.js';
import type { Body } from '../api.js';
import { choicesFields, type ChoicesQuestion } from '../choices-reply.js';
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
} from '../fields.js';
import { instructed, readOpenAiFormat } from '../json.js';
import { alternatives, readSampling, readStops, reasoningEffort, tokenLimit } from '../sampling.js';
import { MAX_TOOLS, readOpenAiTools } from '../tools.js';
import { isEmpty } from '../unsupported.js';

/** With `adaptive`, the model decides. */
const SWITCHES = { enabled: true, disabled: false, adaptive: undefined };

const fields = choicesFields.extend({
  messages: list,
  max_tokens: tokenLimit(1),
  max_completion_tokens: tokenLimit(1),
  tools: list.nullish(),
  tool_choice: z.unknown().optional(),
  parallel_tool_calls: z.boolean().nullish(),
  logprobs: z.boolean().nullish(),
  top_logprobs: alternatives.nullish(),
  reasoning_effort: reasoningEffort.nullish(),
  chat_template_kwargs: object.nullish(),
  // How OpenRouter, DeepSeek, Qwen and Ollama turn thinking on and off.
  reasoning: z
    .object({
      effort: reasoningEffort.nullish(),
      enabled: z.boolean().nullish(),
      max_tokens: z.null().optional(),
      exclude: z.literal(false).nullish(),
    })
    .nullish(),
  thinking: z
    .union(
      [z.boolean(), z.object({ type: z.enum(['enabled', 'disabled', 'adaptive']) })],
      "expected true, false, or the 'type' enabled, disabled or adaptive",
    )
    .nullish(),
  enable_thinking: z.boolean().nullish(),
  think: z.union([z.boolean(), reasoningEffort], 'expected true, false or an effort').nullish(),
  continue_final_message: z.boolean().nullish(),
  add_generation_prompt: z.boolean().nullish(),
  // vLLM's. Only the template adds tokens to a chat.
  add_special_tokens: z.literal(false).nullish(),
});

const message = z.object({
  role: z.enum(['system', 'developer', 'user', 'assistant', 'tool', 'function']),
  content: z.unknown().optional(),
  name: z.string().nullish(),
  reasoning_content: z.string().nullish(),
  // vLLM's and Ollama's name for it.
  reasoning: z.string().nullish(),
  tool_calls: list.nullish(),
  tool_call_id: z.string().nullish(),
  function_call: z.unknown().optional(),
  audio: z.unknown().optional(),
});

const call = z.object({
  id: z.string(),
  type: z.literal('function').nullish(),
  function: z.object({ name: z.string(), arguments: z.union([z.string(), object], 'expected a string of JSON') }),
});

function readCall(value: unknown, at: string): ToolCall {
  const { id, function: called } = read(call, value, at);
  const { name, arguments: given } = called;
  return { id, name, arguments: typeof given === 'string' ? given : JSON.stringify(given) };
}

function readMessage(value: unknown, at: string): ChatMessage {
  const given = read(message, value, at);
  const { role, content } = given;
  if (role === 'function') throw lacking(`${at}.role`, role, "Send the role 'tool'");
  for (const name of ['function_call', 'audio'] as const) {
    if (!isEmpty(given[name])) throw lacking(`${at}.${name}`, given[name]);
  }
  const toolCalls = readList(given.tool_calls ?? [], `${at}.tool_calls`, MAX_TOOLS, readCall);
  if (toolCalls.length > 0 && role !== 'assistant') throw bad(`${at}.tool_calls`, 'only the assistant makes calls');
  const reasoning = given.reasoning_content ?? given.reasoning;
  return {
    role: role === 'developer' ? 'system' : role,
    content: readText(role === 'assistant' ? (content ?? '') : content, `${at}.content`, ['text', 'refusal']),
    ...(given.name && { name: given.name }),
    ...(reasoning && { reasoning }),
    ...(toolCalls.length > 0 && { toolCalls }),
    ...(role === 'tool' && { toolCallId: read(z.string(), given.tool_call_id, at, 'tool_call_id') }),
  };
}

/** The first field that says how much to think. */
function effortOf({ reasoning, thinking, ...given }: z.output<typeof fields>): [field: string, effort?: string] {
  const wishes = {
    reasoning_effort: given.reasoning_effort,
    'reasoning.effort': reasoning?.effort,
    enable_thinking: given.enable_thinking,
    think: given.think,
    'reasoning.enabled': reasoning?.enabled,
    thinking: typeof thinking === 'boolean' ? thinking : thinking && SWITCHES[thinking.type],
  };
  const [field, wish] = Object.entries(wishes).find(([, each]) => each != null) ?? [];
  if (!field) return ['reasoning_effort'];
  return [field, typeof wish === 'string' ? wish : wish ? 'medium' : 'none'];
}

/** vLLM's field, or the `prefix` of Mistral and DeepSeek. */
function continuesLast(given: z.output<typeof fields>, messages: readonly ChatMessage[]): boolean {
  const continues = given.continue_final_message === true || (given.messages.at(-1) as Body).prefix === true;
  if (given.add_generation_prompt === continues) {
    throw lacking('add_generation_prompt', continues, "It must be the opposite of 'continue_final_message'");
  }
  if (continues && messages.at(-1)!.role !== 'assistant') {
    throw bad('continue_final_message', "the last message must be the assistant's");
  }
  return continues;
}

export function readChat(body: Body, checkpoint: Checkpoint): ChoicesQuestion {
  const given = readFields(fields, body);
  const messages = readList(given.messages, 'messages', MAX_MESSAGES, readMessage);
  if (messages.length === 0) throw bad('messages', 'it is empty');
  if (given.top_logprobs && !given.logprobs) throw bad('top_logprobs', "it needs 'logprobs' set to true");
  const { tools, toolChoice } = readOpenAiTools(body, 'nested');
  const format = readOpenAiFormat(given.response_format, 'response_format', 'nested');
  const [effortField, effort] = effortOf(given);
  return {
    model: given.model,
    prompts: [instructed(messages, format)],
    promptField: 'messages',
    effortField,
    choicesPerPrompt: given.n ?? 1,
    chat: {
      tools,
      templateVariables: given.chat_template_kwargs ?? undefined,
      reasoningEffort: effort,
      continueLast: continuesLast(given, messages),
    },
    toolChoice,
    parallelCalls: given.parallel_tool_calls ?? true,
    json: format?.shape,
    options: {
      ...readSampling(given, checkpoint),
      maxTokens: given.max_completion_tokens ?? given.max_tokens ?? undefined,
      stop: readStops(given.stop, 'stop'),
      logprobs: given.logprobs ? (given.top_logprobs ?? 0) : undefined,
    },
    cacheScope: cacheScopeOf(body),
    stream: given.stream ?? false,
    includeUsage: given.stream_options?.include_usage ?? false,
  };
}
