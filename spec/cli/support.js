import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';

// No command may find a swarm that this machine's user is in.
process.env.XDG_STATE_HOME = join(tmpdir(), `sepal-no-state-${process.pid}`);

const MAIN = fileURLToPath(import.meta.resolve('#lib/cli/main.js'));

/** `wrapper` is a command that runs another, such as `ip netns exec NAME`. */
const command = (wrapper, args) => {
  const [file, ...rest] = [...wrapper, process.execPath, MAIN, ...args];
  return [file, rest];
};

export const sepal = (...args) => sepalIn([], ...args);

export const sepalIn = (wrapper, ...args) =>
  new Promise((resolve) => {
    execFile(...command(wrapper, args), { timeout: 120_000 }, (error, stdout, stderr) =>
      resolve({ code: error ? (error.code ?? error.signal) : 0, stdout, stderr }),
    );
  });

/** Commands that keep running, as processes of their own. */
export class Servers {
  #running = [];

  /** The one that was started last, which may not listen yet. */
  get last() {
    return this.#running.at(-1);
  }

  /** Resolves at the first `listening` line. */
  start(...args) {
    return this.startIn([], ...args);
  }

  async startIn(wrapper, ...args) {
    const child = spawn(...command(wrapper, args), { stdio: ['ignore', 'pipe', 'pipe'] });
    const server = { child, log: '', output: '', exited: once(child, 'close') };
    this.#running.push(server);
    child.stderr.on('data', (text) => (server.log += text));
    child.stdout.on('data', (text) => (server.output += text));
    const failed = server.exited.then(() => [undefined]);
    const [line] = await Promise.race([once(createInterface(child.stdout), 'line'), failed]);
    server.address = /^listening (\S+)$/.exec(line)?.[1];
    if (!server.address) throw new Error(`It printed ${line}, and logged: ${server.log}`);
    return server;
  }

  async close() {
    for (const { child } of this.#running) child.kill('SIGKILL');
    await Promise.all(this.#running.splice(0).map(({ exited }) => exited));
  }
}
