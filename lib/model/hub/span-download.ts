import { createHash } from 'node:crypto';
import { constants, open } from 'node:fs/promises';
import { noop } from '../../async.js';
import { MB } from '../../limits.js';
import { unwritable } from '../checkpoint/files.js';
import { type ByteRange, type Hub, isWrongBody } from './hub.js';
import { checkSeal, makeRoom, readSeal, removeSeal, sealWritten, storeFolder, writeAt, writeSeal } from './store.js';

/** The most that a killed process loses of one span. */
const SEAL_EVERY_BYTES = 16 * MB;

/** One range of a file on its way into the store. */
export interface SpanDownload {
  readonly range: ByteRange;
  /** The model's name in the store, and where the bytes go. */
  readonly name: string;
  readonly path: string;
  /** Gets how many of the span's bytes are there. */
  readonly report: (bytes: number, notice?: string) => void;
  readonly signal: AbortSignal | undefined;
}

/**
 * Writes what the file lacks, in place. All processes write the same bytes at the same positions, so they agree without a
 * lock. The hub lists no hash for a range, so a download goes on only from bytes that a seal proves.
 */
export async function downloadSpan(hub: Hub, { range, name, path, report, signal }: SpanDownload): Promise<void> {
  try {
    await makeRoom(name, path);
    await using handle = await open(path, constants.O_CREAT | constants.O_WRONLY);
    const seal = readSeal(path)?.seal;
    const inherited = seal && (await checkSeal(path, seal, signal));
    const hash = inherited ?? createHash('sha256');
    let bytes = inherited ? seal.bytes : 0;
    let sealedBytes = bytes;
    const sealSoFar = async (): Promise<void> => {
      await writeSeal(path, { bytes: (sealedBytes = bytes), hash: hash.copy().digest('hex') });
    };
    const write = async (chunk: Uint8Array): Promise<void> => {
      if (bytes - sealedBytes >= SEAL_EVERY_BYTES) await sealSoFar();
      await writeAt(handle, chunk, bytes);
      hash.update(chunk);
      report((bytes += chunk.length));
    };
    report(bytes);
    try {
      const rest = { ...range, start: range.start + bytes };
      if (rest.start < rest.end) await hub.readRange(rest, write, (notice) => report(bytes, notice));
    } catch (error) {
      if (isWrongBody(error)) await removeSeal(path);
      else if (bytes > sealedBytes) await sealSoFar().catch(noop);
      throw error;
    }
    await sealWritten(path, handle, bytes, hash);
  } catch (error) {
    throw (error as NodeJS.ErrnoException).syscall ? unwritable(storeFolder(), error) : error;
  }
}
