import { invalid, show } from '../../errors.js';
import { broken } from '../checkpoint/files.js';
import type { ShownToken } from '../grammar/match/constraint.js';
import { PLAIN } from '../reply/format.js';
import type { ChatMessage, Checkpoint } from '../types.js';
import { ChatEncoder, type Turn } from './chat.js';
import { type StreamDecoder, streamDecoder } from './decoder.js';
import { readJsonVocabulary } from './json.js';
import type { RenderOptions } from './render.js';
import { tableOf, type Tokens, type TokenTable, type Vocabulary } from './vocabulary.js';

export interface EncodeOptions extends RenderOptions {
  /** Skips the chat template. The name of a special token then becomes that token. */
  readonly raw?: boolean | undefined;
  /** The most tokens that are of use. By default, the model's context. */
  readonly maxTokens?: number | undefined;
}

export interface Detokenizer {
  /** Those that the configuration names, and those that the tokenizer's files do. */
  readonly endTokenIds: readonly number[];
  /** Streams the text that follows `promptIds`. */
  decoder(promptIds: ArrayLike<number>, shown?: readonly ShownToken[]): StreamDecoder;
  /** The added tokens that have these names. */
  find(names: readonly string[]): ShownToken[];
  /** A special token gives its name. */
  spell(id: number): Uint8Array;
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
  decoder(promptIds, shown = []) {
    const names = new Map(shown.map(([id, name]) => [id, Buffer.from(name)]));
    return streamDecoder((id) => names.get(id) ?? bytesOf(id), padsStart, promptIds);
  },
  find(names) {
    const wanted = new Set(names);
    return names.length > 0
      ? [...added].flatMap(([id, { content }]) => (wanted.delete(content) ? [[id, content]] : []))
      : [];
  },
  spell: (id) => Uint8Array.from(added.get(id)?.special ? Buffer.from(added.get(id)!.content) : bytesOf(id)),
  nameOf(id) {
    if (added.get(id)?.special) return added.get(id)!.content;
    return endTokenIds.includes(id) ? Buffer.from(bytesOf(id)).toString() : '';
  },
});

/** Reads tokenizer.json, unless it is given a GGUF's vocabulary. */
export async function loadTokenizer(checkpoint: Checkpoint, ofGguf?: Vocabulary): Promise<LoadedTokenizer> {
  const vocabulary = ofGguf ?? (await readJsonVocabulary(checkpoint));
  const { vocabSize, contextTokens } = checkpoint.config;
  const chat = new ChatEncoder(vocabulary);

  return {
    ...detokenizer(vocabulary),
    listTokens: () => tableOf(vocabulary, vocabSize),
    encode(prompt, { raw = false, maxTokens = contextTokens, ...options } = {}) {
      if (raw && typeof prompt !== 'string') throw invalid('A raw prompt', 'a string', prompt);
      const messages = typeof prompt === 'string' ? [{ role: 'user', content: prompt }] : prompt;
      const { ids, reply } = raw
        ? { ids: vocabulary.encodeRaw(prompt as string, maxTokens), reply: PLAIN }
        : chat.encode(messages, options, maxTokens);
      if (ids.length === 0) throw invalid('prompt', 'at least one token long', prompt);
      const stray = ids.find((id) => id >= vocabSize);
      if (stray === undefined) return { ids, reply };
      const name = vocabulary.added.get(stray)?.content ?? Buffer.from(vocabulary.bytesOf(stray)).toString();
      throw broken(vocabulary.path, `gives ${show(name)} the id ${stray}, but "vocab_size" is ${vocabSize}`);
    },
  };
}
