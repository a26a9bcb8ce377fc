import { checkAborted, TOKENIZER_FILES } from '../checkpoint/files.js';
import { fetchFiles } from '../hub/download.js';
import type { Checkpoint, FetchOptions } from '../types.js';

export async function fetchTokenizer({ folder, snapshot, gguf }: Checkpoint, options: FetchOptions): Promise<void> {
  checkAborted(options.signal);
  if (snapshot && !gguf) await fetchFiles(folder, snapshot, TOKENIZER_FILES, options);
}
