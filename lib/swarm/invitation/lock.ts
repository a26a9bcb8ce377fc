// Tells whether a member's folder is in use. The lock is a listening socket, which the system ends with its process,
// so a crash, a reboot or a process ID that comes again cannot leave a folder locked.
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { readdir, rm } from 'node:fs/promises';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';

/** macOS allows 104 bytes, and Node 20 cuts a longer path without a word. */
const MAX_SOCKET_PATH_BYTES = 103;

/** A dead process leaves its socket's file. The next takes a higher number, since only one can create that file. */
async function lastNumber(folder: string): Promise<number> {
  const names = await readdir(folder);
  return Math.max(0, ...names.map((name) => Number(/^lock-(\d+)$/.exec(name)?.[1] ?? 0)));
}

function socketPath(folder: string, number: number): string {
  if (process.platform === 'win32') return `\\\\.\\pipe\\sepal-${createHash('sha256').update(folder).digest('hex')}`;
  const path = join(folder, `lock-${number}`);
  if (Buffer.byteLength(path) > MAX_SOCKET_PATH_BYTES) throw new Error('its path is too long for a socket');
  return path;
}

async function answers(path: string): Promise<boolean> {
  const socket = connect(path);
  try {
    await once(socket, 'connect');
    return true;
  } catch (error) {
    return !['ENOENT', 'ECONNREFUSED'].includes((error as NodeJS.ErrnoException).code ?? '');
  } finally {
    socket.destroy();
  }
}

export const isLocked = async (folder: string): Promise<boolean> =>
  answers(socketPath(folder, await lastNumber(folder)));

/** Resolves to the function that releases it, or to undefined if another process has it. */
export async function lock(folder: string): Promise<(() => Promise<void>) | undefined> {
  const last = await lastNumber(folder);
  if (await answers(socketPath(folder, last))) return undefined;
  const server = createServer((socket) => socket.destroy()).listen(socketPath(folder, last + 1));
  try {
    await once(server, 'listening');
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'EADDRINUSE') return undefined;
    throw error;
  }
  await rm(join(folder, `lock-${last}`), { force: true });
  return () => server[Symbol.asyncDispose]();
}
