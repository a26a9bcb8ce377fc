import PQueue from 'p-queue';
import { noop, onAbort } from '../../async.js';
import { SepalError } from '../../errors.js';
import { MB } from '../../limits.js';
import type { VocabularyTable } from '../engine/vocabulary.js';
import { abortedError } from '../options.js';
import type { Turn } from '../text/chat.js';
import type { EncodeOptions } from '../text/index.js';
import type { Checkpoint } from '../types.js';
import { PromptEncoder } from './prompt-encoder.js';
import { countCharacters, MAX_CHARACTERS_PER_TOKEN } from './prompt-size.js';
import type { Prompt } from './protocol.js';

/** For each of the two threads. */
const MAX_WAITING_CHARACTERS = 64 * MB;
/** At worst, a run of one letter, this takes about a tenth of a second. */
const MAX_SHORT_CHARACTERS = 16_384;

/** Prompts that share a thread, the shortest first. The thread starts when one needs it, and so again after a death. */
class Lane {
  /** In the prompts that are waiting or being encoded. */
  characters = 0;
  encoder: PromptEncoder | undefined;
  /** Piscina's own queue has no priorities, and cannot drop a waiting task without being able to end a running one. */
  readonly #queue = new PQueue({ concurrency: 1 });
  readonly #createEncoder: () => PromptEncoder;
  #stopped: SepalError | undefined;

  constructor(createEncoder: () => PromptEncoder) {
    this.#createEncoder = createEncoder;
  }

  async start(): Promise<void> {
    await this.#queue.add(() => this.#readyEncoder());
  }

  /** The signal releases the caller at once. A prompt that is being encoded keeps its place until it is done. */
  encode(prompt: Prompt, how: EncodeOptions, characters: number, signal: AbortSignal | undefined): Promise<Turn> {
    return new Promise<Turn>((resolve, reject) => {
      if (this.characters > 0 && this.characters + characters > MAX_WAITING_CHARACTERS) {
        throw new SepalError('QUEUE_FULL', 'Too much text is waiting for the tokenizer', { retryAfterMs: 1000 });
      }
      if (signal?.aborted) throw abortedError('The prompt', signal);
      const unwatch = signal ? onAbort(signal, () => reject(abortedError('The prompt', signal))) : noop;
      const work = async (): Promise<Turn> => {
        try {
          if (signal?.aborted) throw abortedError('The prompt', signal);
          return await (await this.#readyEncoder()).encode(prompt, how);
        } finally {
          this.characters -= characters;
          unwatch();
        }
      };
      this.characters += characters;
      this.#queue.add(work, { priority: -characters }).then(resolve, reject);
    });
  }

  async stop(reason: SepalError): Promise<void> {
    this.#stopped ??= reason;
    await this.encoder?.stop(reason);
    await this.#queue.onIdle();
  }

  /** Only from the queue, so never twice at once. */
  async #readyEncoder(): Promise<PromptEncoder> {
    if (this.encoder?.isDown) await this.encoder.exited;
    if (this.#stopped) throw this.#stopped;
    if (!this.encoder || this.encoder.isDown) this.encoder = this.#createEncoder();
    await this.encoder.ready;
    return this.encoder;
  }
}

/** Turns prompts into ids. Encoding cannot be paused, so long prompts have a thread of their own. */
export class Prompts {
  readonly #checkpoint: Checkpoint;
  readonly #short: Lane;
  readonly #long: Lane;

  /** A GGUF's vocabulary must last until `stop` has resolved. */
  constructor(checkpoint: Checkpoint, table?: VocabularyTable) {
    const createEncoder = (): PromptEncoder => new PromptEncoder(checkpoint, table);
    this.#checkpoint = checkpoint;
    this.#short = new Lane(createEncoder);
    this.#long = new Lane(createEncoder);
  }

  /** In the prompts that are waiting or being encoded. */
  get characters(): number {
    return this.#short.characters + this.#long.characters;
  }

  /** The thread for short prompts, unless it is down. */
  get thread(): PromptEncoder | undefined {
    const { encoder } = this.#short;
    return encoder?.isDown ? undefined : encoder;
  }

  /** Starts the thread for short prompts, so that a bad tokenizer is found now. Call `stop` even if this rejects. */
  start(): Promise<void> {
    return this.#short.start();
  }

  async stop(reason: SepalError): Promise<void> {
    await Promise.all([this.#short.stop(reason), this.#long.stop(reason)]);
  }

  async encode(prompt: Prompt, how: EncodeOptions, signal: AbortSignal | undefined): Promise<number[]> {
    return (await this.encodeTurn(prompt, how, signal)).ids;
  }

  async encodeTurn(prompt: Prompt, how: EncodeOptions, signal: AbortSignal | undefined): Promise<Turn> {
    const { contextTokens } = this.#checkpoint.config;
    const tooLong = (size: string): SepalError =>
      new SepalError('CONTEXT_EXCEEDED', `A prompt of ${size} leaves no room in a context of ${contextTokens} tokens`);
    const characters = countCharacters(prompt, how);
    if (prompt.length === 0) throw new SepalError('INVALID_ARGUMENT', 'The prompt is empty');
    if (characters > contextTokens * MAX_CHARACTERS_PER_TOKEN) throw tooLong(`about ${characters} characters`);

    const lane = characters > MAX_SHORT_CHARACTERS ? this.#long : this.#short;
    const turn = await lane.encode(prompt, how, characters, signal);
    if (turn.ids.length >= (how.maxTokens ?? contextTokens)) throw tooLong(`${turn.ids.length} tokens`);
    return turn;
  }
}
