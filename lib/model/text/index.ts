import { invalid, show } from '../../errors.js';
import { broken } from '../checkpoint/files.js';
import { PLAIN, type ReplyFormat } from '../reply/format.js';
import type { ChatMessage, ChatOptions, Checkpoint } from '../types.js';
import { ChatEncoder } from './chat.js';
import { type StreamDecoder, streamDecoder } from './decoder.js';
import { readJsonVocabulary } from './json.js';
import { tableOf, type Tokens, type TokenTable, type Vocabulary } from './vocabulary.js';

export interface EncodeOptions extends ChatOptions {
  /** Skips the chat template. The name of a special token then becomes that token. */
  readonly raw?: boolean | undefined;
  /** False ends with the last message, and leaves out the heading of the answer. */
  readonly addGenerationPrompt?: boolean | undefined;
}

export interface Turn {
  readonly ids: number[];
  readonly reply: ReplyFormat;
}

export interface Detokenizer {
  /** Those that the configuration names, and those that the tokenizer's files do. */
  readonly endTokenIds: readonly number[];
  /** Streams the text that follows `promptIds`. */
  decoder(promptIds: ArrayLike<number>): StreamDecoder;
  /** The spelling of a token that is never shown, or ''. */
  nameOf(id: number): string;
}

interface LoadedTokenizer extends Detokenizer {
  /** A string is one user message, unless `raw` is set. It blocks the thread, so the caller checks shape and size. */
  encode(prompt: string | readonly ChatMessage[], options?: EncodeOptions): Turn;
  listTokens(): TokenTable;
}

export const detokenizer = ({ added, endTokenIds, padsStart, bytesOf }: Tokens): Detokenizer => ({
  endTokenIds,
  decoder: (promptIds) => streamDecoder(bytesOf, padsStart, promptIds),
  nameOf(id) {
    if (added.get(id)?.special) return added.get(id)!.content;
    return endTokenIds.includes(id) ? Buffer.from(bytesOf(id)).toString() : '';
  },
});

/** Reads tokenizer.json, unless it is given a GGUF's vocabulary. */
export async function loadTokenizer(checkpoint: Checkpoint, ofGguf?: Vocabulary): Promise<LoadedTokenizer> {
  const vocabulary = ofGguf ?? (await readJsonVocabulary(checkpoint));
  const { vocabSize } = checkpoint.config;
  // Made on first use, because it runs the template, and raw prompts must work whatever that does.
  let chat: ChatEncoder | undefined;

  function encodeChat(prompt: string | readonly ChatMessage[], addGenerationPrompt: boolean): number[] {
    const messages = typeof prompt === 'string' ? [{ role: 'user', content: prompt }] : prompt;
    const ids = (chat ??= new ChatEncoder(vocabulary)).encode(messages, addGenerationPrompt);
    return vocabulary.frame?.(ids, addGenerationPrompt) ?? ids;
  }

  return {
    ...detokenizer(vocabulary),
    listTokens: () => tableOf(vocabulary, vocabSize),
    encode(prompt, { raw = false, addGenerationPrompt = true } = {}) {
      if (raw && typeof prompt !== 'string') throw invalid('A raw prompt', 'a string', prompt);
      const ids = raw ? vocabulary.encodeRaw(prompt as string) : encodeChat(prompt, addGenerationPrompt);
      if (ids.length === 0) throw invalid('prompt', 'at least one token long', prompt);
      const stray = ids.find((id) => id >= vocabSize);
      if (stray === undefined) return { ids, reply: PLAIN };
      const name = vocabulary.added.get(stray)?.content ?? Buffer.from(vocabulary.bytesOf(stray)).toString();
      throw broken(vocabulary.path, `gives ${show(name)} the id ${stray}, but "vocab_size" is ${vocabSize}`);
    },
  };
}
