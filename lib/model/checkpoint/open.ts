import { readdir, stat } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import { checkSignal, noop } from '../../async.js';
import { invalid, SepalError } from '../../errors.js';
import type { Checkpoint, FetchOptions } from '../types.js';
import { readConfig, USE_ORIGINAL } from './config.js';
import { fetchFiles } from '../hub/download.js';
import { broken, checkAborted, unreadable, unsupported } from './files.js';
import { hashFile, sha256 } from '../hub/hashes.js';
import { readHeader } from './safetensors.js';
import { readSamplingDefaults } from './sampling.js';
import { checkHasWeights, readShards } from './shards.js';
import { openSnapshot } from '../hub/snapshot.js';
import { tinyFolder } from './tiny.js';

interface OpenOptions extends FetchOptions {
  /** A branch, tag or commit on the hub. */
  readonly revision?: string | undefined;
}

type Source = Pick<Checkpoint, 'folder' | 'snapshot'>;

/** Opens `tiny`, a folder or a name on the hub, tried in that order. It downloads no weights. */
export async function openCheckpoint(model: string, options: OpenOptions = {}): Promise<Checkpoint> {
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

async function findSource(model: string, options: OpenOptions): Promise<Source> {
  const entry = model === 'tiny' ? undefined : await stat(model).catch(noop);
  if (model !== 'tiny' && !entry) {
    if (/^(\w[\w.-]*\/)?\w[\w.-]*$/.test(model)) return openSnapshot(model, options.revision ?? 'main', options);
    throw new SepalError(
      'MODEL_NOT_FOUND',
      `There is no folder ${resolve(model)}, and a name on the hub looks like OWNER/NAME`,
    );
  }
  if (options.revision !== undefined)
    throw invalid('revision', `left out for ${model}, which is not on the hub`, options.revision);
  if (!entry) return { folder: await tinyFolder() };

  const folder = resolve(model);
  if (!entry.isDirectory()) {
    if (/\.gguf$/i.test(model)) throw unsupported(folder, `is a GGUF file. ${USE_ORIGINAL}`);
    throw new SepalError('MODEL_NOT_FOUND', `${folder} is a file. Give the model's folder, such as ${dirname(folder)}`);
  }
  checkHasWeights(folder, await readdir(folder).catch((error) => Promise.reject(unreadable(folder, error))));
  return { folder };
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
