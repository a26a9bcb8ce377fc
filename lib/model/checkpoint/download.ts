import { createHash, randomUUID } from 'node:crypto';
import { copyFile, link, mkdir, open, readdir, rename, rm, stat, symlink } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { noop } from '../../async.js';
import type { FetchOptions, HubSnapshot } from '../types.js';
import { checkAborted, unwritable } from './files.js';
import { Hub } from './hub.js';

type HubFile = HubSnapshot['files'][number];

const sizeOf = async (path: string): Promise<number> => (await stat(path).catch(noop))?.size ?? -1;

/**
 * Puts those of `names` that the repository has into `folder`, a snapshot in the hub's cache. As in Python's client,
 * the bytes go to blobs/HASH, and the snapshot links to them. Any number of processes may do this at once.
 */
export async function fetchFiles(
  folder: string,
  snapshot: HubSnapshot,
  names: readonly string[],
  { onProgress, signal }: FetchOptions,
): Promise<void> {
  const blobs = join(folder, '..', '..', 'blobs');
  const absent: HubFile[] = [];
  const needed: HubFile[] = [];
  for (const file of snapshot.files.filter(({ name }) => names.includes(name))) {
    if ((await sizeOf(join(folder, file.name))) === file.bytes) continue;
    absent.push(file);
    if ((await sizeOf(join(blobs, file.hash))) !== file.bytes) needed.push(file);
  }

  const hub = new Hub(snapshot.repository, signal);
  const totalBytes = needed.reduce((sum, { bytes }) => sum + bytes, 0);
  let doneBytes = 0;
  try {
    for (const file of absent) {
      await mkdir(blobs, { recursive: true });
      await mkdir(folder, { recursive: true });
      if (needed.includes(file)) {
        const report = (bytes: number): void => {
          onProgress?.({ file: file.name, doneBytes: doneBytes + Math.min(bytes, file.bytes), totalBytes });
          checkAborted(signal);
        };
        report(0);
        await download(hub, snapshot, file, join(blobs, file.hash), report);
        doneBytes += file.bytes;
      }
      await linkBlob(folder, file);
    }
  } catch (error) {
    throw (error as NodeJS.ErrnoException).syscall ? unwritable(dirname(blobs), error) : error;
  }
}

async function linkBlob(folder: string, { name, hash }: HubFile): Promise<void> {
  const target = join('..', '..', 'blobs', hash);
  const draft = join(folder, target, '..', `${hash}.${randomUUID()}.link`);
  // Windows allows symbolic links only in developer mode.
  await (process.platform === 'win32' ? link(join(folder, target), draft) : symlink(target, draft));
  await rename(draft, join(folder, name));
}

/** Unfinished downloads of a blob, by this or any other Sepal process. */
async function partsOf(blob: string): Promise<string[]> {
  const names = await readdir(dirname(blob));
  return names.filter((name) => name.startsWith(`${basename(blob)}.sepal-`)).map((name) => join(dirname(blob), name));
}

/** Starts `part` as a copy of the longest unfinished download, whose writer may still be at work. */
async function resume(blob: string, part: string): Promise<void> {
  const parts = await Promise.all((await partsOf(blob)).map(async (path) => ({ path, bytes: await sizeOf(path) })));
  const [longest] = parts.sort((a, b) => b.bytes - a.bytes);
  if (longest) await copyFile(longest.path, part).catch(noop); // Its writer may have just finished.
}

/** Each process writes a file of its own, and only a file with the right hash gets the blob's name. No lock is needed. */
async function download(
  hub: Hub,
  { repository, commit }: HubSnapshot,
  file: HubFile,
  blob: string,
  report: (bytes: number) => void,
): Promise<void> {
  const isDone = async (): Promise<boolean> => (await sizeOf(blob)) === file.bytes;
  // Another process may have finished it while this one fetched the files before it.
  if (await isDone()) return report(file.bytes);

  const part = `${blob}.sepal-${randomUUID()}.incomplete`;
  const read = (offset: number): AsyncIterable<Uint8Array> => hub.read(commit, file.name, offset);
  let intact;
  try {
    await resume(blob, part);
    const resumed = (await sizeOf(part)) > 0;
    intact = await complete(part, file, read, report);
    if (!intact && resumed) {
      // The damage may be in the inherited bytes, as after a power cut.
      await rm(part, { force: true });
      intact = await complete(part, file, read, report);
    }
  } catch (error) {
    // One name for all that failed, so that repeated tries leave one file.
    await rename(part, `${blob}.sepal-stopped.incomplete`).catch(noop);
    throw error;
  }

  try {
    if (!intact) throw hub.unreachable(`${file.name} of ${repository}`, 'what came does not have the listed hash');
    await rename(part, blob);
  } catch (error) {
    // A process that finished first has removed this one's part.
    if (!(await isDone())) throw error;
  } finally {
    // The part of a slower process is of no use only once the blob is there.
    const spent = (await isDone()) ? await partsOf(blob) : [part, `${blob}.sepal-stopped.incomplete`];
    for (const path of spent) await rm(path, { force: true }).catch(noop);
  }
}

/** Appends what `part` lacks, and says whether the whole has the file's hash. */
async function complete(
  part: string,
  file: HubFile,
  read: (offset: number) => AsyncIterable<Uint8Array>,
  report: (bytes: number) => void,
): Promise<boolean> {
  const hash = file.hash.length === 64 ? createHash('sha256') : createHash('sha1').update(`blob ${file.bytes}\0`);
  let bytes = 0;
  const count = (chunk: Uint8Array): void => {
    hash.update(chunk);
    report((bytes += chunk.length));
  };
  await using handle = await open(part, 'a+');
  for await (const chunk of handle.createReadStream({ start: 0, autoClose: false })) count(chunk);
  for await (const chunk of bytes < file.bytes ? read(bytes) : []) {
    await handle.appendFile(chunk);
    count(chunk);
    if (bytes > file.bytes) return false;
  }
  await handle.sync();
  return hash.digest('hex') === file.hash;
}
