import { randomUUID } from 'node:crypto';
import { constants, mkdir, open, readdir, rename, rm, stat, symlink } from 'node:fs/promises';
import { basename, dirname, join, relative } from 'node:path';
import { noop } from '../../async.js';
import type { FetchOptions, HubFile, HubSnapshot } from '../types.js';
import { checkAborted, isMissing, unwritable } from '../checkpoint/files.js';
import { hasHash, isIntact, rememberHash } from './hashes.js';
import { Hub } from './hub.js';
import { writeAt } from './store.js';

/** One file on its way into the cache. */
interface Download {
  readonly file: HubFile;
  readonly commit: string;
  /** Its name in the snapshot, and where its bytes go. */
  readonly path: string;
  readonly blob: string;
  readonly report: (bytes: number, notice?: string) => void;
  readonly signal: AbortSignal | undefined;
}

const sizeOf = async (path: string): Promise<number> => (await stat(path).catch(noop))?.size ?? -1;

const blobsOf = (folder: string): string => join(folder, '..', '..', 'blobs');

/** The path in the snapshot of a file that the hub's cache has whole and intact. Another commit may have brought it. */
export async function findCached(folder: string, file: HubFile, signal?: AbortSignal): Promise<string | undefined> {
  const [path, blob] = [join(folder, file.name), join(blobsOf(folder), file.hash)];
  if (await isIntact(path, file, signal)) return path;
  if (!(await isIntact(blob, file, signal))) return undefined;
  await place(blob, path).catch((error) => Promise.reject(unwritable(folder, error)));
  return path;
}

/**
 * Puts those of `names` that the repository has into `folder`, a snapshot in the hub's cache. As in Python's client,
 * the bytes go to blobs/HASH, and the snapshot links to them. Any number of processes may do this at once.
 */
export async function fetchFiles(
  folder: string,
  { repository, commit, files }: HubSnapshot,
  names: readonly string[],
  { onProgress, signal }: FetchOptions,
): Promise<void> {
  const blobs = blobsOf(folder);
  await using hub = new Hub(repository, signal);
  try {
    const needed: HubFile[] = [];
    for (const file of files.filter(({ name }) => names.includes(name))) {
      if (!(await findCached(folder, file, signal))) needed.push(file);
    }

    if (needed.length > 0) await mkdir(blobs, { recursive: true });
    const totalBytes = needed.reduce((sum, { bytes }) => sum + bytes, 0);
    let doneBytes = 0;
    for (const file of needed) {
      const report = (bytes: number, notice?: string): void => {
        onProgress?.({ file: file.name, doneBytes: doneBytes + bytes, totalBytes, ...(notice && { notice }) });
        checkAborted(signal);
      };
      report(0);
      const [path, blob] = [join(folder, file.name), join(blobs, file.hash)];
      if (!(await download(hub, { file, commit, path, blob, report, signal }))) {
        throw hub.unreachable(`${file.name} of ${repository}`, 'what came does not have the listed hash');
      }
      doneBytes += file.bytes;
    }
  } catch (error) {
    throw (error as NodeJS.ErrnoException).syscall ? unwritable(dirname(blobs), error) : error;
  }
}

/** Where there are no symbolic links, as on exFAT or on Windows by default, the snapshot gets the blob itself. */
async function place(blob: string, path: string): Promise<void> {
  await mkdir(dirname(path), { recursive: true });
  const link = `${blob}.${randomUUID()}.link`;
  const linked = await symlink(relative(dirname(path), blob), link).then(() => link, noop);
  await rename(linked ?? blob, path).catch((error: unknown) => {
    if (!isMissing(error)) throw error; // Or another process has just moved it there.
  });
}

/** Gives the longest unfinished download of a blob the name `part`, and removes the others. */
async function gatherParts(blob: string, part: string): Promise<void> {
  const names = (await readdir(dirname(blob))).filter((name) => name.startsWith(`${basename(blob)}.sepal-`));
  const paths = names.map((name) => join(dirname(blob), name));
  const parts = await Promise.all(paths.map(async (path) => ({ path, bytes: await sizeOf(path) })));
  const [longest, ...others] = parts.sort((a, b) => b.bytes - a.bytes);
  // Another process may be doing the same.
  for (const { path } of others) await rm(path).catch(noop);
  if (longest) await rename(longest.path, part).catch(noop);
}

/**
 * All processes write to one part, each from the length that it found, and each byte at its own position. So they agree
 * without a lock, and resuming takes no room of its own. Only a part with the right hash gets the blob's name.
 * Resolves to whether the file is now in the snapshot.
 */
async function download(hub: Hub, job: Download): Promise<boolean> {
  const { file, path, blob, report, signal } = job;
  const part = `${blob}.sepal-part.incomplete`;
  const isDoneElsewhere = async (): Promise<boolean> => {
    if (await isIntact(blob, file, signal)) await place(blob, path);
    return isIntact(path, file, signal);
  };
  for (let mayRetry = true; !(await isDoneElsewhere());) {
    if (!mayRetry) return false;
    await gatherParts(blob, part);
    // Inherited bytes may be damaged, as after a power cut, so they earn a second try from nothing.
    mayRetry = (await complete(hub, job, part)) > 0;
    if (!(await hasHash(part, file, signal))) {
      await rm(part, { force: true });
      continue;
    }
    try {
      await rename(part, blob);
    } catch (error) {
      if (isMissing(error)) continue; // A process that finished at the same moment has taken it.
      throw error;
    }
    await place(blob, path);
    await rememberHash(path, file.hash);
    return true;
  }
  report(file.bytes);
  return true;
}

/** Writes what `part` lacks. Resolves to how many bytes it had. */
async function complete(hub: Hub, { file, commit, report }: Download, part: string): Promise<number> {
  await using handle = await open(part, constants.O_CREAT | constants.O_WRONLY);
  const { size } = await handle.stat();
  let bytes = Math.min(size, file.bytes);
  const write = async (chunk: Uint8Array, position: number): Promise<void> => {
    await writeAt(handle, chunk, position);
    report((bytes = position + chunk.length));
  };
  if (bytes > 0) report(bytes);
  if (bytes < file.bytes) await hub.read(commit, file, bytes, write, (notice) => report(bytes, notice));
  await handle.sync();
  return size;
}
