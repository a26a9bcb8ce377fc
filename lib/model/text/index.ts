import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { Tokenizer as LibraryTokenizer } from '@huggingface/tokenizers';
import { invalid, messageOf, show } from '../../errors.js';
import { broken, isObject, type JsonObject, readJson, unsupported } from '../checkpoint/files.js';
import type { ChatMessage, Checkpoint } from '../types.js';
import { ChatEncoder } from './chat.js';
import { readSpelling, type StreamDecoder, streamDecoder } from './decoder.js';
import { loadTemplate } from './template.js';
import type { Vocabulary } from './vocabulary.js';

export interface EncodeOptions {
  /** Skips the chat template. The name of a special token then becomes that token. */
  readonly raw?: boolean | undefined;
  /** False ends with the last message, and leaves out the heading of the answer. */
  readonly addGenerationPrompt?: boolean | undefined;
}

interface Tokenizer {
  /** Those that the configuration names, and those that the tokenizer's files do. */
  readonly endTokenIds: readonly number[];
  /** A string is one user message, unless `raw` is set. It blocks the thread, so the caller checks shape and size. */
  encode(prompt: string | readonly ChatMessage[], options?: EncodeOptions): number[];
  /** Streams the text that follows `promptIds`. */
  decoder(promptIds: ArrayLike<number>): StreamDecoder;
  /** The spelling of a token that is never shown, or ''. */
  nameOf(id: number): string;
}

/** `bos_token` and its kin. Each is stored as a string, or as an object with `content`. */
function namedTokens(settings: JsonObject = {}): Record<string, string> {
  const entries = Object.entries(settings).map(
    ([key, value]) => [key, isObject(value) ? value.content : value] as const,
  );
  const named = entries.filter(([key, text]) => key.endsWith('_token') && typeof text === 'string');
  return Object.fromEntries(named) as Record<string, string>;
}

const NO_BYTES = new Uint8Array(0);

/** Reads the files that `fetchHead` fetched. */
export async function loadTokenizer({ folder, config }: Checkpoint): Promise<Tokenizer> {
  const path = join(folder, 'tokenizer.json');
  const json = await readJson(path);
  if (!json) {
    if (!existsSync(join(folder, 'tokenizer.model'))) throw broken(path, 'is missing');
    throw unsupported(
      folder,
      "has tokenizer.model but no tokenizer.json. Convert it with transformers' save_pretrained",
    );
  }
  const settings = (await readJson(join(folder, 'tokenizer_config.json'))) ?? {};
  const spelling = readSpelling(path, json.decoder);
  const named = [namedTokens(await readJson(join(folder, 'special_tokens_map.json'))), namedTokens(settings)] as const;
  const render = await loadTemplate(folder, settings, { ...named[0], ...named[1] });
  let vocabulary: Vocabulary;
  try {
    vocabulary = new LibraryTokenizer(json, settings);
  } catch (error) {
    throw broken(path, `is not a tokenizer that Sepal can read: ${messageOf(error)}`);
  }

  const added = vocabulary.get_added_tokens_decoder();
  const bytesOf = (id: number): Uint8Array => {
    const extra = added.get(id);
    if (extra) return extra.special ? NO_BYTES : Buffer.from(extra.content);
    // Many models have more rows than their tokenizer has tokens.
    return spelling.bytesOf(vocabulary.id_to_token(id) ?? '');
  };

  const idsOf = (names: (string | undefined)[]): number[] =>
    names.flatMap((name) => (name ? (vocabulary.token_to_id(name) ?? []) : []));
  const endTokenIds = [...config.endTokenIds, ...idsOf(named.flatMap((each) => [each.eos_token, each.eot_token]))];
  const namedIds = [...endTokenIds, ...idsOf(named.flatMap(Object.values))];
  // Made on first use, because it runs the template, and raw prompts must work whatever that does.
  let chat: ChatEncoder | undefined;

  return {
    endTokenIds,
    encode(prompt, { raw = false, addGenerationPrompt = true } = {}) {
      if (raw && typeof prompt !== 'string') throw invalid('A raw prompt', 'a string', prompt);
      const messages = typeof prompt === 'string' ? [{ role: 'user', content: prompt }] : prompt;
      const ids = raw
        ? vocabulary.encode(prompt as string, { add_special_tokens: true }).ids
        : (chat ??= new ChatEncoder(vocabulary, render, namedIds)).encode(messages, addGenerationPrompt);
      if (ids.length === 0) throw invalid('prompt', 'at least one token long', prompt);
      const stray = ids.find((id) => id >= config.vocabSize);
      if (stray !== undefined) {
        throw broken(
          path,
          `gives ${show(vocabulary.id_to_token(stray))} the id ${stray}, but "vocab_size" is ${config.vocabSize}`,
        );
      }
      return ids;
    },
    decoder: (promptIds) => streamDecoder(bytesOf, spelling.padsStart, promptIds),
    nameOf(id) {
      if (added.get(id)?.special) return added.get(id)!.content;
      return endTokenIds.includes(id) ? Buffer.from(bytesOf(id)).toString() : '';
    },
  };
}
