import { Fifo } from '../fifo.js';
import type { Bound } from '../threads/credit.js';
import type { Content } from '../threads/payload.js';
import type { PoolLimits } from './options.js';

/** The last replies of a session. The first of them has the number `after + 1`. */
export interface ReplyRange {
  readonly after: number;
  readonly replies: readonly Content[];
}

/**
 * Whether a list that ends with the session's `unread` replies reaches too far back before them. This one rule limits
 * what a handler keeps, and how far a reader may fall behind the fastest.
 */
export const reachesTooFar = (limits: PoolLimits, entries: number, bytes: number, unread: Bound): boolean =>
  entries - unread.entries > limits.maxKeptReplies || bytes - unread.bytes > limits.maxKeptBytes;

/** The replies that a session with `keepMs` keeps for readers that attach later. */
export class KeptReplies {
  readonly #replies = new Fifo<Content>();
  #after: number;
  bytes = 0;

  constructor({ after, replies }: ReplyRange) {
    this.#after = after;
    for (const reply of replies) this.add(reply);
  }

  get size(): number {
    return this.#replies.size;
  }

  /** Nobody may change `reply` afterwards. */
  add(reply: Content): void {
    this.#replies.push(reply);
    this.bytes += reply.byteLength;
  }

  /** Drops the oldest, but never one that no reader has read. */
  trim(limits: PoolLimits, unread: Bound): void {
    while (reachesTooFar(limits, this.size, this.bytes, unread)) {
      this.bytes -= this.#replies.shift()!.byteLength;
      this.#after++;
    }
  }

  all(): ReplyRange {
    return { after: this.#after, replies: [...this.#replies] };
  }

  /** If some of those are gone, it gives none, and the result's `after` is the lowest that could be asked for. */
  since(after: number): ReplyRange {
    if (after < this.#after) return { after: this.#after, replies: [] };
    return { after, replies: [...this.#replies].slice(after - this.#after) };
  }
}
