// Reads the body of POST /v1/messages, as Anthropic's API defines it.
import { z } from 'zod';
import type { ChatMessage, ChatOptions, Checkpoint, Tool } from '../../../model/index.js';
import type { ToolChoice } from '../../../model/reply/index.js';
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
  typed,
} from '../fields.js';
import { instructed, jsonFormat } from '../json.js';
import { commonFields, readSampling, readStops, reasoningEffort, tokenLimit } from '../sampling.js';
import { checkTools, MAX_TOOLS, readTool, toolName } from '../tools.js';

export interface MessageQuestion extends Question {
  readonly showsThoughts: boolean;
}

/** Templates take a level, not a number of tokens. A budget below each of these is that level, and the rest is high. */
const BUDGETS = { low: 4096, medium: 16_384 };

/** Claude Code puts this line first. It is not for the model, and would spoil the cache: it changes with each request. */
const BILLING_LINE = /^x-anthropic-billing-header:.*\n*/;

const format = z.object({ type: z.literal('json_schema'), schema: object }).nullish();

const fields = commonFields.extend({
  messages: list,
  system: textOrList.nullish(),
  max_tokens: tokenLimit(1),
  stop_sequences: list.nullish(),
  tools: list.nullish(),
  tool_choice: z
    .object({
      type: z.enum(['auto', 'any', 'tool', 'none']),
      name: z.unknown().optional(),
      disable_parallel_tool_use: z.boolean().nullish(),
    })
    .nullish(),
  thinking: z
    .object({
      type: z.enum(['enabled', 'adaptive', 'disabled']),
      budget_tokens: z.int().min(1).nullish(),
      display: z.enum(['summarized', 'omitted']).nullish(),
    })
    .nullish(),
  output_config: z.object({ effort: reasoningEffort.nullish(), format }).nullish(),
  output_format: format,
  chat_template_kwargs: object.nullish(),
  metadata: z.object({ user_id: z.string().nullish() }).nullish(),
});

type Given = z.output<typeof fields>;

const message = z.object({ role: z.enum(['user', 'assistant', 'system']), content: textOrList });
const text = z.object({ text: z.string() });
const thoughts = z.object({ thinking: z.string() });
const call = z.object({ id: z.string(), name: z.string(), input: object });
const tool = z.object({ type: z.string().nullish() });
const result = z.object({ tool_use_id: z.string(), content: textOrList.nullish(), is_error: z.boolean().nullish() });

const readBlocks = (value: unknown, param: string): string => readText(value, param, ['text'], '\n\n');

function readBlock(role: string, value: unknown, at: string): ChatMessage {
  const { type } = read(typed, value, at);
  if (type === 'text') return { role, content: read(text, value, at).text };
  if (role === 'user' && type === 'tool_result') {
    const { tool_use_id: toolCallId, content, is_error: isError } = read(result, value, at);
    return {
      role: 'tool',
      content: (isError ? 'Error: ' : '') + readBlocks(content ?? '', `${at}.content`),
      toolCallId,
    };
  }
  if (role === 'assistant') {
    // Only Anthropic can read a redacted thought.
    if (type === 'redacted_thinking') return { role, content: '' };
    if (type === 'thinking') return { role, content: '', reasoning: read(thoughts, value, at).thinking };
    if (type === 'tool_use') {
      const { id, name, input } = read(call, value, at);
      return { role, content: '', toolCalls: [{ id, name, arguments: JSON.stringify(input) }] };
    }
  }
  throw lacking(`${at}.type`, type, "Send text, the assistant's thinking and tool_use, or the user's tool_result");
}

function readMessage(value: unknown, at: string): ChatMessage[] {
  const { role, content } = read(message, value, at);
  if (typeof content === 'string') return [{ role, content }];
  return readList(content, `${at}.content`, Infinity, (block, at) => readBlock(role, block, at));
}

function readOwnTool(value: unknown, at: string): Tool {
  const { type } = read(tool, value, at);
  if ((type ?? 'custom') !== 'custom')
    throw lacking(`${at}.type`, type, 'Only tools that you run yourself can be used');
  return readTool(value, at, 'input_schema');
}

function toolChoiceOf({ tool_choice: choice }: Given): ToolChoice {
  if (choice?.type === 'tool') return { name: read(toolName, choice.name, 'tool_choice.name') };
  return choice?.type === 'any' ? 'required' : (choice?.type ?? 'auto');
}

/** In this API, a model thinks only when it is asked to. One whose thinking cannot be turned off thinks anyway. */
function thinkingOf({ thinking, output_config: config, chat_template_kwargs: variables }: Given): ChatOptions {
  const budget = thinking?.budget_tokens ?? BUDGETS.low;
  const level = budget < BUDGETS.low ? 'low' : budget < BUDGETS.medium ? 'medium' : 'high';
  const effort = thinking?.type === 'disabled' ? 'none' : (config?.effort ?? undefined);
  // The model decides, so one that cannot think must not refuse the effort. As a variable, that is the template's to use.
  if (thinking?.type === 'adaptive' && effort !== 'none') {
    return { templateVariables: { ...(effort && { reasoning_effort: effort }), ...variables } };
  }
  if (effort || thinking) return { reasoningEffort: effort ?? level, templateVariables: variables ?? undefined };
  return { templateVariables: { enable_thinking: variables?.thinking === true, ...variables } };
}

export function readMessages(body: Body, checkpoint: Checkpoint): MessageQuestion {
  const given = readFields(fields, body);
  const pieces = readList(given.messages, 'messages', MAX_MESSAGES, readMessage).flat();
  if (pieces.length === 0) throw bad('messages', 'it is empty');
  const system = readBlocks(given.system ?? '', 'system').replace(BILLING_LINE, '');
  const messages = joinTurns([...(system ? [{ role: 'system', content: system }] : []), ...pieces]);
  const last = messages.at(-1)!;
  const listed = readList(given.tools ?? [], 'tools', MAX_TOOLS, readOwnTool);
  const { tools, toolChoice } = checkTools(listed, toolChoiceOf(given));
  const schema = (given.output_config?.format ?? given.output_format)?.schema;
  const json = schema && jsonFormat(schema, given.output_format ? 'output_format' : 'output_config.format', true);
  return {
    model: given.model,
    prompts: [instructed(messages, json)],
    promptField: 'messages',
    effortField: given.thinking ? 'thinking' : 'output_config.effort',
    choicesPerPrompt: 1,
    chat: { tools, ...thinkingOf(given), continueLast: last.role === 'assistant' && !last.toolCalls },
    toolChoice,
    parallelCalls: !given.tool_choice?.disable_parallel_tool_use,
    json: json?.shape,
    options: {
      ...readSampling(given, checkpoint),
      maxTokens: given.max_tokens ?? undefined,
      stop: readStops(given.stop_sequences, 'stop_sequences'),
    },
    cacheScope: cacheScopeOf(body, given.metadata?.user_id ?? body.user),
    stream: given.stream ?? false,
    showsThoughts: given.thinking?.display !== 'omitted',
  };
}
