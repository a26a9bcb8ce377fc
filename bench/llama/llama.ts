import { type ChildProcess, execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { connect } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { freePort } from '../swarm/proxy.js';
import { tool } from './files.js';

const HOST = '127.0.0.1';
/** llama.cpp rounds each sequence's context up to a multiple of this. */
const CONTEXT_STEP_TOKENS = 256;

export interface Batch {
  readonly sessions: number;
  /** For each session. */
  readonly promptTokens: number;
  readonly decodeTokens: number;
}

export interface Speculation {
  readonly promptTokens: number;
  readonly tokensPerSecond: number;
  readonly draftedTokens: number;
  readonly keptDraftTokens: number;
}

/** Without a size, the tools make room for the model's whole context, which can take longer than the work. */
const contextFor = (tokens: number): number => CONTEXT_STEP_TOKENS * (1 + Math.ceil(tokens / CONTEXT_STEP_TOKENS));

function accepts(port: number): Promise<boolean> {
  const socket = connect(port, HOST);
  return once(socket, 'connect')
    .then(
      () => true,
      () => false,
    )
    .finally(() => socket.destroy());
}

/**
 * llama.cpp's tools on one GGUF, with their defaults but for the number of threads. Each call loads the model again.
 * Every figure is by the tool's own clock, which leaves out loading and warming up.
 */
export class Llama implements AsyncDisposable {
  readonly #gguf: string;
  readonly #threads: number;
  readonly #servers = new Map<ChildProcess, { address: string; exited: Promise<unknown> }>();

  /** `threads` is for each process. */
  constructor(gguf: string, threads: number) {
    this.#gguf = gguf;
    this.#threads = threads;
  }

  /** Starts an RPC server. From now on, the tools split the model between the servers. */
  async serve(): Promise<void> {
    const port = await freePort();
    const args = ['-H', HOST, '-p', port, '-t', this.#threads].map(String);
    const child = spawn(tool('ggml-rpc-server'), args, { stdio: 'ignore' });
    this.#servers.set(child, { address: `${HOST}:${port}`, exited: once(child, 'exit') });
    // It buffers what it prints, so only its port tells that it is ready.
    while (!(await accepts(port))) {
      if (child.exitCode !== null || child.signalCode) throw new Error('An RPC server did not start');
      await sleep(50);
    }
  }

  /** Tokens a second for `tokens` tokens, after `depth` that are not timed. It does not sample. */
  async decode(tokens: number, depth: number): Promise<number> {
    const { stdout } = await this.#run('llama-bench', ['-r', 1, '-o', 'json', '-p', 0, '-n', tokens, '-d', depth]);
    return (JSON.parse(stdout) as [{ avg_ts: number }])[0].avg_ts;
  }

  /** The seconds that it takes to read all the prompts, and then decode all sessions together. It does not sample. */
  async batch({ sessions, promptTokens, decodeTokens }: Batch): Promise<number> {
    const { stdout } = await this.#run('llama-batched-bench', [
      ...['-npl', sessions, '-npp', promptTokens, '-ntg', decodeTokens],
      ...['-c', sessions * contextFor(promptTokens + decodeTokens), '--output-format', 'jsonl'],
    ]);
    // Its line is not always JSON: a speed for no tokens can be `nan`.
    return numberIn(stdout, /"t": ([\d.]+)/);
  }

  /** Answers greedily with a draft model. `prompt` has been through the chat template. */
  async speculate(draftGguf: string, prompt: string, tokens: number): Promise<Speculation> {
    const { stderr } = await this.#run('llama-speculative-simple', [
      ...['--spec-type', 'draft-simple', '-md', draftGguf, '--temp', 0],
      ...['-p', prompt, '--no-escape', '-n', tokens, '-c', contextFor(prompt.length + tokens)],
    ]);
    return {
      promptTokens: numberIn(stderr, /encoded +(\d+) tokens/),
      tokensPerSecond: numberIn(stderr, /decoded .* speed: +([\d.]+)/),
      draftedTokens: numberIn(stderr, /n_drafted += (\d+)/),
      keptDraftTokens: numberIn(stderr, /n_accept += (\d+)/),
    };
  }

  async [Symbol.asyncDispose](): Promise<void> {
    for (const child of this.#servers.keys()) child.kill('SIGKILL');
    await Promise.all(Array.from(this.#servers.values(), ({ exited }) => exited));
  }

  #run(name: string, own: (string | number)[]): Promise<{ stdout: string; stderr: string }> {
    const args = ['-m', this.#gguf, '-t', this.#threads, ...own];
    if (this.#servers.size > 0) args.push('--rpc', Array.from(this.#servers.values(), ({ address }) => address).join());
    return promisify(execFile)(tool(name), args.map(String));
  }
}

function numberIn(output: string, pattern: RegExp): number {
  const [, number] = pattern.exec(output) ?? [];
  if (number === undefined) throw new Error(`llama.cpp printed nothing like ${pattern}:\n${output}`);
  return Number(number);
}
