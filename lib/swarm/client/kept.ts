import { SepalError } from '../../errors.js';
import type { Chain } from './chain.js';
import type { Exchange, Prompt } from './overlap.js';

/** A chain that has a reuse key. */
export interface Entry extends Exchange {
  readonly key: string;
  readonly chain: Chain;
  /** Set when it is kept. */
  answer?: Exchange['answer'];
  /** How many chains are being opened as copies of it. Until they are, its tokens must stay as they are. */
  copiers: number;
}

/**
 * The chains whose KV caches other answers may use: those that are answering, and those whose answer has ended.
 * It owns the second kind, the kept ones, until they are taken.
 */
export class KeptChains {
  readonly #maxChains: number;
  readonly #keepMs: number;
  readonly #entries = new Map<Chain, Entry>();
  /** Each kept one's timer, the oldest first. */
  readonly #kept = new Map<Entry, NodeJS.Timeout>();

  constructor(maxChains: number, keepMs: number) {
    this.#maxChains = maxChains;
    this.#keepMs = keepMs;
  }

  get isOff(): boolean {
    return this.#maxChains === 0;
  }

  /** How many are kept. */
  get size(): number {
    return this.#kept.size;
  }

  /** The chain begins to answer this prompt. If it was kept, it is the caller's from here on. */
  begin(key: string, prompt: Prompt, chain: Chain): void {
    this.forget(chain);
    this.#entries.set(chain, { key, prompt, chain, copiers: 0 });
  }

  keep(chain: Chain, answer: Exchange['answer']): void {
    const entry = this.#entries.get(chain);
    if (!entry) return; // It has closed.
    const timer = setTimeout(() => void this.#drop(entry), this.#keepMs);
    entry.answer = answer;
    this.#kept.set(entry, timer);
    if (this.#kept.size > this.#maxChains) void this.#drop(this.#kept.keys().next().value!);
  }

  /** In the order in which they began. */
  ofKey(key: string): Entry[] {
    return [...this.#entries.values()].filter((entry) => entry.key === key && entry.chain.isOpen);
  }

  canTake(entry: Entry): boolean {
    return this.#kept.has(entry) && entry.copiers === 0 && entry.chain.isOpen;
  }

  /** How many answers the busiest of these nodes has under way for this client. */
  loadOf(peerIds: readonly string[]): number {
    const used = [...this.#entries.values()].flatMap((entry) => (this.#kept.has(entry) ? [] : entry.chain.peerIds));
    return Math.max(0, ...peerIds.map((peerId) => used.filter((each) => each === peerId).length));
  }

  dropRawPrompts(key: string): void {
    for (const entry of this.#kept.keys()) {
      if (entry.key === key && typeof entry.prompt.source === 'string') void this.#drop(entry);
    }
  }

  /** For a chain that has closed, as when its answer failed or a node needed its room. */
  forget(chain: Chain): void {
    const entry = this.#entries.get(chain);
    if (!entry) return;
    clearTimeout(this.#kept.get(entry));
    this.#kept.delete(entry);
    this.#entries.delete(chain);
  }

  /** Resolves once the nodes have freed the kept ones. */
  async clear(): Promise<void> {
    await Promise.all([...this.#kept.keys()].map((entry) => this.#drop(entry)));
  }

  #drop({ chain }: Entry): Promise<void> {
    this.forget(chain);
    return chain.close(new SepalError('CALL_ABORTED', 'The kept session was dropped'));
  }
}
