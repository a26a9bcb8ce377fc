import { noop, onAbort } from '../../async.js';
import { SepalError } from '../../errors.js';
import type { Probeable } from '../../threads/thread.js';
import { checkAborted } from '../checkpoint/files.js';
import type { NativeVocabulary } from '../engine/vocabulary.js';
import { abortedError } from '../options.js';
import { fetchTokenizer } from '../text/fetch.js';
import { type Detokenizer, detokenizer } from '../text/index.js';
import { tokensOf } from '../text/vocabulary.js';
import type { Checkpoint, FetchOptions } from '../types.js';
import { Prompts } from './prompts.js';

/** A model's text alone, with no weights. Prompts are encoded on other threads, and tokens are decoded on this one. */
export class Tokenizer {
  readonly prompts: Prompts;
  /** Tokens that are never chosen. */
  readonly suppressedIds: readonly number[];
  detokenizer!: Detokenizer;
  readonly #vocabulary: NativeVocabulary | undefined;
  #closed: Promise<void> | undefined;

  private constructor(checkpoint: Checkpoint, vocabulary: NativeVocabulary | undefined) {
    this.prompts = new Prompts(checkpoint, vocabulary?.table);
    this.suppressedIds = vocabulary?.table.suppressedIds ?? [];
    this.#vocabulary = vocabulary;
  }

  static async start(checkpoint: Checkpoint, options: FetchOptions): Promise<Tokenizer> {
    const { signal } = options;
    let tokenizer: Tokenizer | undefined;
    let unwatch = noop;
    try {
      const vocabulary = await fetchTokenizer(checkpoint, options);
      const made = (tokenizer = new Tokenizer(checkpoint, vocabulary));
      checkAborted(signal);
      if (signal) unwatch = onAbort(signal, () => void made.close());
      await made.prompts.start();
      made.detokenizer = detokenizer(tokensOf(vocabulary?.table ?? (await made.prompts.thread!.listTokens())));
      return made;
    } catch (error) {
      await tokenizer?.close();
      throw signal?.aborted ? abortedError('Loading the model', signal) : error;
    } finally {
      unwatch();
    }
  }

  /** For the soak harness. */
  get threads(): Record<string, Probeable | undefined> {
    return { tokenizer: this.prompts.thread };
  }

  /** What is being encoded rejects. Harmless to repeat. */
  close(): Promise<void> {
    const reason = new SepalError('POOL_CLOSED', "The model's tokenizer is closed");
    return (this.#closed ??= this.prompts.stop(reason).then(() => this.#vocabulary?.free()));
  }
}
