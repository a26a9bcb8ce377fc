import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import type { Checkpoint, WeightType } from 'sepal/model';
import { type GenerateOptions, type GenerationResult, SwarmClient } from 'sepal/swarm';

const MAIN = fileURLToPath(new URL('../../lib/cli/main.js', import.meta.url));

export const STORY = 'Once upon a time, in a village by the sea,';
const WARM_UP_ANSWERS = 12;

export interface NodeProcess {
  readonly address: string;
  readonly pid: number;
  readonly kill: () => Promise<void>;
}

/** `sepal serve` processes with one ggml thread each unless told otherwise, and a client in this process. */
export class LocalSwarm implements AsyncDisposable {
  readonly nodes = new Set<NodeProcess>();
  readonly #model: Checkpoint;
  readonly #weights: WeightType;
  readonly #threads: number | 'default';
  readonly #children = new Map<ChildProcess, Promise<unknown>>();
  #client: SwarmClient | undefined;

  constructor(model: Checkpoint, weights: WeightType, threads: number | 'default' = 1) {
    this.#model = model;
    this.#weights = weights;
    this.#threads = threads;
  }

  /** Starts a node with share `index` of `count` equal shares of the blocks. */
  async serve(index: number, count: number, ...flags: string[]): Promise<NodeProcess> {
    const edge = (i: number): number => Math.round((i * this.#model.config.blocks) / count);
    const args = [MAIN, 'serve', this.#model.name, '--blocks', `${edge(index)}:${edge(index + 1)}`, ...flags];
    args.push('--weights', this.#weights, '--device', 'cpu', '--log-level', 'error');
    if (this.#threads !== 'default') args.push('--threads', String(this.#threads));
    for (const { address } of this.nodes) args.push('--join', address);
    const child = spawn(process.execPath, args, { stdio: ['ignore', 'pipe', 'inherit'] });
    const exited = once(child, 'exit');
    this.#children.set(child, exited);
    const [line] = (await Promise.race([once(createInterface(child.stdout), 'line'), exited])) as unknown[];
    if (typeof line !== 'string') throw new Error('A node did not start');
    const node: NodeProcess = {
      address: line.replace('listening ', ''),
      pid: child.pid!,
      kill: async () => {
        this.nodes.delete(node);
        child.kill('SIGKILL');
        await exited;
      },
    };
    this.nodes.add(node);
    return node;
  }

  async client(): Promise<SwarmClient> {
    const join = [...this.nodes].map(({ address }) => address);
    return (this.#client ??= await SwarmClient.connect({
      model: this.#model,
      weights: this.#weights,
      device: 'cpu',
      join,
    }));
  }

  async answer(options: GenerateOptions): Promise<GenerationResult> {
    return (await this.client()).generate(STORY, { raw: true, ...options }).complete();
  }

  /** V8 compiles a step's code over its first several hundred runs. Resolves to the length of `answer`'s prompt. */
  async warmUp(): Promise<number> {
    for (let i = 0; i < WARM_UP_ANSWERS; i++) await this.answer({ maxTokens: 64 });
    return (await this.answer({ maxTokens: 1 })).promptTokens;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.#client?.close();
    for (const child of this.#children.keys()) child.kill('SIGKILL');
    await Promise.all(this.#children.values());
  }
}
