import { createHash, type Hash } from 'node:crypto';
import { createReadStream, type Stats } from 'node:fs';
import { readFile, realpath, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { noop } from '../../async.js';
import { MB } from '../../limits.js';
import type { HubFile } from '../types.js';
import { cacheHome, checkAborted, replaceFile, unreadable } from '../checkpoint/files.js';

/** Below this, hashing again costs less than remembering. */
const REMEMBER_FROM_BYTES = 16 * MB;

export const sha256 = (text: string): string => createHash('sha256').update(text).digest('hex');

/** One entry for each path, outside the file's folder, which may be read-only. */
const entryOf = async (path: string): Promise<string> =>
  join(cacheHome(), 'sepal', 'hashes', sha256(await realpath(path)));

/** A copy can keep the size and the modification time of the file that it replaces, but not the change time. */
export const stampOf = ({ size, mtimeMs, ctimeMs }: Stats): string => `${size} ${mtimeMs} ${ctimeMs} `;

/** For a file as it is now, or as it was at `stats`. Without a cache, the next start is only slower. */
export async function rememberHash(path: string, hash: string, stats?: Stats): Promise<void> {
  stats ??= await stat(path);
  if (stats.size >= REMEMBER_FROM_BYTES) await replaceFile(await entryOf(path), stampOf(stats) + hash).catch(noop);
}

/** A file's SHA-256. That of a large one is remembered until the file changes. */
export async function hashFile(path: string, signal?: AbortSignal): Promise<string> {
  try {
    const stats = await stat(path);
    const stamp = stampOf(stats);
    const known = await readFile(await entryOf(path), 'utf8').catch(() => '');
    if (known.startsWith(stamp) && known.length === stamp.length + 64) return known.slice(stamp.length);
    const hash = await compute(path, createHash('sha256'), signal);
    await rememberHash(path, hash, stats);
    return hash;
  } catch (error) {
    throw unreadable(path, error);
  }
}

/** Reads the file through. One that is missing or cannot be read does not have it. */
export async function hasHash(path: string, { hash, bytes }: HubFile, signal?: AbortSignal): Promise<boolean> {
  const start = hash.length === 64 ? createHash('sha256') : createHash('sha1').update(`blob ${bytes}\0`);
  return (await compute(path, start, signal).catch(() => checkAborted(signal))) === hash;
}

/** Whether a cached file is the one that the hub lists. */
export async function isIntact(path: string, file: HubFile, signal?: AbortSignal): Promise<boolean> {
  if ((await stat(path).catch(noop))?.size !== file.bytes) return false;
  if (file.hash.length !== 64) return hasHash(path, file, signal);
  return (await hashFile(path, signal).catch(() => checkAborted(signal))) === file.hash;
}

const compute = async (path: string, hash: Hash, signal: AbortSignal | undefined): Promise<string> =>
  (await feed(hash, path, signal)).digest('hex');

/** Adds a file, or its first `bytes`, to a hash. */
export async function feed(hash: Hash, path: string, signal: AbortSignal | undefined, bytes = Infinity): Promise<Hash> {
  if (bytes === 0) return hash;
  for await (const chunk of createReadStream(path, { highWaterMark: MB, end: bytes - 1 })) {
    checkAborted(signal);
    hash.update(chunk);
  }
  return hash;
}
