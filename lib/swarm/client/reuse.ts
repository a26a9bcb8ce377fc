import { noop } from '../../async.js';
import { SepalError } from '../../errors.js';
import type { ChatMessage } from '../../model/types.js';
import { peerIdsOf, type Span } from '../rules/routing.js';
import type { AnswerRequest, Chain } from './chain.js';
import type { EncodingHost } from './encode.js';
import type { Entry, KeptChains } from './kept.js';
import { type Overlap, overlapOf, type Prompt, sharedLength } from './overlap.js';
import type { SessionSettings } from './route.js';

export interface ReuseHost extends EncodingHost {
  readonly kept: KeptChains;
  /** A recurrent state cannot be cut short, so it serves only a prompt that goes on from all of it. */
  readonly isRecurrent: boolean;
  /** The caller closes it, or hands it to `kept`. */
  chain(settings: SessionSettings): Chain;
}

interface ReuseOptions {
  readonly reuseKey?: string | undefined;
  readonly maxTokens?: number | undefined;
  readonly priority?: number | undefined;
  readonly pushes?: boolean | undefined;
  readonly onOpen?: (() => void) | undefined;
  readonly signal?: AbortSignal | undefined;
}

/** Is given each chain before anything waits on it, so that a signal can close it. */
type Hold = (chain: Chain) => void;

/** The start of another chain's cache, which this prompt may use. */
interface Offer {
  readonly entry: Entry;
  readonly tokens: number;
  /** It is kept, and would lose nothing but its answer. */
  readonly isNextTurn: boolean;
}

/** Where this prompt's first `messages` messages end. */
interface Boundary {
  readonly messages: number;
  readonly tokens: number;
}

/** Copies stay on their original's nodes until those have this many answers more than others that would do. */
const MAX_EXTRA_LOAD = 4;

/**
 * Gets one answer its chain, and keeps that for later ones. The next turn of a conversation takes over the chain of the
 * last. A prompt that shares only some of another's messages, or whose other is still answering, gets a copy.
 */
export class Reuse {
  readonly #host: ReuseHost;
  readonly #prompt: Prompt;
  readonly #options: ReuseOptions;
  readonly #key: string | undefined;
  #onOpen: (() => void) | undefined;

  constructor(host: ReuseHost, prompt: Prompt, options: ReuseOptions) {
    const { reuseKey, priority = 0, pushes = true } = options;
    this.#host = host;
    this.#prompt = prompt;
    this.#options = options;
    this.#onOpen = options.onOpen;
    // A chain's settings are fixed, so they are part of the key.
    this.#key = reuseKey === undefined || host.kept.isOff ? undefined : `${priority} ${pushes} ${reuseKey}`;
  }

  get isWanted(): boolean {
    return this.#key !== undefined;
  }

  /** The caller closes the last chain that `hold` was given, or hands it to `keep`. */
  async open(request: AnswerRequest, hold: Hold): Promise<Chain> {
    const messages = this.#messagesToFind();
    const boundary = messages === undefined ? undefined : await this.#findBoundary(messages);
    this.#options.signal?.throwIfAborted();
    // Nothing is awaited from the choice until the chain is listed, so prompts that come together find each other.
    const offer = this.#bestOffer(boundary);
    const chain = offer?.isNextTurn ? this.#takeOver(offer, request, hold) : await this.#openNew(offer, request, hold);
    this.#opened();
    return chain;
  }

  /** After `chain.rest()` has resolved to true. */
  keep(chain: Chain, text: string, ids: readonly number[]): void {
    this.#host.kept.keep(chain, { text, ids });
  }

  #takeOver({ entry: { chain }, tokens }: Offer, request: AnswerRequest, hold: Hold): Chain {
    this.#begin(chain, hold);
    chain.resume(request, tokens);
    return chain;
  }

  async #openNew(offer: Offer | undefined, request: AnswerRequest, hold: Hold): Promise<Chain> {
    const chain = this.#newChain();
    this.#begin(chain, hold);
    if (offer && (await this.#copy(chain, request, offer))) return chain;
    if (offer && chain.isOpen && this.#isWorthTaking(offer)) {
      void chain.close(new SepalError('CALL_ABORTED', 'The answer took over a kept session'));
      return this.#takeOver(offer, request, hold);
    }
    await chain.open(request);
    return chain;
  }

  #newChain(): Chain {
    const { contextTokens } = this.#host;
    const { maxTokens = Infinity, priority = 0, pushes = true } = this.#options;
    const maxLength = this.isWanted ? contextTokens : Math.min(contextTokens, this.#prompt.ids.length + maxTokens);
    return this.#host.chain({ maxLength, priority, pushes });
  }

  #begin(chain: Chain, hold: Hold): void {
    hold(chain);
    if (this.#key === undefined) return;
    this.#host.kept.begin(this.#key, this.#prompt, chain);
    // If only the raw prompt that this one begins with went, a caller could leave a guess in the cache, and learn from
    // its absence how somebody else's prompt began.
    if (typeof this.#prompt.source === 'string') this.#host.kept.dropRawPrompts(this.#key);
  }

  #opened(): void {
    this.#onOpen?.();
    this.#onOpen = undefined;
  }

  #overlaps(): (Overlap & { entry: Entry })[] {
    const { kept, tokenizer, isRecurrent } = this.#host;
    return (this.#key === undefined ? [] : kept.ofKey(this.#key)).flatMap((entry) => {
      const overlap = overlapOf(entry, this.#prompt, tokenizer.detokenizer);
      const isUsable = overlap && (!isRecurrent || (overlap.isWhole && kept.canTake(entry)));
      return isUsable ? { ...overlap, entry } : [];
    });
  }

  /** The most messages that are shared with a part of another prompt, unless a whole prompt has as many. */
  #messagesToFind(): number | undefined {
    const [best] = this.#overlaps().sort((a, b) => b.messages - a.messages || Number(b.isWhole) - Number(a.isWhole));
    return best?.isWhole === false ? best.messages : undefined;
  }

  async #findBoundary(messages: number): Promise<Boundary> {
    const { ids, source, chat } = this.#prompt;
    const start = (source as readonly ChatMessage[]).slice(0, messages);
    // Some templates write the system message or the tools only with a user's message.
    if (!start.some(({ role }) => role === 'user')) start.push({ role: 'user', content: '' });
    const options = { ...chat, continueLast: false, addGenerationPrompt: false };
    // A template may refuse a conversation that ends there. Nothing is then reused.
    const startIds = await this.#host.tokenizer.prompts.encode(start, options, this.#options.signal).catch(noop);
    return { messages, tokens: sharedLength(ids, startIds ?? []) };
  }

  #bestOffer(boundary: Boundary | undefined): Offer | undefined {
    const { kept } = this.#host;
    const { ids } = this.#prompt;
    const offers = this.#overlaps().map((overlap): Offer => {
      const { entry } = overlap;
      const allowed = boundary && overlap.messages >= boundary.messages ? boundary.tokens : 0;
      const shared = overlap.isWhole ? overlap.tokens : Math.min(allowed, sharedLength(ids, entry.prompt.ids));
      // The prompt's last token is left to run, for its output.
      const tokens = Math.min(shared, ids.length - 1, entry.answer ? entry.chain.cachedTokens : Infinity);
      return { entry, tokens, isNextTurn: overlap.isWhole && kept.canTake(entry) };
    });
    const most = Math.max(1, ...offers.map(({ tokens }) => tokens));
    const best = offers.filter(({ tokens }) => tokens === most);
    const ready = best.filter(({ entry }) => entry.chain.cachedTokens >= most);
    const loads = ready.map(({ entry }) => kept.loadOf(entry.chain.peerIds));
    // The newest is the likeliest to have its start still, in a model with a sliding window.
    return best.find(({ isNextTurn }) => isNextTurn) ?? ready[loads.lastIndexOf(Math.min(...loads))] ?? best[0];
  }

  /** Whether that has opened the chain. It waits while the original reads those tokens, but not for room. */
  async #copy(chain: Chain, request: AnswerRequest, { entry, tokens }: Offer): Promise<boolean> {
    const { signal } = this.#options;
    entry.copiers++;
    try {
      if (!(await entry.chain.whenCached(0, signal))) return false;
      // The nodes are reading its prompt already, and that can take minutes.
      if (entry.chain.cachedTokens < tokens) this.#opened();
      const original = await entry.chain.whenCached(tokens, signal);
      if (!original) return false;
      const others = chain.plan(request);
      if (others && this.#loadOf(original.spans) >= this.#loadOf(others) + MAX_EXTRA_LOAD) {
        return await chain.openOn(others, request);
      }
      return await chain.openOn(original.spans, request, original);
    } finally {
      entry.copiers--;
    }
  }

  #loadOf(spans: readonly Span[]): number {
    return this.#host.kept.loadOf(peerIdsOf(spans));
  }

  /** Where the nodes have no room for both, a kept cache gives way to a prompt that uses at least half of it. */
  #isWorthTaking({ entry, tokens }: Offer): boolean {
    return this.#host.kept.canTake(entry) && entry.chain.canBeCopied && 2 * tokens >= entry.chain.cachedTokens;
  }
}
