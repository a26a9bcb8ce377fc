import { describeHead } from '../checkpoint/parts.js';
import type { NativeModel } from '../engine/model.js';
import { fetchSpans } from '../hub/spans.js';
import type { LoadOptions } from '../options.js';
import type { Checkpoint } from '../types.js';
import type { StoredEmbeddings } from './protocol.js';

export async function loadOutputHead(checkpoint: Checkpoint, options: LoadOptions): Promise<NativeModel> {
  const { NativeModel } = await import('../engine/model.js');
  return NativeModel.load(describeHead(checkpoint, options.weights), options);
}

/** Gets the table onto the disk, and says where it is. */
export async function fetchEmbeddings(checkpoint: Checkpoint, options: LoadOptions): Promise<StoredEmbeddings> {
  const stored = await describeHead(checkpoint, options.weights).embeddings(options);
  const [place] = await fetchSpans(checkpoint, [stored], options);
  return { ...stored, ...place! };
}
