import { SepalError } from '../../errors.js';
import type { ChatMessage } from '../../model/index.js';

/** What is kept of a chain. */
interface Keepable {
  readonly isOpen: boolean;
  close(reason: SepalError): Promise<void>;
}

/** A raw prompt, or the messages of a chat. */
export type Source = string | readonly ChatMessage[];

interface Entry<Chain> {
  readonly key: string;
  readonly source: Source;
  readonly tokenIds: readonly number[];
  readonly chain: Chain;
  readonly timer: NodeJS.Timeout;
}

export function sharedLength(a: readonly number[], b: readonly number[]): number {
  let length = 0;
  while (length < a.length && a[length] === b[length]) length++;
  return length;
}

/** How many whole messages at the start are equal. A raw prompt counts as one, if the other begins with all of it. */
function equalParts(kept: Source, next: Source): number {
  if (typeof kept === 'string') return Number(typeof next === 'string' && next.startsWith(kept));
  if (typeof next === 'string') return 0;
  const differs = kept.findIndex(({ role, content }, i) => role !== next[i]?.role || content !== next[i].content);
  return differs < 0 ? kept.length : differs;
}

/**
 * Chains whose answer has ended, kept with their KV caches for the next turn. It owns them until they are taken.
 * Only whole messages are reused: a caller who could see a part of one match could guess the rest, token by token.
 */
export class KeptChains<Chain extends Keepable> {
  readonly #maxChains: number;
  readonly #keepMs: number;
  /** The oldest first. */
  readonly #entries = new Set<Entry<Chain>>();

  constructor(maxChains: number, keepMs: number) {
    this.#maxChains = maxChains;
    this.#keepMs = keepMs;
  }

  get size(): number {
    return this.#entries.size;
  }

  /** `tokenIds` are the start of what its caches hold. */
  keep(key: string, source: Source, tokenIds: readonly number[], chain: Chain): void {
    const timer = setTimeout(() => void this.#drop(entry), this.#keepMs);
    const entry: Entry<Chain> = { key, source, tokenIds, chain, timer };
    this.#entries.add(entry);
    if (this.#entries.size > this.#maxChains) void this.#drop(this.#entries.values().next().value!);
  }

  /** The most whole messages that a chain of this key has in common with `source`. */
  equalParts(key: string, source: Source): number {
    return Math.max(0, ...this.#ofKey(key).map((entry) => equalParts(entry.source, source)));
  }

  /**
   * Of the chains that have `parts` messages of `source`, the one that shares the most of their tokens.
   * A raw prompt also drops the key's other raw prompts. If only the one that it begins with went, a caller could
   * leave a guess here, and learn from its absence how somebody else's prompt began.
   */
  take(
    key: string,
    source: Source,
    parts: number,
    tokenIds: readonly number[],
  ): { chain: Chain; tokens: number } | undefined {
    let best: Entry<Chain> | undefined;
    let tokens = 0;
    for (const entry of this.#ofKey(key)) {
      if (equalParts(entry.source, source) < parts) continue;
      const shared = sharedLength(entry.tokenIds, tokenIds);
      // Sharing only a system prompt is not worth another conversation's cache.
      if (shared > tokens && 2 * shared >= entry.tokenIds.length) [best, tokens] = [entry, shared];
    }
    if (best) this.#remove(best);
    if (typeof source === 'string') {
      for (const entry of this.#ofKey(key)) if (typeof entry.source === 'string') void this.#drop(entry);
    }
    return best && { chain: best.chain, tokens };
  }

  /** For a chain that has closed by itself, as when a node needed its room. */
  forget(chain: Chain): void {
    for (const entry of this.#entries) if (entry.chain === chain) this.#remove(entry);
  }

  /** Resolves once the nodes have freed them. */
  async clear(): Promise<void> {
    await Promise.all([...this.#entries].map((entry) => this.#drop(entry)));
  }

  #ofKey(key: string): Entry<Chain>[] {
    return [...this.#entries].filter((entry) => entry.key === key && entry.chain.isOpen);
  }

  #remove(entry: Entry<Chain>): void {
    clearTimeout(entry.timer);
    this.#entries.delete(entry);
  }

  #drop(entry: Entry<Chain>): Promise<void> {
    this.#remove(entry);
    return entry.chain.close(new SepalError('CALL_ABORTED', 'The kept session was dropped'));
  }
}
