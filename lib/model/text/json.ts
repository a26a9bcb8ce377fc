// The tokenizer of a safetensors checkpoint.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { Tokenizer as LibraryTokenizer } from '@huggingface/tokenizers';
import { messageOf } from '../../errors.js';
import { broken, isObject, type JsonObject, readJson, unsupported } from '../checkpoint/files.js';
import type { Checkpoint } from '../types.js';
import { readSpelling } from './decoder.js';
import { loadTemplates } from './template.js';
import type { Vocabulary } from './vocabulary.js';

/** What is used of the tokenizer library, whose own declarations do not resolve under Node's module rules. */
interface Library {
  encode(text: string, options: { add_special_tokens: boolean }): { ids: number[] };
  id_to_token(id: number): string | undefined;
  token_to_id(token: string): number | undefined;
  get_added_tokens_decoder(): Map<number, { content: string; special: boolean }>;
  /** Cuts the text between added tokens into words. */
  pre_tokenizer: ((text: string, options: object) => string[]) | null;
  model: {
    /** Cuts words into tokens. */
    encode: (words: string[]) => string[];
    unk_token?: string | undefined;
  };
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

/** Reads the files that `fetchTokenizer` fetched. */
export async function readJsonVocabulary({ folder, config }: Checkpoint): Promise<Vocabulary> {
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
  const templates = await loadTemplates(folder, settings, { ...named[0], ...named[1] });
  let library: Library;
  try {
    library = new LibraryTokenizer(json, settings);
  } catch (error) {
    throw broken(path, `is not a tokenizer that Sepal can read: ${messageOf(error)}`);
  }

  const added = library.get_added_tokens_decoder();
  const bytesOf = (id: number): Uint8Array => {
    const extra = added.get(id);
    if (extra) return extra.special ? NO_BYTES : Buffer.from(extra.content);
    return spelling.bytesOf(library.id_to_token(id) ?? '');
  };

  const idsOf = (names: (string | undefined)[]): number[] =>
    names.flatMap((name) => (name ? (library.token_to_id(name) ?? []) : []));
  const endTokenIds = [...config.endTokenIds, ...idsOf(named.flatMap((each) => [each.eos_token, each.eot_token]))];
  const namedIds = [...endTokenIds, ...idsOf(named.flatMap(Object.values))];
  const encode = (text: string): number[] => library.encode(text, { add_special_tokens: false }).ids;

  return {
    path,
    added,
    endTokenIds,
    namedIds,
    unknownIds: idsOf([library.model.unk_token]),
    padsStart: spelling.padsStart,
    bytesOf,
    templates,
    encode,
    encodeRaw: (text) => library.encode(text, { add_special_tokens: true }).ids,
    // The characters go back after the tokenizer has looked for added tokens, and before it cuts words.
    encodeEscaped(escaped, restore, isControl) {
      const { pre_tokenizer: cutWords, model } = library;
      const { encode: cutTokens } = model;
      library.pre_tokenizer = (section, options): string[] =>
        cutWords ? cutWords(restore(section), options) : [restore(section)];
      // A SentencePiece vocabulary holds its control tokens, so merging characters can arrive at one.
      model.encode = (words): string[] =>
        cutTokens
          .call(model, words)
          .flatMap((token) => (idsOf([token]).some(isControl) ? cutTokens.call(model, Array.from(token)) : token));
      try {
        return encode(escaped);
      } finally {
        library.pre_tokenizer = cutWords;
        model.encode = cutTokens;
      }
    },
  };
}
