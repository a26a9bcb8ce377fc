// The one kind of request inside the gateway. Each API's adapter reads its own body into it.
import type { JsonShape } from '../model/grammar/shape.js';
import type { ChatMessage, ChatOptions } from '../model/index.js';
import type { ToolChoice } from '../model/reply/index.js';
import type { GenerateOptions } from '../swarm/index.js';

/** Text that skips the chat template, token ids, or messages. */
export type Prompt = string | readonly number[] | readonly ChatMessage[];

/** It holds no part of the body that it does not need, since it may wait for minutes. */
export interface Question {
  readonly model: string;
  readonly prompts: readonly Prompt[];
  /** The body's field that a refusal of the prompt names. */
  readonly promptField: string;
  /** Likewise for the reasoning effort. Undefined where prompts skip the chat template. */
  readonly effortField?: string;
  readonly choicesPerPrompt: number;
  readonly chat: ChatOptions;
  readonly toolChoice: ToolChoice;
  readonly parallelCalls: boolean;
  /** What the answer's text must be. Its label is the body's field. */
  readonly json: JsonShape | undefined;
  readonly options: GenerateOptions;
  /** Requests that differ in it never share a cache. */
  readonly cacheScope: string;
  readonly stream: boolean;
}

/** What the template gets. A model that is shown tools that it may not call writes a broken call in place of text. */
export const templateOptions = ({ chat, toolChoice }: Question): ChatOptions =>
  toolChoice === 'none' ? { ...chat, tools: undefined } : chat;

/** What a message or a call takes in memory beside its text, about. */
const MESSAGE_BYTES = 128;
/** Of a token's id in a list. */
export const TOKEN_BYTES = 8;
/** What parsed JSON takes for each character of its text, about. */
const PARSED_BYTES = 8;

const textBytes = (...texts: (string | undefined)[]): number =>
  texts.reduce((sum, text) => sum + 2 * (text?.length ?? 0), MESSAGE_BYTES);

export function messageBytes({ content, reasoning, name, toolCallId, toolCalls = [] }: ChatMessage): number {
  const own = textBytes(content, reasoning, name, toolCallId);
  return toolCalls.reduce((sum, call) => sum + textBytes(call.id, call.name, call.arguments), own);
}

/** What a question keeps in memory, at two bytes a character. */
export function bytesOf({ prompts, chat, json, options: { stop = [], logitBias } }: Question): number {
  let bytes = PARSED_BYTES * JSON.stringify([chat, json, logitBias]).length;
  for (const prompt of [...prompts, ...stop]) {
    if (typeof prompt === 'string') bytes += textBytes(prompt);
    else for (const item of prompt) bytes += typeof item === 'number' ? TOKEN_BYTES : messageBytes(item);
  }
  return bytes;
}
