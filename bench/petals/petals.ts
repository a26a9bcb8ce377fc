import { type ChildProcessWithoutNullStreams, spawn } from 'node:child_process';
import { once } from 'node:events';
import { networkInterfaces } from 'node:os';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';

/** The one that run.sh fetches. */
export const MODEL = 'HuggingFaceTB/SmolLM2-135M-Instruct';

const CLIENT = fileURLToPath(new URL('../../../bench/petals/client.py', import.meta.url));
/** A given throughput spares a server its speed test. All else has its default, such as 8 handlers. */
const SERVER_FLAGS = [
  ...['--device', 'cpu', '--torch_dtype', 'float32', '--throughput', '1'],
  ...['--skip_reachability_check', '--no_auto_relay', '--host_maddrs', '/ip4/127.0.0.1/tcp/0'],
];

interface Python {
  readonly child: ChildProcessWithoutNullStreams;
  readonly closed: Promise<unknown>;
  log: string;
}

/** Calls a function of client.py. */
export type Call = <Result>(name: string, ...args: unknown[]) => Promise<Result>;

/** A private swarm of Petals servers in float32, and its client. run.sh gives each process one torch thread. */
export class PetalsSwarm implements AsyncDisposable {
  readonly #pythons: Python[] = [];
  #address: string | undefined;

  constructor() {
    if (Object.keys(networkInterfaces()).join() !== 'lo') throw new Error('Run Petals only through spec/petals/run.sh');
  }

  /** Resolves to the server's process ID once it is ready. */
  async serve(start: number, end: number): Promise<number> {
    const flags = ['--block_indices', `${start}:${end}`, ...SERVER_FLAGS];
    flags.push(...(this.#address ? ['--initial_peers', this.#address] : ['--new_swarm']));
    const python = this.#spawn('-m', 'petals.cli.run_server', MODEL, ...flags);
    const { child, closed } = python;
    child.stdout.resume();
    while (!python.log.includes('] Started')) {
      if (child.stderr.closed) throw new Error(`A Petals server did not start:\n${python.log}`);
      await Promise.race([once(child.stderr, 'data'), closed]);
    }
    this.#address ??= /Running a server on \['([^']+)'/.exec(python.log)![1];
    return child.pid!;
  }

  client(): Call {
    if (!this.#address) throw new Error('A Petals client needs a server to join');
    const python = this.#spawn(CLIENT, MODEL, this.#address);
    const lines = createInterface(python.child.stdout)[Symbol.asyncIterator]();
    return async (...call) => {
      python.child.stdin.write(`${JSON.stringify(call)}\n`);
      const line = await lines.next();
      if (line.done) throw new Error(`The Petals client failed:\n${python.log}`);
      return JSON.parse(line.value) as never;
    };
  }

  async [Symbol.asyncDispose](): Promise<void> {
    const pythons = this.#pythons.splice(0);
    for (const { child } of pythons) if (!child.stderr.closed) process.kill(-child.pid!, 'SIGKILL');
    await Promise.all(pythons.map(({ closed }) => closed));
  }

  /** In a process group of its own, because it forks many more. */
  #spawn(...args: string[]): Python {
    const child = spawn(`${process.env.SEPAL_PETALS_DIR}/bin/python`, args, { detached: true });
    const python = { child, closed: once(child, 'close'), log: '' };
    child.stderr.on('data', (text) => (python.log = (python.log + text).slice(-20_000)));
    this.#pythons.push(python);
    return python;
  }
}
