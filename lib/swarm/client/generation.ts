import { onAbort } from '../../async.js';
import { SepalError } from '../../errors.js';
import type { TokenLogprob } from '../../model/index.js';
import { checkStops, StopScanner } from '../../model/text/stops.js';
import { abortReason } from '../net/host.js';
import type { Chain } from './chain.js';
import { type ChainCounts, noCounts } from './counts.js';
import { checkRoom, type EncodedPrompt, encodePrompt, isEncoded, type PromptInput } from './encode.js';
import { GrowingText } from './growing-text.js';
import { Logprobs } from './logprobs.js';
import type { WaitListener } from './opener.js';
import { Reuse, type ReuseHost } from './reuse.js';
import { readSettings, type SteeringOptions } from './settings.js';

export interface GenerateOptions extends SteeringOptions {
  /** Without it, the answer runs until it ends, or fills the usable context. 0 only reads the prompt. */
  maxTokens?: number | undefined;
  /** The answer ends before the first of these. Up to 64 strings of up to 1,024 characters. */
  stop?: readonly string[] | undefined;
  /** Skip the chat template. */
  raw?: boolean | undefined;
  /** False keeps nodes from pushing to each other. It changes the latency, and never the text. */
  pushes?: boolean | undefined;
  /** False turns off the drafts that the last node makes. It changes the speed, and in f32 never the text. */
  drafts?: boolean | undefined;
  /** On each node, a higher one runs first. 0 by default. */
  priority?: number | undefined;
  /** Prompts with the same key reuse the KV cache of the whole messages that they share. It is kept after a whole answer. */
  reuseKey?: string | undefined;
  /** Called once nodes have taken the request, before they read its prompt. */
  onOpen?: (() => void) | undefined;
  /** Called with true when the answer begins to wait for full nodes, and with false when it goes on. */
  onWait?: WaitListener | undefined;
  /** Cancels the answer. Nothing else limits a wait for full nodes. */
  signal?: AbortSignal | undefined;
}

export interface GenerationResult extends ChainCounts {
  text: string;
  /** The new tokens, without the end-of-text one. */
  tokenIds: number[];
  promptTokens: number;
  /** Undefined until the answer is whole. 'length' means that it reached `maxTokens` or the usable context. */
  finishReason: 'stop' | 'length' | undefined;
  /** The one of `stop` that ended the answer. */
  stopString: string | undefined;
  firstTokenMs: number | undefined;
  /** After the first token. */
  tokensPerSecond: number | undefined;
}

/** What a generation borrows from its client. */
export interface GenerationHost extends ReuseHost {
  /** The default of the option. */
  readonly drafts: boolean;
}

const ENDED = new SepalError('CALL_ABORTED', 'The generation has ended');

type Prompt = PromptInput | EncodedPrompt;

/** One answer. Iterate it for the text, in whole characters; leaving the loop cancels it. Nothing starts until then. */
export class Generation implements AsyncIterable<string> {
  readonly #host: GenerationHost;
  readonly #prompt: Prompt;
  readonly #scanner: StopScanner;
  readonly #options: GenerateOptions;
  readonly #pieces: AsyncGenerator<string>;
  readonly #text = new GrowingText();
  readonly #result: Omit<GenerationResult, 'text' | 'stopString'> = {
    tokenIds: [],
    ...noCounts(),
    promptTokens: 0,
    finishReason: undefined,
    firstTokenMs: undefined,
    tokensPerSecond: undefined,
  };
  #settings!: ReturnType<typeof readSettings>;
  readonly #logprobs: Logprobs;
  #chain: Chain | undefined;
  #encoded: Promise<EncodedPrompt> | undefined;
  #stopping = false;

  constructor(host: GenerationHost, prompt: Prompt, options: GenerateOptions) {
    this.#host = host;
    this.#prompt = prompt;
    this.#options = options;
    this.#logprobs = new Logprobs(options);
    this.#scanner = new StopScanner(checkStops(options.stop));
    this.#pieces = this.#run();
  }

  [Symbol.asyncIterator](): AsyncIterator<string> {
    return this.#pieces;
  }

  /** As it stands now. */
  get result(): GenerationResult {
    const text = this.#text.toString() + this.#scanner.held;
    const { stopString } = this.#scanner;
    return { text, stopString, ...this.#result, tokenIds: [...this.#result.tokenIds], ...this.#chain?.counts() };
  }

  /** The length of `result.tokenIds`, without the copy that `result` makes. */
  get tokenCount(): number {
    return this.#result.tokenIds.length;
  }

  /** With the option: one for each of `result.tokenIds` so far, and then one for the token that ended the answer. */
  get logprobs(): readonly TokenLogprob[] {
    return this.#logprobs.ofAnswer;
  }

  /** With the option: one for each of the prompt's tokens after the first. All are here before the first text. */
  get promptLogprobs(): readonly TokenLogprob[] {
    return this.#logprobs.ofPrompt;
  }

  /** Reads to the end. */
  async complete(): Promise<GenerationResult> {
    while (!(await this.#pieces.next()).done);
    return this.result;
  }

  /** Tokenizes the prompt now, asks no node, and resolves to its length. */
  async prepare(): Promise<number> {
    return (await (this.#encoded ??= this.#encode())).ids.length;
  }

  /** Ends the answer, with 'stop', at the piece that was read last. Read on to the end, and its cache can be kept. */
  stop(): void {
    this.#stopping = true;
  }

  async #encode(): Promise<EncodedPrompt> {
    const { signal, raw } = this.#options;
    const prompt = this.#prompt;
    if (signal?.aborted) throw abortReason(signal);
    this.#settings = readSettings(this.#options, this.#host.tokenizer, this.#host.vocabSize);
    const encoded = isEncoded(prompt) ? prompt : await encodePrompt(this.#host, prompt, { raw, signal });
    this.#result.promptTokens = encoded.ids.length;
    checkRoom(this.#host, encoded);
    this.#logprobs.promptIds = encoded.ids;
    return encoded;
  }

  async *#run(): AsyncGenerator<string> {
    const { signal } = this.#options;
    const { detokenizer } = this.#host.tokenizer;
    const result = this.#result;
    const scanner = this.#scanner;
    const startMs = performance.now();
    const prompt = await (this.#encoded ??= this.#encode());
    const promptIds = prompt.ids;
    const { endIds, shown } = this.#settings;
    const decoder = detokenizer.decoder(promptIds, shown);
    const isShown = (id: number): boolean => shown?.some(([each]) => each === id) ?? false;
    // The reader may never ask again, so the signal frees everything by itself.
    const unwatch = signal && onAbort(signal, () => void this.#letGo()?.close(abortReason(signal)));
    try {
      const reuse = new Reuse(this.#host, prompt, this.#reuseOptions());
      const chain = await this.#open(promptIds, reuse);
      let reason: GenerationResult['finishReason'];
      if (this.#options.maxTokens === 0) {
        // The prompt's last step always gives a token.
        await chain.next();
        reason = 'length';
      }
      while (!reason) {
        const length = promptIds.length + result.tokenIds.length;
        const id = await chain.next();
        this.#time(performance.now() - startMs);
        this.#logprobs.take();
        const isEnd = endIds.includes(id);
        const name = isShown(id) && !isEnd ? '' : detokenizer.nameOf(id);
        const text = scanner.push(isEnd ? '' : decoder.push(id), name);
        if (!isEnd) result.tokenIds.push(id);
        if (isEnd || scanner.stopped) reason = 'stop';
        else if (length + 1 === this.#finalLength(length)) reason = 'length';
        // Before the yield, so that the nodes stop however long the reader takes.
        if (reason) chain.stop();
        this.#text.add(text);
        if (text) yield text;
        if (this.#stopping) reason = 'stop';
      }
      chain.stop();
      const isKept = reuse.isWanted && (await chain.rest());
      signal?.throwIfAborted();
      const rest = scanner.push(decoder.flush()) + scanner.flush();
      this.#text.add(rest);
      result.finishReason = scanner.stopped ? 'stop' : reason;
      if (isKept) reuse.keep(this.#letGo()!, this.#text.toString(), result.tokenIds);
      if (rest) yield rest;
    } catch (error) {
      throw signal?.aborted ? abortReason(signal) : error;
    } finally {
      unwatch?.();
      // The chain's streams close in the background, and the client waits for that.
      void this.#letGo()?.close(ENDED);
    }
  }

  /** An answer that is already past a context that has shrunk has lost a node. That is a failure, not its length. */
  readonly #finalLength = (length: number): number => {
    const usable = this.#host.usableTokens();
    const asked = this.#result.promptTokens + Math.max(1, this.#options.maxTokens ?? Infinity);
    return Math.min(asked, usable > length ? usable : this.#host.contextTokens);
  };

  #open(promptIds: readonly number[], reuse: Reuse): Promise<Chain> {
    const { drafts = this.#host.drafts, onWait } = this.#options;
    const settings = { ...this.#settings, promptTokens: promptIds.length, drafts };
    const request = { promptIds, settings, logprobs: this.#logprobs, finalLength: this.#finalLength, onWait };
    return reuse.open(request, (chain) => (this.#chain = chain));
  }

  /** Tokens that come from a cache are not run, and so cannot be scored. */
  #reuseOptions(): GenerateOptions {
    const { maxTokens = Infinity, reuseKey, promptLogprobs } = this.#options;
    const key = promptLogprobs === undefined ? reuseKey : undefined;
    return { ...this.#options, maxTokens: Math.max(1, maxTokens), reuseKey: key };
  }

  #letGo(): Chain | undefined {
    const chain = this.#chain;
    Object.assign(this.#result, chain?.counts());
    this.#chain = undefined;
    return chain;
  }

  #time(elapsedMs: number): void {
    const result = this.#result;
    if (result.firstTokenMs === undefined) result.firstTokenMs = elapsedMs;
    else result.tokensPerSecond = (1000 * result.tokenIds.length) / (elapsedMs - result.firstTokenMs);
  }
}
