import { type ChildProcess, execFile, execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { rename } from 'node:fs/promises';
import { type AddressInfo, connect, createServer } from 'node:net';
import { join, resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import type { Checkpoint } from 'sepal/model';
import { writeGguf } from './gguf.js';

const ROOT = fileURLToPath(new URL('../../../', import.meta.url));
const FOLDER = resolve(process.env.SEPAL_LLAMA_DIR ?? join(ROOT, '.llama'));
const HOST = '127.0.0.1';

const tool = (name: string): string => join(FOLDER, 'llama.cpp/build/bin', name);
const run = promisify(execFile);

async function freePort(): Promise<number> {
  const server = createServer().listen(0, HOST);
  await once(server, 'listening');
  const { port } = server.address() as AddressInfo;
  await once(server.close(), 'close');
  return port;
}

function accepts(port: number): Promise<boolean> {
  const socket = connect(port, HOST);
  return once(socket, 'connect')
    .then(
      () => true,
      () => false,
    )
    .finally(() => socket.destroy());
}

/** llama.cpp on a model in q8_0, with one thread for each process and otherwise its defaults. */
export class Llama implements AsyncDisposable {
  readonly #gguf: string;
  readonly #servers = new Map<ChildProcess, { address: string; exited: Promise<unknown> }>();

  /** Builds llama.cpp and converts the model, the first time. */
  static async open(model: Checkpoint): Promise<Llama> {
    execFileSync(join(ROOT, 'bench/llama/build.sh'), [FOLDER], { stdio: ['ignore', 2, 2] });
    const gguf = join(FOLDER, `${model.identity}.q8_0.gguf`);
    if (!existsSync(gguf)) {
      await writeGguf(model, `${gguf}.draft`);
      await rename(`${gguf}.draft`, gguf);
    }
    return new Llama(gguf);
  }

  private constructor(gguf: string) {
    this.#gguf = gguf;
  }

  /** From now on, `bench` splits the model between the servers. */
  async serve(): Promise<void> {
    const port = await freePort();
    const child = spawn(tool('ggml-rpc-server'), ['-H', HOST, '-p', String(port), '-t', '1'], { stdio: 'ignore' });
    this.#servers.set(child, { address: `${HOST}:${port}`, exited: once(child, 'exit') });
    // It buffers what it prints, so only its port tells that it is ready.
    while (!(await accepts(port))) {
      if (child.exitCode !== null || child.signalCode) throw new Error('An RPC server did not start');
      await sleep(50);
    }
  }

  /** Tokens per second by `llama-bench`'s own clock, which leaves out loading, its warm-up and the `depth` before. */
  async bench({ prompt = 0, decode = 0, depth = 0 }): Promise<number> {
    const flags = { m: this.#gguf, t: 1, r: 1, o: 'json', p: prompt, n: decode, d: depth };
    const args = Object.entries(flags).flatMap(([flag, value]) => [`-${flag}`, String(value)]);
    if (this.#servers.size > 0) args.push('-rpc', Array.from(this.#servers.values(), ({ address }) => address).join());
    const [result] = JSON.parse((await run(tool('llama-bench'), args)).stdout) as [{ avg_ts: number }];
    return result.avg_ts;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    for (const child of this.#servers.keys()) child.kill('SIGKILL');
    await Promise.all(Array.from(this.#servers.values(), ({ exited }) => exited));
  }
}
