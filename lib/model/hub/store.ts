// Sepal's own store: parts of files from the hub, and what is derived from a model.
//
//   store-VERSION/MODEL/name                 the model's name, for `sepal cache`
//   store-VERSION/MODEL/downloaded/HASH/...  spans of the file with that hash
//   store-VERSION/MODEL/converted/IDENTITY/...
//
// Beside each file is a seal, which says what its first bytes hash to. Bytes that no seal covers do not count.
import { createHash, type Hash } from 'node:crypto';
import { existsSync, readFileSync, type Stats, statSync } from 'node:fs';
import { type FileHandle, mkdir, open, rename, rm, writeFile } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import { noop } from '../../async.js';
import { cacheHome, checkAborted, unwritable } from '../checkpoint/files.js';
import { withDraft } from './drafts.js';
import { feed, sha256, stampOf } from './hashes.js';

/** Raise it with any change to the layout, or to the bytes that a key stands for. */
export const STORE_VERSION = 1;
/** A model is hundreds of tensors of a few megabytes, so only the smallest can be read at each start. */
const STAMP_FROM_BYTES = 64 * 1024;

export interface Seal {
  readonly bytes: number;
  readonly hash: string;
  /** The file's size and times when it last had that hash. */
  readonly stamp?: string | undefined;
}

export const sepalCache = (): string => resolve(cacheHome(), 'sepal');
export const storeFolder = (): string => join(sepalCache(), `store-${STORE_VERSION}`);
const draftsFolder = (): string => join(storeFolder(), 'drafts');

/** Names and keys come from users and from models. This one is short, stays in its folder, and survives a change of case. */
const fileNameOf = (text: string): string => `${text.replace(/\W+/g, '-').slice(-48)}-${sha256(text).slice(0, 16)}`;

export const modelFolder = (name: string): string => join(storeFolder(), fileNameOf(name));

const replace = (path: string, text: string): Promise<void> =>
  withDraft(draftsFolder(), async (draft) => {
    await writeFile(draft, text);
    await rename(draft, path);
  });

/** Makes the folders for `path`, a file of the model `name`. */
export async function makeRoom(name: string, path: string): Promise<void> {
  await mkdir(dirname(path), { recursive: true });
  const label = join(modelFolder(name), 'name');
  if (!existsSync(label)) await replace(label, name);
}

export const writeSeal = (path: string, seal: Seal): Promise<void> => replace(`${path}.seal`, JSON.stringify(seal));

export const removeSeal = (path: string): Promise<void> => rm(`${path}.seal`, { force: true });

/** Seals a file that has been written to its end. A stamp is believed, so the bytes must be on the disk before it. */
export async function sealWritten(path: string, handle: FileHandle, bytes: number, hash: Hash): Promise<void> {
  const isLarge = bytes >= STAMP_FROM_BYTES;
  if (isLarge) await handle.sync();
  await writeSeal(path, { bytes, hash: hash.digest('hex'), stamp: isLarge ? stampOf(await handle.stat()) : undefined });
}

/** Synchronous, because a start does this for thousands of files, and that is several times as fast. */
export function readSeal(path: string): { seal: Seal; stats: Stats } | undefined {
  try {
    const stats = statSync(path);
    const seal = JSON.parse(readFileSync(`${path}.seal`, 'utf8')) as Seal;
    return Number.isSafeInteger(seal.bytes) && seal.bytes >= 0 && seal.bytes <= stats.size
      ? { seal, stats }
      : undefined;
  } catch {
    return undefined;
  }
}

/** Reads the sealed bytes through. If they are intact, gives their hash, to which more can be added. */
export async function checkSeal(path: string, seal: Seal, signal: AbortSignal | undefined): Promise<Hash | undefined> {
  const hash = createHash('sha256');
  try {
    // For a small file, a stream costs many times as much as the reading.
    if (statSync(path).size < STAMP_FROM_BYTES) hash.update(readFileSync(path).subarray(0, seal.bytes));
    else await feed(hash, path, signal, seal.bytes);
  } catch {
    checkAborted(signal);
    return undefined;
  }
  return hash.copy().digest('hex') === seal.hash ? hash : undefined;
}

/** Whether a stored file's seal is one that `suffices`, and holds. A large file is read only if its size or times changed. */
export async function isStored(
  path: string,
  suffices: (sealedBytes: number, fileBytes: number) => boolean,
  signal: AbortSignal | undefined,
): Promise<boolean> {
  const found = readSeal(path);
  if (!found || !suffices(found.seal.bytes, found.stats.size)) return false;
  const stamp = stampOf(found.stats);
  if (found.seal.stamp === stamp) return true;
  if (!(await checkSeal(path, found.seal, signal))) return false;
  // In a read-only store, the next start is only slower.
  if (found.seal.bytes >= STAMP_FROM_BYTES) await writeSeal(path, { ...found.seal, stamp }).catch(noop);
  return true;
}

/** A disk that is filling up takes a part of one write, and refuses only the next. */
export async function writeAt(handle: FileHandle, chunk: Uint8Array, position: number): Promise<void> {
  for (let at = 0; at < chunk.length;)
    at += (await handle.write(chunk, at, chunk.length - at, position + at)).bytesWritten;
}

/**
 * The path of a file with the bytes that `produce` gives. It is called only if the file is absent or damaged, and may
 * reuse a chunk's memory for the next. Processes that lack the file at the same time each produce it.
 */
export async function storeOnce(
  model: { readonly name: string; readonly identity: string },
  key: string,
  produce: () => AsyncIterable<Uint8Array>,
  signal?: AbortSignal,
): Promise<string> {
  checkAborted(signal);
  const path = join(modelFolder(model.name), 'converted', sha256(model.identity).slice(0, 32), fileNameOf(key));
  if (await isStored(path, (sealed, size) => sealed === size, signal)) return path;

  let hasProduceFailed = false;
  async function* chunks(): AsyncGenerator<Uint8Array> {
    try {
      yield* produce();
    } catch (error) {
      hasProduceFailed = true;
      throw error;
    }
  }
  try {
    await withDraft(draftsFolder(), async (draft) => {
      await using handle = await open(draft, 'wx');
      const hash = createHash('sha256');
      let bytes = 0;
      for await (const chunk of chunks()) {
        checkAborted(signal);
        await writeAt(handle, chunk, bytes);
        hash.update(chunk);
        bytes += chunk.length;
      }
      await makeRoom(model.name, path);
      await rename(draft, path);
      await sealWritten(path, handle, bytes, hash);
    });
  } catch (error) {
    throw hasProduceFailed ? error : unwritable(storeFolder(), error);
  }
  return path;
}
