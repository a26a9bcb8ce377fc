import { show } from '../../errors.js';
import { isObject, unsupported } from '../checkpoint/files.js';
import { BYTE_CHARACTERS } from './byte-level.js';

export interface StreamDecoder {
  /** The text that this token completes. It is empty inside a character, and for a special token. */
  push(id: number): string;
  /** Ends the text. A character that was cut short becomes U+FFFD. */
  flush(): string;
}

const BYTE_OF = new Map(BYTE_CHARACTERS.map((character, byte) => [character, byte]));

/** The steps of a SentencePiece-style decoder. `Strip` and `Fuse` act only on the start of a whole text. */
const PIECE_STEPS = ['Metaspace', 'Replace', 'ByteFallback', 'Fuse', 'Strip'];

/** How a vocabulary spells bytes. */
interface Spelling {
  bytesOf(token: string): Uint8Array;
  /** Whether encoding puts a space before the text, which decoding takes off again. */
  readonly padsStart: boolean;
}

/** Reads the `decoder` of tokenizer.json. */
export function readSpelling(path: string, decoder: unknown): Spelling {
  const listed = isObject(decoder) && decoder.type === 'Sequence' ? [decoder.decoders].flat() : [decoder];
  const steps = listed.map((step) => (isObject(step) ? step : {}));
  const types = steps.map(({ type }) => type as string);
  if (types.join() === 'ByteLevel') {
    const bytesOf = (token: string): Uint8Array =>
      Uint8Array.from(Array.from(token).flatMap((character) => BYTE_OF.get(character) ?? [...Buffer.from(character)]));
    return { bytesOf, padsStart: false };
  }

  const spaces = steps.filter(({ type }) => type === 'Metaspace' || type === 'Replace');
  const { replacement, pattern, content = ' ', prepend_scheme: scheme, add_prefix_space: prefixed } = spaces[0] ?? {};
  const mark = isObject(pattern) ? pattern.String : replacement;
  if (
    spaces.length !== 1 ||
    typeof mark !== 'string' ||
    content !== ' ' ||
    !types.every((type) => PIECE_STEPS.includes(type))
  ) {
    throw unsupported(
      path,
      `has a "decoder" of ${show(types)}. Sepal reads byte-level and SentencePiece-style tokenizers`,
    );
  }
  const fallsBack = types.includes('ByteFallback');
  return {
    bytesOf: (token) =>
      fallsBack && /^<0x[0-9A-F]{2}>$/i.test(token)
        ? Buffer.from(token.slice(3, 5), 'hex')
        : Buffer.from(token.replaceAll(mark, ' ')),
    padsStart: types.includes('Metaspace')
      ? scheme !== 'never' && prefixed !== false
      : steps.some(({ type, start }) => type === 'Strip' && start !== 0),
  };
}

/** Turns each token into its bytes once, so a step's cost does not depend on what came before it. */
export function streamDecoder(
  bytesOf: (id: number) => Uint8Array,
  padsStart: boolean,
  promptIds: ArrayLike<number>,
): StreamDecoder {
  const utf8 = new TextDecoder('utf-8', { ignoreBOM: true });
  // Up to three of the prompt's last bytes may be the start of a character.
  let tail = Buffer.alloc(0);
  for (let index = promptIds.length - 1; index >= 0 && tail.length < 3; index--) {
    tail = Buffer.concat([bytesOf(promptIds[index]!), tail]);
  }
  utf8.decode(tail, { stream: true });

  let padded = padsStart && tail.length === 0;
  return {
    push(id) {
      const bytes = bytesOf(id);
      const skip = padded && bytes[0] === 0x20 ? 1 : 0;
      if (bytes.length > 0) padded = false;
      return utf8.decode(bytes.subarray(skip), { stream: true });
    },
    flush: () => utf8.decode(),
  };
}
