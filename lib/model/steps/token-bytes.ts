// A grammar needs the text of every token, and nothing else of the tokenizer.
import { join } from 'node:path';
import { isSepalError } from '../../errors.js';
import { broken, isObject, readJson } from '../checkpoint/files.js';
import type { TokenBytes } from '../grammar/match/constraint.js';
import { readSpelling } from '../text/decoder.js';
import { fetchTokenizer } from '../text/fetch.js';
import type { Checkpoint, FetchOptions } from '../types.js';

const NO_BYTES = new Uint8Array(0);

/** Without the tokenizer library, whose merges would take several times the time and memory. */
async function readTokenBytes({ folder, config }: Checkpoint): Promise<TokenBytes> {
  const path = join(folder, 'tokenizer.json');
  const { model, decoder, added_tokens: added } = (await readJson(path)) ?? {};
  const vocab = isObject(model) ? model.vocab : undefined;
  if (!vocab) throw broken(path, 'is missing, or has no vocabulary');
  const spelling = readSpelling(path, decoder);
  const texts = Array<Uint8Array>(config.vocabSize).fill(NO_BYTES);
  const set = (id: unknown, bytes: Uint8Array): unknown => texts[id as number] && (texts[id as number] = bytes);
  // A Unigram model lists its tokens in order, each with a score.
  if (Array.isArray(vocab)) vocab.forEach((entry: unknown, id) => set(id, spelling.bytesOf(String([entry].flat()[0]))));
  else for (const [token, id] of Object.entries(vocab)) set(id, spelling.bytesOf(token));
  for (const { id, content, special } of [added].flat().filter(isObject)) {
    set(id, special ? NO_BYTES : Buffer.from(String(content)));
  }
  const offsets = new Uint32Array(new SharedArrayBuffer(4 * (texts.length + 1)));
  texts.forEach(({ length }, id) => (offsets[id + 1] = offsets[id]! + length));
  const bytes = new Uint8Array(new SharedArrayBuffer(offsets.at(-1)!));
  texts.forEach((text, id) => bytes.set(text, offsets[id]));
  return { bytes, offsets };
}

/** In shared memory. A model that has no usable tokenizer can still serve blocks, so it gives the reason instead. */
export async function loadTokenBytes(checkpoint: Checkpoint, options: FetchOptions): Promise<TokenBytes | string> {
  try {
    const vocabulary = await fetchTokenizer(checkpoint, options);
    if (!vocabulary) return await readTokenBytes(checkpoint);
    vocabulary.free();
    return { bytes: vocabulary.table.bytes, offsets: vocabulary.table.offsets };
  } catch (error) {
    if (isSepalError(error) && ['BAD_CHECKPOINT', 'UNSUPPORTED_MODEL'].includes(error.code)) return error.message;
    throw error;
  }
}
