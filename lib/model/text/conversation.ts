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

export function conversation(
  messages: readonly ChatMessage[],
  tools: readonly Tool[],
  support: ToolSupport,
  escape: Escape,
): { messages: Message[]; tools: JsonObject[] | null } {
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

  const turns: Message[] = [];
  // Without tools or calls, a `tool` message is the template's own business.
  const writesResults = !support.keepsResults && (tools.length > 0 || messages.some((each) => each.toolCalls?.length));
  let results: Message | undefined;
  for (const message of (support.keepsCalls && !support.keepsParallelCalls ? oneCallEach(messages) : messages).map(
    messageOf,
  )) {
    const isResult = writesResults && message.role === 'tool';
    const content = isResult ? `<tool_response>\n${message.content}\n</tool_response>` : message.content;
    // Results become one message from the user, with any that follows, since many templates want roles to alternate.
    if (results && (isResult || message.role === 'user')) results.content += `\n${content}`;
    else if (isResult) turns.push((results = { role: 'user', content }));
    else turns.push(message);
    if (!isResult) results = undefined;
  }

  const listed = tools.map(
    ({ name, description = support.needsDescription && support.isNative ? '' : undefined, parameters }) => ({
      type: 'function',
      function: {
        name: escape(name),
        ...(description !== undefined && { description: escape(description) }),
        parameters: escapeAll(parameters ?? { type: 'object', properties: {} }, escape),
      },
    }),
  );
  if (listed.length === 0) return { messages: turns, tools: null };
  if (support.isNative) return { messages: turns, tools: listed };

  const first = turns[0]!;
  const instructions = genericInstructions(listed);
  if (first.role === 'system') first.content = paragraphs(first.content, instructions);
  else if (support.keepsSystem) turns.unshift({ role: 'system', content: instructions });
  else first.content = paragraphs(instructions, first.content);
  return { messages: turns, tools: null };
}
