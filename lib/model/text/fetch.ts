import { open } from 'node:fs/promises';
import { join } from 'node:path';
import { broken, checkAborted, TOKENIZER_FILES, unsupported } from '../checkpoint/files.js';
import type { NativeVocabulary } from '../engine/vocabulary.js';
import type { GgufFiles } from '../gguf/types.js';
import { fetchFiles } from '../hub/download.js';
import { fetchStart } from '../hub/spans.js';
import type { Checkpoint, FetchOptions } from '../types.js';

export function hasTokenizer({ keys }: GgufFiles): boolean {
  const kind = keys['tokenizer.ggml.model']?.value ?? 'none';
  return kind !== 'none' && kind !== 'no_vocab';
}

/** Padded with zeros: a file without tensors may end before its header's padding does. */
export async function readStart(path: string, bytes: number): Promise<Buffer> {
  await using handle = await open(path);
  return (await handle.read(Buffer.alloc(bytes), 0, bytes, 0)).buffer;
}

/** Gets a tokenizer's files onto the disk. A GGUF's is loaded too, and the caller frees it. */
export async function fetchTokenizer(
  checkpoint: Checkpoint,
  options: FetchOptions,
): Promise<NativeVocabulary | undefined> {
  const { folder, snapshot, gguf } = checkpoint;
  checkAborted(options.signal);
  if (!gguf) {
    if (snapshot) await fetchFiles(folder, snapshot, TOKENIZER_FILES, options);
    return undefined;
  }
  const { file, bytes } = gguf.header;
  const path = join(folder, file);
  if (!hasTokenizer(gguf)) throw unsupported(path, 'has no tokenizer, so it can serve blocks but take no prompts');
  const { NativeVocabulary } = await import('../engine/vocabulary.js');
  const header = await readStart(await fetchStart(checkpoint, file, bytes, options), bytes).catch((error: Error) => {
    throw broken(path, `cannot be read: ${error.message}`);
  });
  const vocabulary = NativeVocabulary.load(header);
  if (!vocabulary) throw broken(path, 'has changed since it was opened: its tokenizer no longer loads');
  return vocabulary;
}
