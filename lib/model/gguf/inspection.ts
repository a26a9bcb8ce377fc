import { type ChildProcess, fork } from 'node:child_process';
import { deferred, type Deferred, noop } from '../../async.js';
import { SepalError } from '../../errors.js';
import { ownFile } from '../../own-file.js';
import { checkAborted } from '../checkpoint/files.js';
import type { InspectorMethods } from './inspector.js';

const TIMEOUT_MS = 60_000;
const KEPT_OUTPUT_CHARACTERS = 4096;

/** The inspector refused, crashed or hung. The message is its reason. */
export class Refusal extends Error {}

/** Owns the inspector's process, and asks it one thing at a time. */
export class Inspection implements AsyncDisposable {
  readonly #child: ChildProcess;
  readonly #signal: AbortSignal | undefined;
  readonly #closed: Promise<void>;
  #reply: Deferred<unknown> = deferred();
  #output = '';

  static async start(signal: AbortSignal | undefined): Promise<Inspection> {
    const inspection = new Inspection(signal);
    try {
      await inspection.#wait();
      return inspection;
    } catch (error) {
      await inspection[Symbol.asyncDispose]();
      if (!(error instanceof Refusal)) throw error;
      throw new SepalError('ENGINE_UNAVAILABLE', `Reading a GGUF needs llama.cpp: ${error.message}`);
    }
  }

  private constructor(signal: AbortSignal | undefined) {
    this.#signal = signal;
    const stdio = ['ignore', 'ignore', 'pipe', 'ipc'] as const;
    const child = fork(ownFile('model/gguf/inspector.js'), {
      execArgv: [],
      stdio: [...stdio],
      signal,
      killSignal: 'SIGKILL',
    });
    this.#child = child;
    child.stderr!.on('data', (text) => (this.#output = (this.#output + text).slice(0, KEPT_OUTPUT_CHARACTERS)));
    child.on('message', ({ value, error }: { value?: unknown; error?: string }) =>
      error === undefined ? this.#reply.resolve(value) : this.#reply.reject(new Refusal(error)),
    );
    child.on('error', (error) => this.#reply.reject(new Refusal(error.message)));
    this.#closed = new Promise((resolve) =>
      child.on('close', (code, killedBy) => {
        const cause = /GGML_ASSERT.*|what\(\):.*|(?<=\.(?:c|cpp|h):\d+: ).*|(?<=Error: ).*/.exec(this.#output)?.[0];
        this.#reply.reject(new Refusal(cause ?? `it ended with ${killedBy ?? `code ${code}`}`));
        resolve();
      }),
    );
  }

  ask<Method extends keyof InspectorMethods>(
    method: Method,
    ...args: Parameters<InspectorMethods[Method]>
  ): Promise<Awaited<ReturnType<InspectorMethods[Method]>>> {
    this.#reply = deferred();
    this.#child.send([method, ...args]);
    return this.#wait() as never;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#reply.promise.catch(noop);
    this.#child.kill('SIGKILL');
    await this.#closed;
  }

  async #wait(): Promise<unknown> {
    const timer = setTimeout(() => this.#reply.reject(new Refusal(`it took over ${TIMEOUT_MS / 1000} s`)), TIMEOUT_MS);
    try {
      return await this.#reply.promise;
    } catch (error) {
      checkAborted(this.#signal);
      throw error;
    } finally {
      clearTimeout(timer);
    }
  }
}
