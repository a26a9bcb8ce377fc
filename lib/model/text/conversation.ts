// Turns messages and tools into a template's variables. What the template would drop is written into the content.
import { createHash } from 'node:crypto';
import { isObject, type JsonObject } from '../checkpoint/files.js';
import { writeCalls } from '../reply/syntax.js';
import type { ChatMessage, Tool, ToolCall } from '../types.js';
import { readArguments } from './arguments.js';
import type { ToolSupport } from './probe.js';

/** Every text of the caller's goes through this, and no markup of Sepal's does. */
export type Escape = (text: string) => string;

export function escapeAll(value: unknown, escape: Escape): unknown {
  if (typeof value === 'string') return escape(value);
  if (Array.isArray(value)) return value.map((item) => escapeAll(item, escape));
  if (!isObject(value)) return value;
  const entries = Object.entries(value).filter(([, item]) => item !== undefined);
  return Object.fromEntries(entries.map(([key, item]) => [escape(key), escapeAll(item, escape)]));
}

interface Message extends Record<string, unknown> {
  role: string;
  content: string;
}

/** Mistral's templates take only ids of nine letters and digits. */
const shortId = (id: string): string =>
  /^[a-z\d]{9}$/i.test(id) ? id : createHash('sha256').update(id).digest('hex').slice(0, 9);

const paragraphs = (...texts: (string | undefined)[]): string => texts.filter(Boolean).join('\n\n');

export const GENERIC_TAGS = '<tool_call></tool_call><tool_response></tool_response>';

const genericInstructions = (tools: readonly JsonObject[]): string =>
  `You can call these tools:
${tools.map((tool) => JSON.stringify(tool.function)).join('\n')}

To call one, write this, with the tool's name and its arguments as JSON:
${writeCalls('hermes', [{ name: 'NAME', json: '{"KEY": "VALUE"}' }])}
The result will come back between <tool_response> and </tool_response>. If you need no tool, answer as usual.`;

/** Gives each call a message of its own, followed by its result. */
function oneCallEach(messages: readonly ChatMessage[]): ChatMessage[] {
  const split: ChatMessage[] = [];
  for (let at = 0; at < messages.length;) {
    const message = messages[at++]!;
    const { toolCalls = [] } = message;
    if (toolCalls.length < 2) {
      split.push(message);
      continue;
    }
    const results = new Map(toolCalls.map(({ id }) => [id, [] as ChatMessage[]]));
    for (let i = 0; messages[at]?.role === 'tool'; i++, at++) {
      const inOrder = toolCalls[Math.min(i, toolCalls.length - 1)]!.id;
      (results.get(messages[at]!.toolCallId ?? inOrder) ?? results.get(inOrder)!).push(messages[at]!);
    }
    toolCalls.forEach((call, i) => {
      split.push({ ...(i === 0 ? message : { role: message.role, content: '' }), toolCalls: [call] });
      const own = results.get(call.id)!;
      // Some clients give every call the same id.
      for (const result of own.splice(0, i === toolCalls.length - 1 ? own.length : 1)) split.push(result);
    });
    for (const left of results.values()) for (const result of left) split.push(result);
  }
  return split;
}

function templateMessages(messages: readonly ChatMessage[], support: ToolSupport, escape: Escape): Message[] {
  const idOf = support.calls.startsWith('mistral') ? shortId : escape;
  const names = new Map<string | undefined, string>();

  function callOf({ id, name, arguments: text }: ToolCall): JsonObject {
    const { object, json } = readArguments(text);
    const value = support.takes === 'object' ? escapeAll(object, escape) : escape(json);
    return { id: idOf(id), type: 'function', function: { name: escape(name), arguments: value } };
  }

  function messageOf({ role, content, reasoning, toolCalls = [], toolCallId, name }: ChatMessage): Message {
    // Templates compare roles with plain words.
    const message: Message = { role: /^\w+$/.test(role) ? role : escape(role), content: escape(content) };
    for (const call of toolCalls) names.set(call.id, call.name);
    name ??= names.get(toolCallId);
    if (name !== undefined) message.name = escape(name);
    if (toolCallId !== undefined) message.tool_call_id = idOf(toolCallId);
    if (toolCalls.length > 0 && support.keepsCalls) {
      message.tool_calls = toolCalls.map(callOf);
      // Beside a call, gpt-oss's template takes either thoughts or text, and writes both alike.
      if (support.calls === 'harmony') [reasoning, message.content] = [paragraphs(reasoning, content), ''];
    } else if (toolCalls.length > 0) {
      const calls = toolCalls.map((call) => ({
        name: escape(call.name),
        json: escape(readArguments(call.arguments).json),
      }));
      message.content += (content && '\n') + writeCalls(support.calls, calls);
    }
    if (reasoning) message.reasoning_content = message.thinking = escape(reasoning);
    return message;
  }

  return (support.keepsCalls && !support.keepsParallelCalls ? oneCallEach(messages) : messages).map(messageOf);
}

/** Results become one message from the user, with any that follows, since many templates want roles to alternate. */
function resultsAsUser(messages: readonly Message[]): Message[] {
  const turns: Message[] = [];
  let results: Message | undefined;
  for (const message of messages) {
    const isResult = message.role === 'tool';
    const content = isResult ? `<tool_response>\n${message.content}\n</tool_response>` : message.content;
    if (results && (isResult || message.role === 'user')) results.content += `\n${content}`;
    else if (isResult) turns.push((results = { role: 'user', content }));
    else turns.push(message);
    if (!isResult) results = undefined;
  }
  return turns;
}

/** The first system messages become one. A later one keeps its place, and so the cache, as a part of the user's turn. */
function withOneSystem(messages: readonly Message[]): Message[] {
  const turns: Message[] = [];
  let wasSystem = false;
  for (const message of messages) {
    const last = turns.at(-1);
    const isSystem = message.role === 'system';
    const role = isSystem && last && last.role !== 'system' ? 'user' : message.role;
    if (last?.role === role && (isSystem || wasSystem)) last.content = paragraphs(last.content, message.content);
    else turns.push({ ...message, role });
    wasSystem = isSystem;
  }
  return turns;
}

function templateTool(tool: Tool, support: ToolSupport, escape: Escape): JsonObject {
  const { name, parameters = { type: 'object', properties: {} } } = tool;
  const description = tool.description ?? (support.isNative && support.needsDescription ? '' : undefined);
  const described = description === undefined ? {} : { description: escape(description) };
  return {
    type: 'function',
    function: { name: escape(name), ...described, parameters: escapeAll(parameters, escape) },
  };
}

export function conversation(
  messages: readonly ChatMessage[],
  tools: readonly Tool[],
  support: ToolSupport,
  escape: Escape,
): { messages: Message[]; tools: JsonObject[] | null } {
  let turns = templateMessages(messages, support, escape);
  // Without tools or calls, a `tool` message is left to the template.
  const usesTools = tools.length > 0 || messages.some(({ toolCalls }) => toolCalls?.length);
  if (usesTools && !support.keepsResults) turns = resultsAsUser(turns);
  if (support.takesOneSystem) turns = withOneSystem(turns);

  const question = turns.findLast(({ role }) => role === 'user');
  const endsWithCalls = turns.at(-1)?.role === 'tool' || turns.at(-1)?.tool_calls;
  if (support.losesSystemAfterCalls && endsWithCalls && question && turns[0]!.role === 'system') {
    question.content = paragraphs(turns.shift()!.content, question.content);
  }

  const listed = tools.map((tool) => templateTool(tool, support, escape));
  if (listed.length === 0) return { messages: turns, tools: null };
  if (support.isNative) return { messages: turns, tools: listed };

  const first = turns[0]!;
  const instructions = genericInstructions(listed);
  if (first.role === 'system') first.content = paragraphs(first.content, instructions);
  else if (support.keepsSystem) turns.unshift({ role: 'system', content: instructions });
  else first.content = paragraphs(instructions, first.content);
  return { messages: turns, tools: null };
}
