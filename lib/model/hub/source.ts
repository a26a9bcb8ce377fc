import { stat } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import { noop } from '../../async.js';
import { invalid, SepalError } from '../../errors.js';
import type { FetchOptions, HubFile, HubSnapshot } from '../types.js';
import { broken, unreadable } from '../checkpoint/files.js';
import { tinyFolder } from '../checkpoint/tiny.js';
import { fetchFiles } from './download.js';
import { isGgufName, quantOf } from './gguf-names.js';
import { hashFile } from './hashes.js';
import { openFile, openFolder } from './local.js';
import { openSnapshot } from './snapshot.js';
import { sepalCache } from './store.js';

/** Where a model's files are. It is plain data, and can be sent to a thread. */
export interface Source {
  readonly folder: string;
  /** Where the files that `folder` lacks come from. */
  readonly snapshot?: HubSnapshot | undefined;
  /** The parts in order, relative to `folder`. Undefined for safetensors. */
  readonly ggufFiles?: readonly string[] | undefined;
}

export interface SourceOptions extends FetchOptions {
  /** A branch, tag or commit on the hub. */
  readonly revision?: string | undefined;
}

/** Finds `tiny`, a path or a name on the hub, tried in that order. It downloads no weights. */
export async function findSource(model: string, options: SourceOptions = {}): Promise<Source> {
  const exists = model === 'tiny' || (await stat(model).catch(noop));
  const [, name = model, quant] = exists ? [] : (/^(.+):([\w.-]+)$/.exec(model) ?? []);
  const entry = model === 'tiny' ? undefined : await stat(name).catch(noop);
  if (model !== 'tiny' && !(exists || entry?.isDirectory())) {
    // Repositories do have names that end in ".gguf", but only under an owner.
    const isName = /^(\w[\w.-]*\/)?\w[\w.-]*$/.test(name) && (name.includes('/') || !isGgufName(name));
    if (isName) return openSnapshot(name, quant, options.revision ?? 'main', options);
    throw new SepalError(
      'MODEL_NOT_FOUND',
      `There is no folder or file ${resolve(model)}, and a name on the hub looks like OWNER/NAME or OWNER/NAME:QUANT`,
    );
  }
  if (options.revision !== undefined)
    throw invalid('revision', `left out for ${model}, which is not on the hub`, options.revision);
  if (!entry) return { folder: await tinyFolder() };
  return entry.isDirectory() ? openFolder(resolve(name), quant) : openFile(resolve(name), entry.isFile());
}

/** The model's name in the store. It is the same however the user spelt a path or a quantisation. */
export function storeName({ folder, snapshot, ggufFiles: [first] = [] }: Source): string {
  if (snapshot) return first ? `${snapshot.repository}:${quantOf(first)}` : snapshot.repository;
  return dirname(folder) === sepalCache() ? 'tiny' : join(folder, first ?? '');
}

export function listedFile({ repository, files }: HubSnapshot, file: string): HubFile {
  const listed = files.find(({ name }) => name === file);
  if (!listed) throw broken(repository, `lacks ${file}`);
  return listed;
}

/** A file's SHA-256. */
export async function fileHash(
  { folder, snapshot }: Source,
  file: string,
  options: FetchOptions = {},
): Promise<string> {
  if (snapshot) {
    const { hash } = listedFile(snapshot, file);
    if (hash.length === 64) return hash;
    // The hub lists no SHA-256 for a file that is small enough to be kept in Git itself.
    await fetchFiles(folder, snapshot, [file], options);
  }
  return hashFile(join(folder, file), options.signal);
}

export async function fileBytes({ folder, snapshot }: Source, file: string): Promise<number> {
  if (snapshot) return listedFile(snapshot, file).bytes;
  const path = join(folder, file);
  return (await stat(path).catch((error) => Promise.reject(unreadable(path, error)))).size;
}
