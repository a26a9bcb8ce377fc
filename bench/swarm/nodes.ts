import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join as joinPath } from 'node:path';
import { createInterface } from 'node:readline';
import type { Checkpoint, WeightType } from 'sepal/model';
import type { SwarmClient } from 'sepal/swarm';
import { type Build, thisBuild } from '../release.js';
import { delayingProxy, freePort } from './proxy.js';

export interface NodeProcess {
  readonly address: string;
  readonly pid: number;
  readonly kill: () => Promise<void>;
}

interface SwarmOptions {
  /** A GGUF takes none. */
  readonly weights?: WeightType | undefined;
  /** ggml's, for each node. 1 unless it is given. */
  readonly threads?: number | 'default';
  /** To run in place of this checkout. */
  readonly release?: Build;
  /** Added each way to every link. */
  readonly delayMs?: number;
  /** Makes a swarm key, and gives it to every peer. */
  readonly withKey?: boolean;
}

/** `sepal serve` processes, and a client in this process. An answer has drafts only if it asks for them. */
export class LocalSwarm implements AsyncDisposable {
  readonly nodes = new Set<NodeProcess>();
  readonly #model: Checkpoint;
  readonly #options: SwarmOptions;
  readonly #build: Build;
  /** Processes, proxies and the key's folder. */
  readonly #owned: AsyncDisposable[] = [];
  readonly #swarmKey: string | undefined;
  #client: SwarmClient | undefined;

  constructor(model: Checkpoint, options: SwarmOptions = {}) {
    this.#model = model;
    this.#options = options;
    this.#build = options.release ?? thisBuild();
    this.#swarmKey = options.withKey ? this.#makeKey() : undefined;
  }

  /** Starts a node with share `index` of `count` equal shares of the blocks. */
  serve(index: number, count: number, ...flags: string[]): Promise<NodeProcess> {
    const edge = (i: number): number => Math.round((i * this.#model.config.blocks) / count);
    return this.start('--blocks', `${edge(index)}:${edge(index + 1)}`, ...flags);
  }

  async start(...flags: string[]): Promise<NodeProcess> {
    const { weights, threads = 1, delayMs } = this.#options;
    const args = ['serve', this.#model.name, ...flags];
    args.push('--device', 'cpu', '--log-level', 'error');
    if (weights) args.push('--weights', weights);
    if (threads !== 'default') args.push('--threads', String(threads));
    if (this.#swarmKey) args.push('--swarm-key', this.#swarmKey);
    if (delayMs) args.push(...(await this.#behindProxy(delayMs)));
    for (const { address } of this.nodes) args.push('--join', address);

    const child = spawn(process.execPath, [this.#build.command, ...args], { stdio: ['ignore', 'pipe', 'inherit'] });
    const exited = once(child, 'exit');
    const stop = async (): Promise<void> => {
      child.kill('SIGKILL');
      await exited;
    };
    this.#owned.push({ [Symbol.asyncDispose]: stop });
    const [line] = (await Promise.race([once(createInterface(child.stdout), 'line'), exited])) as unknown[];
    if (typeof line !== 'string') throw new Error('A node did not start');
    const node: NodeProcess = {
      address: line.replace('listening ', ''),
      pid: child.pid!,
      kill: () => {
        this.nodes.delete(node);
        return stop();
      },
    };
    this.nodes.add(node);
    return node;
  }

  /** It joins the nodes that run when it is first asked for. */
  async client(): Promise<SwarmClient> {
    const { weights, release } = this.#options;
    const { SwarmClient } = await this.#build.import('sepal/swarm');
    const join = [...this.nodes].map(({ address }) => address);
    // The release has no drafts, and opens the model in its own way.
    const own = release ? { model: this.#model.name } : { model: this.#model, drafts: false };
    return (this.#client ??= await SwarmClient.connect({
      ...own,
      weights,
      device: 'cpu',
      join,
      swarmKey: this.#swarmKey,
    }));
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.#client?.close();
    await Promise.all(this.#owned.map(async (each) => each[Symbol.asyncDispose]()));
  }

  #makeKey(): string {
    const folder = mkdtempSync(joinPath(tmpdir(), 'sepal-bench-'));
    this.#owned.push({ [Symbol.asyncDispose]: () => rm(folder, { recursive: true }) });
    const file = joinPath(folder, 'swarm.key');
    execFileSync(process.execPath, [this.#build.command, 'keygen', file]);
    return file;
  }

  /** The node announces only its proxy, so every connection to it is delayed: the client's, and other nodes'. */
  async #behindProxy(delayMs: number): Promise<string[]> {
    const port = await freePort();
    const proxy = await delayingProxy(port, delayMs);
    this.#owned.push(proxy);
    return ['--listen', `127.0.0.1:${port}`, '--announce', `127.0.0.1:${proxy.port}`];
  }
}
