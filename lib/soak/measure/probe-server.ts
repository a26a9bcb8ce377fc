import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { createServer, type Socket } from 'node:net';
import { tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import { createInterface } from 'node:readline';
import { type Deferred, deferred, noop } from '../../async.js';
import type { ProcessProbe, Reply, Request } from './probe/types.js';

/** A socket's whole path must fit in about 100 bytes. */
const MAX_PARENT_BYTES = 72;

/** A process's probe, asked over its socket. Calls reject once the process has ended. */
function remoteProbe(socket: Socket, send: (request: Request) => void): ProcessProbe {
  const pending = new Map<number, Deferred<unknown>>();
  const ended = (): Error => new Error('its process has ended');
  let lastId = 0;
  createInterface({ input: socket })
    .on('error', noop)
    .on('line', (line) => {
      let reply: Reply;
      try {
        reply = JSON.parse(line) as Reply;
      } catch {
        return void socket.destroy(); // The process was killed in the middle of the line.
      }
      if (reply.error === undefined) pending.get(reply.id)?.resolve(reply.value);
      else pending.get(reply.id)?.reject(new Error(reply.error));
      pending.delete(reply.id);
    });
  socket.on('error', noop).on('close', () => pending.forEach(({ reject }) => reject(ended())));
  const call =
    (method: keyof ProcessProbe) =>
    async <T>(...args: unknown[]): Promise<T> => {
      if (socket.destroyed) throw ended();
      const answer = deferred<unknown>();
      pending.set(++lastId, answer);
      send({ id: lastId, method, args });
      // Only a call in flight keeps this process alive, which may be a watched one that wants to end.
      socket.ref();
      return (await answer.promise.finally(() => pending.size === 0 && socket.unref())) as T;
    };
  return {
    status: call('status'),
    workers: call('workers'),
    readProcess: call('readProcess'),
    readThread: call('readThread'),
    snapshot: call('snapshot'),
  };
}

/** Where the probes of a program's processes connect: a socket in a folder that only this user can open. */
export class ProbeServer {
  readonly folder: string;
  readonly address: string;
  readonly #server = createServer().unref();
  readonly #probes = new Map<Socket, ProcessProbe>();

  /** With `killAfterCloseMs`, each process kills itself that long after this server has gone. */
  constructor(killAfterCloseMs?: number) {
    const isWindows = process.platform === 'win32';
    const parent = isWindows || Buffer.byteLength(tmpdir()) <= MAX_PARENT_BYTES ? tmpdir() : '/tmp';
    this.folder = mkdtempSync(join(parent, 'sepal-probe-'));
    this.address = isWindows ? `\\\\.\\pipe\\${basename(this.folder)}` : join(this.folder, 'socket');
    this.#server.on('connection', (socket) => {
      const send = (request: Request): void => void socket.write(`${JSON.stringify(request)}\n`);
      this.#probes.set(socket.unref(), remoteProbe(socket, send));
      socket.on('close', () => this.#probes.delete(socket));
      if (killAfterCloseMs !== undefined) send({ killAfterCloseMs });
    });
  }

  async listen(): Promise<void> {
    await once(this.#server.listen({ path: this.address, exclusive: true }), 'listening');
  }

  /** Of the processes that run now, oldest first. */
  probes(): ProcessProbe[] {
    return [...this.#probes.values()];
  }

  /** Resolves when the probe's process has ended. */
  ended(probe: ProcessProbe): Promise<void> {
    const [socket] = [...this.#probes].find(([, each]) => each === probe) ?? [];
    return new Promise((resolve) => (socket ? socket.once('close', () => resolve()) : resolve()));
  }

  close(): void {
    this.#server.close();
    for (const socket of this.#probes.keys()) socket.destroy();
    rmSync(this.folder, { recursive: true, force: true });
  }
}
