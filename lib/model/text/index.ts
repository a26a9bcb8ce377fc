import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { Tokenizer as LibraryTokenizer } from '@huggingface/tokenizers';
import { invalid, messageOf, show } from '../../errors.js';
import { broken, readJson, unsupported } from '../checkpoint/files.js';
import type { ChatMessage, Checkpoint } from '../types.js';
import { readSpelling, type StreamDecoder, streamDecoder } from './decoder.js';
import { loadTemplate } from './template.js';

interface Tokenizer {
  /** A string is one user message, unless `raw` is set. It blocks the thread, so the caller checks shape and size. */
  encode(prompt: string | readonly ChatMessage[], options?: { readonly raw?: boolean | undefined }): number[];
  /** Streams the text that follows `promptIds`. */
  decoder(promptIds: ArrayLike<number>): StreamDecoder;
}

/** What is used of the library, whose own declarations do not resolve under Node's module rules. */
interface Vocabulary {
  encode(text: string, options: { add_special_tokens: boolean }): { ids: number[] };
  id_to_token(id: number): string | undefined;
  get_added_tokens_decoder(): Map<number, { content: string; special: boolean }>;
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
  const render = await loadTemplate(folder, settings);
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

  return {
    encode(prompt, { raw = false } = {}) {
      if (raw && typeof prompt !== 'string') throw invalid('A raw prompt', 'a string', prompt);
      const messages = typeof prompt === 'string' ? [{ role: 'user', content: prompt }] : prompt;
      const text = raw ? (prompt as string) : render(messages);
      // A template writes the start-of-text token itself.
      const { ids } = vocabulary.encode(text, { add_special_tokens: raw });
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
  };
}
