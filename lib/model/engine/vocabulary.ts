// libllama's tokenizer. It only reads its vocabulary, so threads can share one.
import { gguf, parseHeader } from './header.js';
import { bind, koffi, type Pointer } from './library.js';
import { library, llama, type ModelPointer, newModel } from './llama.js';
import { returnFreedPages } from './pages.js';

type VocabPointer = Pointer<'vocab'>;

const c = bind(library, 'llama_', {
  model_get_vocab: 'model > vocab',
  vocab_n_tokens: 'vocab > int',
  vocab_get_text: 'vocab int > str',
  vocab_get_attr: 'vocab int > int',
  vocab_is_eog: 'vocab int > bool',
  vocab_bos: 'vocab > int',
  vocab_eos: 'vocab > int',
  vocab_get_add_bos: 'vocab > bool',
  vocab_get_suppress_tokens: 'vocab data > address',
  tokenize: 'vocab data int data int bool bool > int',
  token_to_piece: 'vocab int data int int bool > int',
});

const Attribute = { UNKNOWN: 1, CONTROL: 8, USER_DEFINED: 16, RSTRIP: 256 } as const;

/** A token that is looked for by its name, before the text is cut into words. */
export interface NamedToken {
  readonly content: string;
  /** It is never shown. */
  readonly special: boolean;
  readonly isUnknown: boolean;
  /** It swallows the white space after it. */
  readonly trims: boolean;
}

/** What threads need to know of a vocabulary. Only `pointer` leads to native memory. */
export interface VocabularyTable {
  readonly pointer: VocabPointer;
  /** The text of every token, one after another: that of `id` is from `offsets[id]` to `offsets[id + 1]`. */
  readonly bytes: Uint8Array;
  readonly offsets: Uint32Array;
  readonly added: ReadonlyMap<number, NamedToken>;
  readonly endTokenIds: readonly number[];
  readonly suppressedIds: readonly number[];
  /** The ids that are put before and after every prompt: one or none. */
  readonly before: readonly number[];
  readonly after: readonly number[];
  readonly names: Readonly<Record<'bos_token' | 'eos_token', string>>;
  /** Whether a space is put before a text. */
  readonly padsStart: boolean;
}

/** The names of control tokens stay text. A long text can overflow the stack, and takes quadratic time. */
export function tokenize(vocab: VocabPointer, text: Uint8Array, addsEnds = false): number[] {
  for (let room = text.length + 8; ;) {
    const ids = new Int32Array(room);
    const count = c.tokenize(vocab, text, text.length, ids, room, addsEnds, false);
    if (count >= 0) return Array.from(ids.subarray(0, count));
    room = -count;
  }
}

function readTexts(vocab: VocabPointer, count: number): Pick<VocabularyTable, 'bytes' | 'offsets'> {
  const offsets = new Uint32Array(new SharedArrayBuffer(4 * (count + 1)));
  // With no room, it gives the length negated.
  for (let id = 0; id < count; id++) offsets[id + 1] = offsets[id]! - c.token_to_piece(vocab, id, null, 0, 0, false);
  const bytes = new Uint8Array(new SharedArrayBuffer(offsets[count]!));
  const start = koffi.address(bytes);
  for (let id = 0; id < count; id++) {
    c.token_to_piece(vocab, id, start + BigInt(offsets[id]!), offsets[id + 1]! - offsets[id]!, 0, false);
  }
  return { bytes, offsets };
}

function readTable(vocab: VocabPointer): VocabularyTable {
  const count = c.vocab_n_tokens(vocab);
  const added = new Map<number, NamedToken>();
  const endTokenIds: number[] = [];
  for (let id = 0; id < count; id++) {
    if (c.vocab_is_eog(vocab, id)) endTokenIds.push(id);
    const attributes = c.vocab_get_attr(vocab, id);
    const has = (mask: number): boolean => (attributes & mask) !== 0;
    const special = has(Attribute.CONTROL | Attribute.UNKNOWN);
    if (!special && !has(Attribute.USER_DEFINED)) continue;
    const content = c.vocab_get_text(vocab, id);
    added.set(id, { content, special, isUnknown: has(Attribute.UNKNOWN), trims: has(Attribute.RSTRIP) });
  }
  const length = new Int32Array(1);
  const suppressed = c.vocab_get_suppress_tokens(vocab, length);
  const after = tokenize(vocab, Buffer.alloc(1).subarray(0, 0), true);
  const before = after.splice(0, c.vocab_get_add_bos(vocab) ? 1 : 0);
  const nameOf = (id: number): string => (id < 0 ? '' : c.vocab_get_text(vocab, id));
  const { bytes, offsets } = readTexts(vocab, count);
  const [first = count] = tokenize(vocab, Buffer.from('a'));
  return {
    pointer: vocab,
    bytes,
    offsets,
    added,
    endTokenIds,
    suppressedIds: Array.from({ length: length[0]! }, (_, i) => koffi.decode(suppressed, 4 * i, 'int32') as number),
    before,
    after,
    names: { bos_token: nameOf(c.vocab_bos(vocab)), eos_token: nameOf(c.vocab_eos(vocab)) },
    padsStart: bytes[offsets[first]!] === 0x20,
  };
}

/** The owner of a vocabulary's native memory. */
export class NativeVocabulary {
  readonly table: VocabularyTable;
  readonly #model: ModelPointer;

  /** Undefined if libllama refuses. A damaged vocabulary can also end the process, so the inspector tries it first. */
  static load(headerBytes: Uint8Array): NativeVocabulary | undefined {
    const header = parseHeader(headerBytes);
    if (!header) return undefined;
    const model = newModel(header, { vocab_only: true, devices: new BigUint64Array(1) }, () => {});
    gguf.free(header);
    return model ? new NativeVocabulary(model) : undefined;
  }

  private constructor(model: ModelPointer) {
    this.#model = model;
    this.table = readTable(c.model_get_vocab(model));
  }

  /** Once, after the threads that tokenize have exited. */
  free(): void {
    llama.model_free(this.#model);
    returnFreedPages();
  }
}
