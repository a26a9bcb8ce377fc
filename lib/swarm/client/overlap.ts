// What a prompt may reuse of an earlier one. Only whole messages count: a caller who could see a part of one match
// could guess the rest, token by token. It does no I/O.
import { isDeepStrictEqual } from 'node:util';
import type { Detokenizer } from '../../model/text/index.js';
import type { ChatMessage, ChatOptions } from '../../model/types.js';
import type { EncodedPrompt } from './encode.js';

export type Prompt = Pick<EncodedPrompt, 'ids' | 'source' | 'chat'>;

/** A prompt, and its answer once that is whole. */
export interface Exchange {
  readonly prompt: Prompt;
  readonly answer?: { readonly text: string; readonly ids: readonly number[] } | undefined;
}

/** `messages` are the equal ones at the start. */
export type Overlap =
  /** The new prompt has all of the earlier one, and may reuse `tokens`. */
  | { readonly isWhole: true; readonly messages: number; readonly tokens: number }
  /** Only the template can tell where those messages end. */
  | { readonly isWhole: false; readonly messages: number };

export function sharedLength(a: readonly number[], b: readonly number[]): number {
  let length = 0;
  while (length < a.length && a[length] === b[length]) length++;
  return length;
}

const TEXT_FIELDS = ['role', 'content', 'reasoning', 'toolCallId', 'name'] as const;

const isSameMessage = (a: ChatMessage, b: ChatMessage | undefined): boolean =>
  TEXT_FIELDS.every((field) => (a[field] ?? '') === (b?.[field] ?? '')) &&
  isDeepStrictEqual(a.toolCalls ?? [], b?.toolCalls ?? []);

const isSameSetting = (a: ChatOptions, b: ChatOptions): boolean =>
  a.reasoningEffort === b.reasoningEffort &&
  isDeepStrictEqual(a.tools ?? [], b.tools ?? []) &&
  isDeepStrictEqual(a.templateVariables ?? {}, b.templateVariables ?? {});

function withoutSpaces(ids: readonly number[], detokenizer: Detokenizer): string {
  const decoder = detokenizer.decoder([]);
  const text = ids.map((id) => decoder.push(id)).join('');
  return text.replace(/\s+/g, '');
}

/**
 * The tokens that `next` has of the answer, if it has the whole answer. Calls and thoughts come back in fields of their
 * own, with new ids, so what the template made of them is compared with what the model wrote, spacing aside.
 */
function answerTokens({ prompt, answer }: Exchange, next: Prompt, detokenizer: Detokenizer): number {
  if (!answer) return 0;
  // Twice the answer's length leaves room for other spacing.
  const quoted = next.ids.slice(prompt.ids.length, prompt.ids.length + 2 * answer.ids.length);
  const shared = sharedLength(answer.ids, quoted);
  if (shared === 0 || shared === answer.ids.length) return shared;
  const isWhole =
    (next.source[prompt.source.length] as ChatMessage | undefined)?.content === answer.text ||
    withoutSpaces(quoted, detokenizer).startsWith(withoutSpaces(answer.ids, detokenizer));
  return isWhole ? shared : 0;
}

/** Undefined if they have nothing whole in common. Tools are a part of their own, before the first message. */
export function overlapOf(earlier: Exchange, next: Prompt, detokenizer: Detokenizer): Overlap | undefined {
  const { ids, source, chat } = earlier.prompt;
  const tokens = sharedLength(ids, next.ids);
  if (typeof source === 'string') {
    const isWhole = typeof next.source === 'string' && next.source.startsWith(source);
    return isWhole ? { isWhole, messages: 0, tokens } : undefined;
  }
  if (typeof next.source === 'string' || !isSameSetting(chat, next.chat)) return undefined;
  const differs = source.findIndex((message, i) => !isSameMessage(message, next.source[i] as ChatMessage | undefined));
  const hasAllTokens = tokens === ids.length;
  // Messages may differ in what the template leaves out. But an unfinished one could be the start of any other.
  if (differs < 0 || (hasAllTokens && !chat.continueLast)) {
    const more = hasAllTokens ? answerTokens(earlier, next, detokenizer) : 0;
    return { isWhole: true, messages: source.length, tokens: tokens + more };
  }
  return differs > 0 || chat.tools?.length ? { isWhole: false, messages: differs } : undefined;
}
