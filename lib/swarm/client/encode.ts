import { SepalError } from '../../errors.js';
import type { Tokenizer } from '../../model/head/tokenizer.js';
import { PLAIN, type ReplyFormat } from '../../model/reply/format.js';
import type { ChatMessage, ChatOptions } from '../../model/types.js';
import { abortReason } from '../net/host.js';
import { showContext } from '../rules/context.js';
import { checkIds } from './settings.js';

/** Text, messages or token ids. */
export type PromptInput = string | readonly ChatMessage[] | readonly number[];

export interface EncodeOptions extends ChatOptions {
  /** Skip the chat template. */
  readonly raw?: boolean | undefined;
  readonly signal?: AbortSignal | undefined;
}

export const ENCODE_OPTIONS = ['tools', 'templateVariables', 'reasoningEffort', 'continueLast', 'raw', 'signal'];

/** Plain data. */
export interface EncodedPrompt {
  readonly ids: number[];
  /** A raw prompt, or a copy of the messages. With `chat`, it decides which kept cache can be reused. */
  readonly source: string | readonly ChatMessage[];
  readonly chat: ChatOptions;
  readonly reply: ReplyFormat;
}

export interface EncodingHost {
  readonly tokenizer: Tokenizer;
  /** The model's own. */
  readonly contextTokens: number;
  readonly vocabSize: number;
  usableTokens(): number;
}

export const isEncoded = (prompt: unknown): prompt is EncodedPrompt =>
  Array.isArray((prompt as Partial<EncodedPrompt> | undefined)?.ids);

const tooLong = (host: EncodingHost, code: SepalError['code'], problem: string): SepalError =>
  new SepalError(code, `${problem}. ${showContext(host.usableTokens(), host.contextTokens)}`);

/** Throws unless the model and the known nodes have room for an answer. */
export function checkRoom(host: EncodingHost, { ids }: EncodedPrompt): void {
  if (ids.length < host.usableTokens()) return;
  const code = ids.length < host.contextTokens ? 'BUDGET_EXCEEDED' : 'CONTEXT_EXCEEDED';
  throw tooLong(host, code, `A prompt of ${ids.length} tokens leaves no room for an answer`);
}

const isIds = (prompt: unknown): prompt is readonly number[] => Array.isArray(prompt) && typeof prompt[0] === 'number';

export async function encodePrompt(
  host: EncodingHost,
  prompt: PromptInput,
  { raw, signal, ...chat }: EncodeOptions,
  maxTokens?: number,
): Promise<EncodedPrompt> {
  if (signal?.aborted) throw abortReason(signal);
  if (isIds(prompt)) {
    if (Object.values(chat).some((value) => value !== undefined)) {
      throw new SepalError(
        'INVALID_ARGUMENT',
        'A prompt of token ids skips the chat template, so it takes no options for it',
      );
    }
    checkIds('prompt', prompt, host.vocabSize);
    // As a raw prompt, one list of ids begins with another if this text does.
    return { ids: [...prompt], source: `${prompt.join()},`, chat: {}, reply: PLAIN };
  }
  const turn = await host.tokenizer.prompts
    .encodeTurn(prompt, { ...chat, raw, maxTokens }, signal)
    .catch((error: SepalError) => {
      throw error.code === 'CONTEXT_EXCEEDED' ? tooLong(host, error.code, error.message) : error;
    });
  if (signal?.aborted) throw abortReason(signal);
  // A copy, since callers add to their list of messages while they read the answer.
  if (typeof prompt !== 'string') return { ...turn, chat, source: prompt.map((message) => ({ ...message })) };
  return { ...turn, chat, source: raw ? prompt : [{ role: 'user', content: prompt }] };
}
