import { createHash } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { readFile, realpath, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { noop } from '../../async.js';
import { MB } from '../../limits.js';
import { cacheHome, checkAborted, replaceFile, unreadable } from './files.js';

/** Below this, hashing again costs less than remembering. */
const REMEMBER_FROM_BYTES = 16 * MB;

export const sha256 = (text: string): string => createHash('sha256').update(text).digest('hex');

/** A file's SHA-256. It is remembered, one entry for each path, outside the file's folder, which may be read-only. */
export async function hashFile(path: string, signal?: AbortSignal): Promise<string> {
  try {
    const { size, mtimeMs, ctimeMs } = await stat(path);
    if (size < REMEMBER_FROM_BYTES) return await compute(path, signal);

    const entry = join(cacheHome(), 'sepal', 'hashes', sha256(await realpath(path)));
    // A copy can keep the size and the modification time of the file that it replaces, but not the change time.
    const stamp = `${size} ${mtimeMs} ${ctimeMs} `;
    const known = await readFile(entry, 'utf8').catch(() => '');
    if (known.startsWith(stamp) && known.length === stamp.length + 64) return known.slice(stamp.length);
    const hash = await compute(path, signal);
    await replaceFile(entry, stamp + hash).catch(noop); // Without a cache, the next start is only slower.
    return hash;
  } catch (error) {
    throw unreadable(path, error);
  }
}

async function compute(path: string, signal: AbortSignal | undefined): Promise<string> {
  const hash = createHash('sha256');
  for await (const chunk of createReadStream(path, { highWaterMark: MB })) {
    checkAborted(signal);
    hash.update(chunk);
  }
  return hash.digest('hex');
}
