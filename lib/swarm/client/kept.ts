import { SepalError } from '../../errors.js';

/** What is kept of a chain. */
interface Keepable {
  readonly isOpen: boolean;
  close(reason: SepalError): Promise<void>;
}

interface Entry<Chain> {
  readonly key: string;
  readonly tokenIds: readonly number[];
  readonly chain: Chain;
  readonly timer: NodeJS.Timeout;
}

function sharedLength(a: readonly number[], b: readonly number[]): number {
  let length = 0;
  while (length < a.length && a[length] === b[length]) length++;
  return length;
}

/** Chains whose answer has ended, kept with their KV caches for the next turn. It owns them until they are taken. */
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

  /** `tokenIds` are what its caches hold. */
  keep(key: string, tokenIds: readonly number[], chain: Chain): void {
    const entry: Entry<Chain> = { key, tokenIds, chain, timer: setTimeout(() => void this.#drop(entry), this.#keepMs) };
    this.#entries.add(entry);
    if (this.#entries.size > this.#maxChains) void this.#drop(this.#entries.values().next().value!);
  }

  /** The chain of this key that shares the most with the prompt. Its last token is left to run, for its output. */
  take(key: string, promptIds: readonly number[]): { chain: Chain; tokens: number } | undefined {
    let best: Entry<Chain> | undefined;
    let tokens = 0;
    for (const entry of this.#entries) {
      if (entry.key !== key || !entry.chain.isOpen) continue;
      const shared = Math.min(sharedLength(entry.tokenIds, promptIds), promptIds.length - 1);
      // Sharing only a system prompt is not worth another conversation's cache.
      if (shared > tokens && 2 * shared >= entry.tokenIds.length) [best, tokens] = [entry, shared];
    }
    if (!best) return undefined;
    this.#remove(best);
    return { chain: best.chain, tokens };
  }

  /** Resolves, once the nodes have freed them, to whether there were any. */
  async clear(): Promise<boolean> {
    return (await Promise.all([...this.#entries].map((entry) => this.#drop(entry)))).length > 0;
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
