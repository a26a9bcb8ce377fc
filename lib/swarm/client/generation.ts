import { noop, onAbort } from '../../async.js';
import { type ErrorCode, SepalError } from '../../errors.js';
import type { ChatMessage, Head, Sequence } from '../../model/index.js';
import { abortReason } from '../host.js';
import type { Chain, ChainCounts, ChainSettings } from './chain.js';
import type { KeptChains } from './kept.js';

export interface GenerateOptions {
  /** Without it, the answer runs until it ends, or the context or a node's budget is full. */
  maxTokens?: number | undefined;
  /** 0, the default, is greedy. */
  temperature?: number | undefined;
  topP?: number | undefined;
  seed?: number | undefined;
  presencePenalty?: number | undefined;
  frequencyPenalty?: number | undefined;
  /** Skip the chat template. */
  raw?: boolean | undefined;
  /** False keeps nodes from pushing to each other. It changes the latency, and never the text. */
  pushes?: boolean | undefined;
  priority?: number | undefined;
  /** Keeps the KV cache after a whole answer. A later prompt with the same key reuses the prefix that it shares. */
  reuseKey?: string | undefined;
  /** Called once nodes have taken the request, before they read its prompt. */
  onOpen?: (() => void) | undefined;
  signal?: AbortSignal | undefined;
}

export interface GenerationResult extends ChainCounts {
  text: string;
  /** The new tokens, without the end-of-text one. */
  tokenIds: number[];
  promptTokens: number;
  /** Of the prompt's tokens, how many were in a kept cache. */
  reusedTokens: number;
  /** Undefined until the answer is whole. */
  finishReason: 'stop' | 'length' | undefined;
  firstTokenMs: number | undefined;
  /** After the first token. */
  tokensPerSecond: number | undefined;
}

/** What a generation borrows from its client. */
export interface GenerationHost {
  readonly head: Head;
  readonly kept: KeptChains<Chain>;
  readonly contextTokens: number;
  readonly frameTokens: number;
  /** The caller closes it, or hands it to `kept`. */
  chain(settings: Pick<ChainSettings, 'maxLength' | 'priority' | 'pushes'>): Chain;
}

/** An answer under way that no node has room for has reached its length. */
const OUT_OF_ROOM = new Set<ErrorCode>(['BUDGET_EXCEEDED', 'BUDGET_FULL']);
const ENDED = new SepalError('CALL_ABORTED', 'The generation has ended');

type Prompt = string | readonly ChatMessage[];

/** One answer. Iterate it for the text, in whole characters; leaving the loop cancels it. Nothing starts until then. */
export class Generation implements AsyncIterable<string> {
  readonly #host: GenerationHost;
  readonly #prompt: Prompt;
  readonly #options: GenerateOptions;
  readonly #pieces: AsyncGenerator<string>;
  readonly #result: GenerationResult = {
    text: '',
    tokenIds: [],
    pushesUsed: 0,
    failovers: 0,
    promptTokens: 0,
    reusedTokens: 0,
    finishReason: undefined,
    firstTokenMs: undefined,
    tokensPerSecond: undefined,
    route: [],
  };
  #chain: Chain | undefined;
  #sequence: Promise<Sequence> | undefined;
  #unwatch: (() => void) | undefined;
  #stopping = false;

  constructor(host: GenerationHost, prompt: Prompt, options: GenerateOptions) {
    this.#host = host;
    this.#prompt = prompt;
    this.#options = options;
    this.#pieces = this.#run();
  }

  [Symbol.asyncIterator](): AsyncIterator<string> {
    return this.#pieces;
  }

  /** As it stands now. */
  get result(): GenerationResult {
    return { ...this.#result, tokenIds: [...this.#result.tokenIds], ...this.#chain?.counts() };
  }

  /** Reads to the end. */
  async complete(): Promise<GenerationResult> {
    while (!(await this.#pieces.next()).done);
    return this.result;
  }

  /** Tokenizes the prompt now, asks no node, and resolves to its length. After it, read the answer or fire its signal. */
  async prepare(): Promise<number> {
    return (await (this.#sequence ??= this.#begin())).promptIds.length;
  }

  /** Ends the answer, with 'stop', at the piece that was read last. Read on to the end, and its cache can be kept. */
  stop(): void {
    this.#stopping = true;
  }

  async #begin(): Promise<Sequence> {
    const { raw, temperature, topP, seed, presencePenalty, frequencyPenalty, signal } = this.#options;
    if (signal?.aborted) throw abortReason(signal);
    const sampling = { raw, temperature, topP, seed, presencePenalty, frequencyPenalty, signal };
    const sequence = await this.#host.head.begin(this.#prompt, sampling);
    this.#result.promptTokens = sequence.promptIds.length;
    if (signal?.aborted) {
      await sequence.finish();
      throw abortReason(signal);
    }
    // The reader may never ask again, so the signal frees everything by itself.
    this.#unwatch = signal && onAbort(signal, () => void this.#release(sequence, abortReason(signal)));
    return sequence;
  }

  async *#run(): AsyncGenerator<string> {
    const { signal } = this.#options;
    const result = this.#result;
    const startMs = performance.now();
    const sequence = await (this.#sequence ??= this.#begin());
    try {
      if (signal?.aborted) throw abortReason(signal);
      const { chain, maxLength } = await this.#readPrompt(sequence);

      let reason: GenerationResult['finishReason'];
      while (!reason) {
        const hidden = await chain.output().catch((error: SepalError) => {
          if (!OUT_OF_ROOM.has(error.code) || result.tokenIds.length === 0) throw error;
        });
        if (!hidden) break;
        const token = await sequence.next(hidden);
        this.#time(performance.now() - startMs);
        if (token.isEnd) reason = 'stop';
        else if (result.promptTokens + result.tokenIds.push(token.id) === maxLength) reason = 'length';
        else chain.submit(token.embedding); // Before the yield, so that the nodes work while the reader does.
        result.text += token.text;
        if (token.text) yield token.text;
        if (this.#stopping) reason = 'stop';
      }
      if (reason) await chain.settle();
      const rest = await sequence.finish();
      result.text += rest;
      result.finishReason = reason ?? 'length';
      this.#keep(chain, sequence);
      if (rest) yield rest;
    } catch (error) {
      throw signal?.aborted ? abortReason(signal) : error;
    } finally {
      this.#unwatch?.();
      await this.#release(sequence, ENDED);
    }
  }

  /** `maxLength` is where the answer ends. */
  async #readPrompt(sequence: Sequence): Promise<{ chain: Chain; maxLength: number }> {
    const { contextTokens, frameTokens, kept } = this.#host;
    const { maxTokens = Infinity, priority, pushes = true } = this.#options;
    const key = this.#reuseKey();
    const promptTokens = sequence.promptIds.length;
    const maxLength = Math.min(contextTokens, promptTokens + maxTokens);
    const reused = key === undefined ? undefined : kept.take(key, sequence.promptIds);
    const settings = { maxLength: key === undefined ? maxLength : contextTokens, priority, pushes };
    const chain = (this.#chain = reused?.chain ?? this.#host.chain(settings));
    if (reused) chain.resume((this.#result.reusedTokens = reused.tokens), promptTokens);
    else await chain.open(promptTokens);
    this.#options.onOpen?.();
    for (let at = this.#result.reusedTokens; at < promptTokens; at += frameTokens) {
      chain.submit(await sequence.embedPrompt(at, Math.min(promptTokens, at + frameTokens)));
    }
    return { chain, maxLength };
  }

  /** A chain's settings are fixed, so they are part of the key. */
  #reuseKey(): string | undefined {
    const { reuseKey, priority = 0, pushes = true } = this.#options;
    return reuseKey === undefined ? undefined : `${priority} ${pushes} ${reuseKey}`;
  }

  #keep(chain: Chain, { promptIds }: Sequence): void {
    const key = this.#reuseKey();
    if (key === undefined || !chain.rest()) return;
    this.#letGo();
    this.#host.kept.keep(key, [...promptIds, ...this.#result.tokenIds].slice(0, chain.tokens), chain);
  }

  #letGo(): Chain | undefined {
    const chain = this.#chain;
    Object.assign(this.#result, chain?.counts());
    this.#chain = undefined;
    return chain;
  }

  /** The chain's streams close in the background, and the client waits for that. */
  async #release(sequence: Sequence, reason: SepalError): Promise<void> {
    void this.#letGo()?.close(reason);
    await sequence.finish().catch(noop); // It fails only with the head, which has then freed everything.
  }

  #time(elapsedMs: number): void {
    const result = this.#result;
    if (result.firstTokenMs === undefined) result.firstTokenMs = elapsedMs;
    else result.tokensPerSecond = (1000 * result.tokenIds.length) / (elapsedMs - result.firstTokenMs);
  }
}
