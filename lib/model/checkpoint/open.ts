import { checkSignal } from '../../async.js';
import { invalid } from '../../errors.js';
import { openGguf } from '../gguf/open.js';
import { sha256 } from '../hub/hashes.js';
import { fileHash, findSource, type Source, type SourceOptions } from '../hub/source.js';
import type { Checkpoint, FetchOptions } from '../types.js';
import { readConfig } from './config.js';
import { checkAborted } from './files.js';
import { readSamplingDefaults } from './sampling.js';
import { readShards } from './shards.js';
import { readHeader } from './tensors.js';

/** Opens `tiny`, a path or a name on the hub, tried in that order. It downloads no weights. */
export async function openCheckpoint(model: string, options: SourceOptions = {}): Promise<Checkpoint> {
  if (typeof model !== 'string' || model === '')
    throw invalid('model', 'a GGUF file, a folder, a name on the hub or "tiny"', model);
  checkSignal(options.signal);
  checkAborted(options.signal);
  const source = await findSource(model, options);
  if (source.ggufFiles) return openGguf(model, source, options);
  const config = await readConfig(source.folder);
  const samplingDefaults = await readSamplingDefaults(source.folder);
  const hashes = await shardHashes(source, options);
  // A derived number may differ in its last bit from one JavaScript engine to the next.
  const text = JSON.stringify([config, hashes.sort()], (_, value) =>
    typeof value === 'number' ? value.toPrecision(12) : value,
  );
  return { name: model, ...source, identity: sha256(text), config, samplingDefaults };
}

async function shardHashes(source: Source, options: FetchOptions): Promise<string[]> {
  const { files } = await readShards(source);
  // Hashing takes long, so find a missing or truncated shard first.
  if (!source.snapshot) for (const file of files) await readHeader(source, file);
  const hashes = [];
  for (const file of files) hashes.push(await fileHash(source, file, options));
  return hashes;
}
