import { join } from 'node:path';
import { checkSignal } from '../../async.js';
import { invalid } from '../../errors.js';
import type { Checkpoint, FetchOptions } from '../types.js';
import { readConfig } from './config.js';
import { fetchFiles } from '../hub/download.js';
import { broken, checkAborted } from './files.js';
import { hashFile, sha256 } from '../hub/hashes.js';
import { readHeader } from './safetensors.js';
import { readSamplingDefaults } from './sampling.js';
import { readShards } from './shards.js';
import { findSource, type Source, type SourceOptions } from '../hub/source.js';

/** Opens `tiny`, a folder or a name on the hub, tried in that order. It downloads no weights. */
export async function openCheckpoint(model: string, options: SourceOptions = {}): Promise<Checkpoint> {
  if (typeof model !== 'string' || model === '') throw invalid('model', 'a folder, a name on the hub or "tiny"', model);
  checkSignal(options.signal);
  checkAborted(options.signal);
  const source = await findSource(model, options);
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
  const { folder, snapshot } = source;
  const { files } = await readShards(source);
  // Hashing takes long, so find a missing or truncated shard first.
  if (!snapshot) for (const file of files) await readHeader(join(folder, file));

  const hashes = [];
  for (const file of files) {
    const listed = snapshot?.files.find(({ name }) => name === file)?.hash;
    if (snapshot && !listed) throw broken(snapshot.repository, `lacks ${file}, which its index names`);
    // The hub lists no SHA-256 for a shard that is small enough to be kept in Git itself.
    if (snapshot && listed?.length !== 64) await fetchFiles(folder, snapshot, [file], options);
    hashes.push(listed?.length === 64 ? listed : await hashFile(join(folder, file), options.signal));
  }
  return hashes;
}
