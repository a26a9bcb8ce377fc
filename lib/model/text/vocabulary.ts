// What is needed of a tokenizer, whether it comes from tokenizer.json or from a GGUF.
import type { ChatTemplates } from './template.js';

/** Enough to turn ids into text. */
export interface Tokens {
  /** Those that are looked for by their names. Special ones are never shown. */
  readonly added: ReadonlyMap<number, { readonly content: string; readonly special: boolean }>;
  readonly endTokenIds: readonly number[];
  /** Whether encoding puts a space before the text. */
  readonly padsStart: boolean;
  /** Empty for a special token, and for an id past the last token: many models have more rows than tokens. */
  readonly bytesOf: (id: number) => Uint8Array;
}

/** Tokens as plain data, which can go to another thread. */
export interface TokenTable extends Omit<Tokens, 'bytesOf'> {
  /** The text of every token, one after another: that of `id` is from `offsets[id]` to `offsets[id + 1]`. */
  readonly bytes: Uint8Array;
  readonly offsets: Uint32Array;
}

export const tokensOf = ({ added, endTokenIds, padsStart, bytes, offsets }: TokenTable): Tokens => ({
  added,
  endTokenIds,
  padsStart,
  bytesOf: (id) => bytes.subarray(offsets[id] ?? 0, offsets[id + 1] ?? 0),
});

export function tableOf({ added, endTokenIds, padsStart, bytesOf }: Tokens, size: number): TokenTable {
  const texts = Array.from({ length: size }, (_, id) => bytesOf(id));
  const offsets = new Uint32Array(size + 1);
  texts.forEach(({ length }, id) => (offsets[id + 1] = offsets[id]! + length));
  return { added, endTokenIds, padsStart, bytes: Buffer.concat(texts), offsets };
}

export interface Vocabulary extends Tokens {
  /** The file that errors name. */
  readonly path: string;
  /** These are control tokens whether or not they are marked special. */
  readonly namedIds: readonly number[];
  readonly unknownIds: readonly number[];
  readonly templates: ChatTemplates;
  /** With the tokens that the tokenizer puts around a text. Each of these three may give up past `maxTokens`. */
  encodeRaw(text: string, maxTokens: number): number[];
  /** Adds no token. */
  encode(text: string, maxTokens: number): number[];
  /** Finds control tokens in `escaped`, and encodes what is between them, once restored, as text that has none. */
  encodeEscaped(
    escaped: string,
    restore: (section: string) => string,
    isControl: (id: number) => boolean,
    maxTokens: number,
  ): number[];
  /** Adds to a conversation what its template may have left out. */
  frame?(ids: number[], isWhole: boolean): number[];
}
