import { noop, onAbort } from '../../async.js';
import { SepalError } from '../../errors.js';
import type { ChatMessage, Head, SamplingOptions, Sequence } from '../../model/index.js';
import { checkStops, StopScanner } from '../../model/text/stops.js';
import { abortReason } from '../net/host.js';
import { showContext } from '../rules/context.js';
import type { Chain, ChainCounts, ChainSettings, WaitListener } from './chain.js';
import { type KeptChains, sharedLength, type Source } from './kept.js';

export interface GenerateOptions extends SamplingOptions {
  /** Without it, the answer runs until it ends, or fills the usable context. */
  maxTokens?: number | undefined;
  /** The answer ends before the first of these. */
  stop?: readonly string[] | undefined;
  /** Skip the chat template. */
  raw?: boolean | undefined;
  /** False keeps nodes from pushing to each other. It changes the latency, and never the text. */
  pushes?: boolean | undefined;
  priority?: number | undefined;
  /** Keeps the KV cache after a whole answer. A later prompt with the same key reuses the whole messages that it shares. */
  reuseKey?: string | undefined;
  /** Called once nodes have taken the request, before they read its prompt. */
  onOpen?: (() => void) | undefined;
  onWait?: WaitListener | undefined;
  signal?: AbortSignal | undefined;
}

export interface GenerationResult extends ChainCounts {
  text: string;
  /** The new tokens, without the end-of-text one. */
  tokenIds: number[];
  promptTokens: number;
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
  /** The model's own. */
  readonly contextTokens: number;
  usableTokens(): number;
  readonly frameTokens: number;
  /** The caller closes it, or hands it to `kept`. */
  chain(settings: Pick<ChainSettings, 'maxLength' | 'priority' | 'pushes'>): Chain;
}

const ENDED = new SepalError('CALL_ABORTED', 'The generation has ended');

type Prompt = string | readonly ChatMessage[];

/** One answer. Iterate it for the text, in whole characters; leaving the loop cancels it. Nothing starts until then. */
export class Generation implements AsyncIterable<string> {
  readonly #host: GenerationHost;
  /** A copy, since callers add to their list of messages while they read the answer. */
  #source: Source = '';
  readonly #prompt: Prompt;
  readonly #scanner: StopScanner;
  readonly #options: GenerateOptions;
  readonly #pieces: AsyncGenerator<string>;
  readonly #result: GenerationResult = {
    text: '',
    tokenIds: [],
    pushesUsed: 0,
    failovers: 0,
    pauses: 0,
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
    this.#scanner = new StopScanner(checkStops(options.stop));
    this.#pieces = this.#run();
  }

  [Symbol.asyncIterator](): AsyncIterator<string> {
    return this.#pieces;
  }

  /** As it stands now. */
  get result(): GenerationResult {
    const { text, tokenIds } = this.#result;
    return { ...this.#result, text: text + this.#scanner.held, tokenIds: [...tokenIds], ...this.#chain?.counts() };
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
    const { signal, raw } = this.#options;
    const prompt = this.#prompt;
    if (signal?.aborted) throw abortReason(signal);
    const sequence = await this.#host.head.begin(prompt, this.#options).catch((error: SepalError) => {
      throw error.code === 'CONTEXT_EXCEEDED' ? this.#tooLong(error.code, error.message) : error;
    });
    const tokens = (this.#result.promptTokens = sequence.promptIds.length);
    if (signal?.aborted || tokens >= this.#host.usableTokens()) {
      await sequence.finish();
      if (signal?.aborted) throw abortReason(signal);
      throw this.#tooLong('BUDGET_EXCEEDED', `A prompt of ${tokens} tokens leaves no room for an answer`);
    }
    if (typeof prompt !== 'string') this.#source = prompt.map((message) => ({ ...message }));
    else this.#source = raw ? prompt : [{ role: 'user', content: prompt }];
    // The reader may never ask again, so the signal frees everything by itself.
    this.#unwatch = signal && onAbort(signal, () => void this.#release(sequence, abortReason(signal)));
    return sequence;
  }

  #tooLong(code: SepalError['code'], problem: string): SepalError {
    return new SepalError(code, `${problem}. ${showContext(this.#host.usableTokens(), this.#host.contextTokens)}`);
  }

  async *#run(): AsyncGenerator<string> {
    const { signal, maxTokens } = this.#options;
    const result = this.#result;
    const scanner = this.#scanner;
    const startMs = performance.now();
    const sequence = await (this.#sequence ??= this.#begin());
    try {
      const chain = await this.#readPrompt(sequence);
      let reason: GenerationResult['finishReason'];
      while (!reason) {
        const token = await sequence.next(await chain.output());
        this.#time(performance.now() - startMs);
        const text = scanner.push(token.text, token.name);
        const count = token.isEnd ? 0 : result.tokenIds.push(token.id);
        if (token.isEnd || scanner.stopped) reason = 'stop';
        else if (count === maxTokens || this.#fillsContext(result.promptTokens + count)) reason = 'length';
        else chain.submit(token.embedding); // Before the yield, so that the nodes work while the reader does.
        result.text += text;
        if (text) yield text;
        if (this.#stopping) reason = 'stop';
      }
      await chain.settle();
      const rest = scanner.push(await sequence.finish()) + scanner.flush();
      result.text += rest;
      result.finishReason = scanner.stopped ? 'stop' : reason;
      this.#keep(chain, sequence);
      if (rest) yield rest;
    } catch (error) {
      throw signal?.aborted ? abortReason(signal) : error;
    } finally {
      this.#unwatch?.();
      await this.#release(sequence, ENDED);
    }
  }

  /** An answer that is already past a context that has shrunk has lost a node. That is a failure, not its length. */
  #fillsContext(length: number): boolean {
    return length === this.#host.usableTokens() || length === this.#host.contextTokens;
  }

  async #readPrompt(sequence: Sequence): Promise<Chain> {
    const { contextTokens, frameTokens, kept } = this.#host;
    const { maxTokens = Infinity, priority, pushes = true, onWait, signal } = this.#options;
    const key = this.#reuseKey();
    const promptTokens = sequence.promptIds.length;
    const parts = key === undefined ? 0 : kept.equalParts(key, this.#source);
    const reusable = parts > 0 ? await this.#reusableIds(sequence, parts) : [];
    // From here on there is a chain for the signal to close.
    signal?.throwIfAborted();
    const reused = key === undefined ? undefined : kept.take(key, this.#source, parts, reusable);
    const maxLength = key === undefined ? Math.min(contextTokens, promptTokens + maxTokens) : contextTokens;
    const chain = (this.#chain = reused?.chain ?? this.#host.chain({ maxLength, priority, pushes }));
    if (reused) chain.resume(reused.tokens, promptTokens, onWait);
    else await chain.open(promptTokens, onWait);
    this.#options.onOpen?.();
    for (let at = reused?.tokens ?? 0; at < promptTokens; at += frameTokens) {
      chain.submit(await sequence.embedPrompt(at, Math.min(promptTokens, at + frameTokens)));
    }
    return chain;
  }

  /** The prompt's tokens up to the end of its first `parts` messages. Its last token is left to run, for its output. */
  async #reusableIds({ promptIds }: Sequence, parts: number): Promise<readonly number[]> {
    const ids = promptIds.slice(0, -1);
    if (typeof this.#source === 'string') return ids;
    // A template may refuse a conversation that ends there. Nothing is then reused.
    const whole = await this.#host.head.encodeMessages(this.#source.slice(0, parts), this.#options.signal).catch(noop);
    return ids.slice(0, sharedLength(ids, whole ?? []));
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
    const { kept } = this.#host;
    const { text, tokenIds } = this.#result;
    if (typeof this.#source === 'string') return kept.keep(key, this.#source, promptIds, chain);
    const messages = [...this.#source, { role: 'assistant', content: text }];
    kept.keep(key, messages, [...promptIds, ...tokenIds].slice(0, chain.tokens), chain);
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
