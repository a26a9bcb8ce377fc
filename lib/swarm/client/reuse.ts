import { noop } from '../../async.js';
import type { AnswerRequest, Chain } from './chain.js';
import type { GenerateOptions, GenerationHost } from './generation.js';
import { sharedLength, type Source } from './kept.js';

/** Gets one answer its chain, with whatever earlier answers have cached, and keeps that chain for later ones. */
export class Reuse {
  readonly #host: GenerationHost;
  readonly #ids: readonly number[];
  readonly #source: Source;
  readonly #options: GenerateOptions;
  readonly #key: string | undefined;

  constructor(host: GenerationHost, prompt: { ids: readonly number[]; source: Source }, options: GenerateOptions) {
    const { reuseKey, priority = 0, pushes = true } = options;
    this.#host = host;
    this.#ids = prompt.ids;
    this.#source = prompt.source;
    this.#options = options;
    // A chain's settings are fixed, so they are part of the key.
    this.#key = reuseKey === undefined ? undefined : `${priority} ${pushes} ${reuseKey}`;
  }

  get isWanted(): boolean {
    return this.#key !== undefined;
  }

  /** `hold` is given the chain before anything waits on it. The caller closes that, or hands it to `keep`. */
  async open(request: AnswerRequest, hold: (chain: Chain) => void): Promise<Chain> {
    const { contextTokens, kept } = this.#host;
    const { maxTokens = Infinity, priority = 0, pushes = true, signal } = this.#options;
    const key = this.#key;
    const parts = key === undefined ? 0 : kept.equalParts(key, this.#source);
    const reusable = parts > 0 ? await this.#reusableIds(parts) : [];
    signal?.throwIfAborted();
    const reused = key === undefined ? undefined : kept.take(key, this.#source, parts, reusable);
    const maxLength = key === undefined ? Math.min(contextTokens, this.#ids.length + maxTokens) : contextTokens;
    const chain = reused?.chain ?? this.#host.chain({ maxLength, priority, pushes });
    hold(chain);
    if (reused) chain.resume(request, reused.tokens);
    else await chain.open(request);
    return chain;
  }

  /** After `chain.rest()` has resolved to true. */
  keep(chain: Chain, text: string, tokenIds: readonly number[]): void {
    const { kept } = this.#host;
    if (typeof this.#source === 'string') return kept.keep(this.#key!, this.#source, this.#ids, chain);
    const messages = [...this.#source, { role: 'assistant', content: text }];
    kept.keep(this.#key!, messages, [...this.#ids, ...tokenIds].slice(0, chain.cachedTokens), chain);
  }

  /** The prompt's tokens up to the end of its first `parts` messages. Its last token is left to run, for its output. */
  async #reusableIds(parts: number): Promise<readonly number[]> {
    const ids = this.#ids.slice(0, -1);
    if (typeof this.#source === 'string') return ids;
    // A template may refuse a conversation that ends there. Nothing is then reused.
    const whole = await this.#host.tokenizer.prompts
      .encode(this.#source.slice(0, parts), { addGenerationPrompt: false }, this.#options.signal)
      .catch(noop);
    return ids.slice(0, sharedLength(ids, whole ?? []));
  }
}
