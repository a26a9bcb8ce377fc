import { existsSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { getHFHubCachePath, getRepoFolderName } from '@huggingface/hub';
import { noop } from '../../async.js';
import { invalid, type SepalError } from '../../errors.js';
import type { Checkpoint, FetchOptions, HubSnapshot } from '../types.js';
import { CONFIG_FILES } from '../checkpoint/config.js';
import { fetchFiles } from './download.js';
import { replaceFile, unwritable } from '../checkpoint/files.js';
import { expandHome } from './hub-settings.js';
import { Hub, isCommit } from './hub.js';
import { checkHasWeights, INDEX_FILE, isFileName, readShards } from '../checkpoint/shards.js';

/** Finds a revision's folder in the cache and fills it with the small files. The hub is asked only for what is not cached. */
export async function openSnapshot(
  repository: string,
  revision: string,
  options: FetchOptions,
): Promise<Pick<Checkpoint, 'folder' | 'snapshot'>> {
  if (typeof revision !== 'string' || !revision.split('/').every(isFileName)) {
    throw invalid('revision', 'a branch, a tag or a commit', revision);
  }
  const root = resolve(expandHome(getHFHubCachePath()), getRepoFolderName({ type: 'model', name: repository }));
  const refPath = join(root, 'refs', revision);
  const folderOf = (commit: string): string => join(root, 'snapshots', commit);
  // The listing has the hashes of shards that this machine never fetches. Python's client ignores the folder.
  const listingPath = (commit: string): string => join(root, '.sepal', `${commit}.json`);

  const ref = isCommit(revision) ? revision : (await readFile(refPath, 'utf8').catch(noop))?.trim();
  const cached = ref && isCommit(ref) ? ref : undefined;
  const known = cached === undefined ? undefined : await readListing(listingPath(cached));
  let snapshot;
  try {
    await using hub = new Hub(repository, options.signal);
    const onRetry = (notice: string): void =>
      options.onProgress?.({ file: repository, doneBytes: 0, totalBytes: 0, notice });
    snapshot = known ?? (await hub.list(revision, onRetry));
  } catch (error) {
    // A snapshot that Python downloaded has no listing, and is a folder like any other.
    const away = ['HUB_UNREACHABLE', 'HUB_DENIED'].includes((error as SepalError).code);
    if (away && cached && (await isWhole(folderOf(cached)))) return { folder: folderOf(cached) };
    throw error;
  }

  const folder = folderOf(snapshot.commit);
  const names = snapshot.files.map(({ name }) => name);
  checkHasWeights(repository, names);
  await fetchFiles(folder, snapshot, [...CONFIG_FILES, INDEX_FILE], options);
  if (known) return { folder, snapshot };
  try {
    // Last, because Python's client takes a ref without a snapshot for a damaged cache.
    await replaceFile(listingPath(snapshot.commit), JSON.stringify(snapshot));
    if (!isCommit(revision)) await replaceFile(refPath, snapshot.commit);
  } catch (error) {
    if (cached !== snapshot.commit) throw unwritable(root, error); // A full cache may be read-only.
  }
  return { folder, snapshot };
}

const readListing = (path: string): Promise<HubSnapshot | undefined> =>
  readFile(path, 'utf8').then(JSON.parse).catch(noop);

async function isWhole(folder: string): Promise<boolean> {
  const { files } = await readShards({ folder });
  return ['config.json', ...files].every((name) => existsSync(join(folder, name)));
}
