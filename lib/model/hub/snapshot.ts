import { existsSync } from 'node:fs';
import { mkdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { noop } from '../../async.js';
import { invalid, type SepalError } from '../../errors.js';
import type { FetchOptions, HubSnapshot } from '../types.js';
import { CONFIG_FILES } from '../checkpoint/config.js';
import { fetchFiles } from './download.js';
import { replaceFile, unwritable } from '../checkpoint/files.js';
import { chooseGguf, isModelGguf } from './gguf-names.js';
import { repositoryCache } from './hub-settings.js';
import { Hub, isCommit } from './hub.js';
import { openFolder } from './local.js';
import type { Source } from './source.js';
import { checkHasWeights, hasSafetensors, INDEX_FILE, isFileName, readShards } from '../checkpoint/shards.js';

/** Subfolders are listed only when a GGUF model is looked for. */
type Listing = HubSnapshot & { readonly recursive?: boolean };

/** Finds a revision's folder in the cache and fills it with the small files. The hub is asked only for what is not cached. */
export async function openSnapshot(
  repository: string,
  quant: string | undefined,
  revision: string,
  options: FetchOptions,
): Promise<Source> {
  if (typeof revision !== 'string' || !revision.split('/').every(isFileName)) {
    throw invalid('revision', 'a branch, a tag or a commit', revision);
  }
  const root = repositoryCache(repository);
  const refPath = join(root, 'refs', revision);
  const folderOf = (commit: string): string => join(root, 'snapshots', commit);
  // The listing has the hashes of shards that this machine never fetches. Python's client ignores the folder.
  const listingPath = (commit: string): string => join(root, '.sepal', `${commit}.json`);

  const ref = isCommit(revision) ? revision : (await readFile(refPath, 'utf8').catch(noop))?.trim();
  const cached = ref && isCommit(ref) ? ref : undefined;
  const known = cached === undefined ? undefined : await readListing(listingPath(cached));
  const namesIn = ({ files }: Listing): string[] => files.map(({ name }) => name);
  const takesSafetensors = (listing: Listing): boolean => quant === undefined && hasSafetensors(namesIn(listing));
  let listing: Listing;
  try {
    await using hub = new Hub(repository, options.signal);
    const onRetry = (notice: string): void =>
      options.onProgress?.({ file: repository, doneBytes: 0, totalBytes: 0, notice });
    listing = known ?? (await hub.list(revision, false, onRetry));
    if (!listing.recursive && !takesSafetensors(listing)) {
      listing = { ...(await hub.list(listing.commit, true, onRetry)), recursive: true };
    }
  } catch (error) {
    // A snapshot that Python downloaded has no listing, and is a folder like any other.
    const away = ['HUB_UNREACHABLE', 'HUB_DENIED'].includes((error as SepalError).code);
    const local = away && cached ? await openFolder(folderOf(cached), quant).catch(noop) : undefined;
    if (local && (local.ggufFiles || (await isWhole(local.folder)))) return local;
    throw error;
  }

  const snapshot = { repository, commit: listing.commit, files: listing.files };
  const folder = folderOf(snapshot.commit);
  const names = namesIn(listing);
  let source: Source = { folder, snapshot };
  if (quant === undefined && (hasSafetensors(names) || !names.some(isModelGguf))) {
    checkHasWeights(repository, names);
    await fetchFiles(folder, snapshot, [...CONFIG_FILES, INDEX_FILE], options);
  } else source = { ...source, ggufFiles: chooseGguf(repository, names, quant) };
  if (listing === known) return source;
  try {
    // The ref is last, because Python's client takes a ref without a snapshot for a damaged cache.
    await mkdir(folder, { recursive: true });
    await replaceFile(listingPath(snapshot.commit), JSON.stringify(listing));
    if (!isCommit(revision)) await replaceFile(refPath, snapshot.commit);
  } catch (error) {
    if (cached !== snapshot.commit) throw unwritable(root, error); // A full cache may be read-only.
  }
  return source;
}

const readListing = (path: string): Promise<Listing | undefined> => readFile(path, 'utf8').then(JSON.parse).catch(noop);

async function isWhole(folder: string): Promise<boolean> {
  const { files } = await readShards({ folder });
  return ['config.json', ...files].every((name) => existsSync(join(folder, name)));
}
