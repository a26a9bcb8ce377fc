import { invalid, SepalError } from '../../errors.js';
import type { Scoring, TokenLogprob } from '../logprobs.js';
import { checkInteger } from '../options.js';
import type { ModelConfig } from '../types.js';
import type { HeadConnection } from './connection.js';
import type { Token } from './protocol.js';

/** One prompt and its answer. Whoever begins it must finish it. */
export interface Sequence extends AsyncDisposable {
  readonly promptIds: readonly number[];
  /** The first block's input for these tokens of the prompt. `to` is excluded. */
  embedPrompt(from: number, to: number): Promise<Float32Array>;
  /** Chooses the token that follows the last row of `lastHidden`, which is the last block's output. */
  next(lastHidden: Float32Array): Promise<Token>;
  /** @internal `lastHidden` is the last block's output for a slice of the prompt. */
  score(lastHidden: Float32Array, scoring: Scoring): Promise<TokenLogprob[]>;
  /** Frees the sequence, and returns the text that was held back. It never rejects, and a second call returns ''. */
  finish(): Promise<string>;
}

/** Embedded in one request, so that other sequences' tokens get their turns. */
const EMBED_TOKENS = 256;

export class HeadSequence implements Sequence {
  readonly promptIds: readonly number[];
  readonly #connection: HeadConnection;
  readonly #number: number;
  readonly #hiddenSize: number;
  /** The length of one row of the last block's output. */
  readonly #outputSize: number;
  /** Undefined once it has finished. */
  #onFinish: (() => void) | undefined;
  #choosing = false;

  constructor(
    connection: HeadConnection,
    number: number,
    promptIds: number[],
    config: ModelConfig,
    onFinish: () => void,
  ) {
    this.promptIds = Object.freeze(promptIds);
    this.#connection = connection;
    this.#number = number;
    this.#hiddenSize = config.hiddenSize;
    this.#outputSize = config.givesLogits ? config.vocabSize : config.hiddenSize;
    this.#onFinish = onFinish;
  }

  async embedPrompt(from: number, to: number): Promise<Float32Array> {
    checkInteger('from', from, 0, this.promptIds.length);
    checkInteger('to', to, from, this.promptIds.length);
    const rows = new Float32Array((to - from) * this.#hiddenSize);
    for (let at = from; at < to; at += EMBED_TOKENS) {
      const ids = this.promptIds.slice(at, Math.min(to, at + EMBED_TOKENS));
      rows.set(await this.#connectionIfOpen().control.embed(ids), (at - from) * this.#hiddenSize);
    }
    return rows;
  }

  async next(lastHidden: Float32Array): Promise<Token> {
    if (!(lastHidden instanceof Float32Array) || lastHidden.length === 0 || lastHidden.length % this.#outputSize > 0) {
      throw invalid('lastHidden', `a Float32Array of one or more rows of ${this.#outputSize}`, lastHidden);
    }
    if (this.#choosing) throw new SepalError('INVALID_ARGUMENT', 'A sequence chooses one token at a time');
    this.#choosing = true;
    try {
      return await this.#connectionIfOpen().choose({
        sequence: this.#number,
        hidden: lastHidden.slice(-this.#outputSize),
      });
    } finally {
      this.#choosing = false;
    }
  }

  async score(lastHidden: Float32Array, scoring: Scoring): Promise<TokenLogprob[]> {
    return this.#connectionIfOpen().control.score(lastHidden, scoring);
  }

  async finish(): Promise<string> {
    if (!this.#onFinish) return '';
    this.#onFinish();
    this.#onFinish = undefined;
    // A thread that is gone has freed it.
    return this.#connection.control.finish(this.#number).catch(() => '');
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.finish();
  }

  #connectionIfOpen(): HeadConnection {
    if (!this.#onFinish) throw new SepalError('SESSION_CLOSED', 'The sequence has finished');
    return this.#connection;
  }
}
