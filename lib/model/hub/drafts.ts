// Files that are being written, and get their names only when they are whole.
import { randomUUID } from 'node:crypto';
import { mkdir, readdir, readlink, rm, stat } from 'node:fs/promises';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { noop } from '../../async.js';
import { sha256 } from './hashes.js';

/** For a draft whose process cannot be asked after. */
const STALE_MS = 24 * 3600_000;

let machine: Promise<string> | undefined;

/** A process ID means nothing on another machine, or in another container. */
const thisMachine = (): Promise<string> =>
  (machine ??= readlink('/proc/self/ns/pid')
    .catch(() => '')
    .then((namespace) => sha256(hostname() + namespace).slice(0, 12)));

function hasEnded(pid: number): boolean {
  try {
    return !process.kill(pid, 0);
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === 'ESRCH';
  }
}

/** Gives `write` a path in `folder`, and removes whatever it leaves there. Also clears up after killed processes. */
export async function withDraft<T>(folder: string, write: (draft: string) => Promise<T>): Promise<T> {
  const here = await thisMachine();
  await mkdir(folder, { recursive: true });
  for (const name of await readdir(folder)) {
    const [where, pid] = name.split('.');
    const path = join(folder, name);
    const isOld = Date.now() - ((await stat(path).catch(noop))?.mtimeMs ?? Infinity) > STALE_MS;
    if (isOld || (where === here && hasEnded(Number(pid)))) await rm(path).catch(noop);
  }
  const draft = join(folder, `${here}.${process.pid}.${randomUUID()}`);
  try {
    return await write(draft);
  } finally {
    await rm(draft).catch(noop);
  }
}
