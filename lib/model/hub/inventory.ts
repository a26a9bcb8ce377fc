// What Sepal has put in its cache folder, in any version of its store.
import { existsSync } from 'node:fs';
import { lstat, readdir, readFile, rm } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { noop } from '../../async.js';
import { messageOf, SepalError } from '../../errors.js';
import { isMissing, unwritable } from '../checkpoint/files.js';
import { repositoryCache } from './hub-settings.js';
import { sepalCache, STORE_VERSION } from './store.js';

export interface Stored {
  /** Null for what belongs to no one model. */
  readonly model: string | null;
  /** `downloaded`, `converted`, `drafts`, `seeded`, `hashes`, or `format N` for another version of the store. */
  readonly kind: string;
  readonly bytes: number;
  readonly folder: string;
}

const KINDS = ['downloaded', 'converted'];
const OWN_FOLDER = /^(?:store-(\d+)|tiny-\d+(?:\.\w+)?|hashes)$/;

async function namesIn(folder: string): Promise<string[]> {
  try {
    return (await readdir(folder)).sort();
  } catch (error) {
    if (isMissing(error) || (error as NodeJS.ErrnoException).code === 'ENOTDIR') return [];
    throw new SepalError('CACHE_FAILED', `Cannot read the cache in ${folder}: ${messageOf(error)}`, { cause: error });
  }
}

/** A running node may rename a file meanwhile. */
async function bytesIn(path: string): Promise<number> {
  const stats = await lstat(path).catch(noop);
  if (!stats?.isDirectory()) return stats?.size ?? 0;
  const sizes = await Promise.all((await namesIn(path)).map((name) => bytesIn(join(path, name))));
  return sizes.reduce((sum, bytes) => sum + bytes, 0);
}

/** Each entry comes with the folder that goes when its model is removed. */
async function findAll(): Promise<{ entry: Stored; root: string }[]> {
  const found: { entry: Stored; root: string }[] = [];
  const add = async (model: string | null, kind: string, root: string, folder = root): Promise<void> => {
    const bytes = await bytesIn(folder);
    if (bytes > 0) found.push({ entry: { model, kind, bytes, folder }, root });
  };
  for (const name of await namesIn(sepalCache())) {
    const [isOwn, version] = OWN_FOLDER.exec(name) ?? [];
    const top = join(sepalCache(), name);
    if (!isOwn) continue;
    if (name === 'hashes') await add(null, 'hashes', top);
    else if (version === undefined) await add('tiny', 'seeded', top);
    else {
      for (const child of await namesIn(top)) {
        const root = join(top, child);
        const model = await readFile(join(root, 'name'), 'utf8').catch(() => null);
        if (Number(version) !== STORE_VERSION) await add(model, `format ${version}`, root);
        else if (child === 'drafts') await add(null, 'drafts', root);
        else for (const kind of KINDS) await add(model, kind, root, join(root, kind));
      }
    }
  }
  return found;
}

export const listStored = async (): Promise<Stored[]> => (await findAll()).map(({ entry }) => entry);

/** A repository's name stands for all its quantisations, and a path may be relative. */
function isNamed(stored: string | null, given: string): boolean {
  const [repository] = /^[\w.-]+(\/[\w.-]+)?(?=:[^\\/]+$|$)/.exec(stored ?? '') ?? [];
  if (!repository) return given !== '' && stored === resolve(given);
  return [stored!, repository].some((name) => name.toLowerCase() === given.toLowerCase());
}

/** Removes one model, or without one everything. Resolves to what has gone. */
export async function removeStored(model?: string): Promise<Stored[]> {
  const found = (await findAll()).filter(({ entry }) => model === undefined || isNamed(entry.model, model));
  const own = (await namesIn(sepalCache())).filter((name) => OWN_FOLDER.test(name));
  const folders = model === undefined ? own.map((name) => join(sepalCache(), name)) : found.map(({ root }) => root);
  for (const folder of folders) {
    await rm(folder, { recursive: true, force: true }).catch((error) => Promise.reject(unwritable(folder, error)));
  }
  return found.map(({ entry }) => entry);
}

/** The model's folder in the Hugging Face cache, if that holds any of its files. */
export function hubFolderOf(model: string): string | undefined {
  const folder = repositoryCache(model.replace(/:.*/, ''));
  return existsSync(join(folder, 'blobs')) ? folder : undefined;
}
