import type { Worker } from 'node:worker_threads';
import { deferred, noop, settlesWithin } from '../../async.js';
import { messageOf, SepalError } from '../../errors.js';
import { ownFile } from '../../own-file.js';
import { unpackError } from '../../threads/clone.js';
import type { Answer } from '../../threads/control.js';
import { createPiscina, START_GRACE_MS } from '../../threads/piscina.js';
import { sendable } from '../../threads/sendable.js';
import { allowStdioPipes } from '../../threads/stdio.js';
import type { Probeable } from '../../threads/thread.js';
import { Guard } from '../engine/guard.js';
import type { VocabularyTable } from '../engine/vocabulary.js';
import type { Turn } from '../text/chat.js';
import type { EncodeOptions } from '../text/index.js';
import type { TokenTable } from '../text/vocabulary.js';
import type { Checkpoint } from '../types.js';
import { type Prompt, type PromptTask, START_TIMEOUT_MS } from './protocol.js';

/** One piscina thread with a tokenizer loaded. Each prompt is a task. It is not reused after its thread has died. */
export class PromptEncoder implements Probeable {
  /** Rejects if the tokenizer cannot be loaded. The encoder is then down. */
  readonly ready: Promise<void>;
  readonly #entry = ownFile('model/head/prompt-thread.js').href;
  readonly #piscina = createPiscina();
  readonly #guard = new Guard();
  readonly #worker: Worker;
  readonly #loading: Promise<unknown>;
  readonly #exited = deferred();
  #reason: SepalError | undefined;

  /** A GGUF's vocabulary must last until `stop` has resolved. */
  constructor(checkpoint: Checkpoint, table: VocabularyTable | undefined) {
    this.#loading = this.#run({ kind: 'load', checkpoint, table, guard: this.#guard.cells });
    const worker = (this.#worker = this.#piscina.threads[0]!);
    allowStdioPipes(worker);
    worker.once('error', (error) => this.#died(error));
    worker.once('exit', (code) => {
      this.#died(new Error(`it exited with code ${code}`));
      this.#guard.abandon();
      // This also rejects the tasks that piscina still has in its queue.
      void this.#piscina.destroy().then(this.#exited.resolve);
    });
    this.ready = this.#start();
  }

  get isDown(): boolean {
    return this.#reason !== undefined;
  }

  get threadId(): number {
    return this.#worker.threadId;
  }

  get exited(): Promise<void> {
    return this.#exited.promise;
  }

  listTokens(): Promise<TokenTable> {
    return this.#run({ kind: 'listTokens' });
  }

  async encode(prompt: Prompt, options: EncodeOptions): Promise<Turn> {
    return this.#run({ kind: 'encode', prompt: sendable('The prompt', prompt).value, options });
  }

  probe<Result>(module: URL, name: string, ...args: unknown[]): Promise<Result> {
    return this.#run({ kind: 'probe', url: module.href, name, args });
  }

  /** No watchdog checks this thread. */
  unwatched<Result>(work: Promise<Result>): Promise<Result> {
    return work;
  }

  /** Resolves when the thread has exited. Its tasks reject with the first reason. */
  async stop(reason: SepalError): Promise<void> {
    if (!this.#reason) {
      this.#reason = reason;
      await Promise.all([this.#guard.close(), settlesWithin(this.#loading, START_GRACE_MS)]);
      await this.#piscina.destroy();
    }
    await this.exited;
  }

  async #start(): Promise<void> {
    try {
      if (await settlesWithin(this.#loading, START_TIMEOUT_MS)) return void (await this.#loading);
      throw new SepalError('START_FAILED', `The tokenizer was not loaded within ${START_TIMEOUT_MS} ms`);
    } catch (error) {
      this.stop(error as SepalError).catch(noop);
      throw error;
    }
  }

  /** It gives piscina no signal: an abort would terminate the thread, perhaps inside libllama. */
  async #run<Result>(task: PromptTask): Promise<Result> {
    if (this.#reason) throw this.#reason;
    const answer = (await this.#piscina.run({ entry: this.#entry, ...task }).catch((cause: unknown) => {
      throw this.#reason ?? new SepalError('TASK_FAILED', `The tokenizer failed: ${messageOf(cause)}`, { cause });
    })) as Answer;
    if (this.#reason) throw this.#reason;
    if ('error' in answer) throw unpackError(answer.error);
    return answer.value as Result;
  }

  #died(cause: unknown): void {
    this.#reason ??= new SepalError('THREAD_DIED', `The tokenizer's thread died: ${messageOf(cause)}`, { cause });
  }
}
