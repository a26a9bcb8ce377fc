import { messageOf, SepalError } from '../../errors.js';
import type { Credit } from '../../threads/credit.js';
import { type Content, contentOf } from '../../threads/payload.js';
import { toContent } from '../arguments.js';
import { KeptReplies, type ReplyRange } from '../kept-replies.js';
import type { Owner } from './owner.js';

/** Sends one session's replies to the main thread, as fast as they are read, and keeps the last if it has `keepMs`. */
export class ReplySender {
  readonly #owner: Owner;
  readonly #lease: number;
  readonly #credit: Credit;
  readonly #onProgress: () => void;
  #kept: KeptReplies | undefined;
  #hasStopped = false;
  /** Set while a reply waits for room. */
  #retry: (() => void) | undefined;

  constructor(owner: Owner, lease: number, kept: ReplyRange | undefined, onProgress: () => void) {
    this.#owner = owner;
    this.#lease = lease;
    this.#credit = owner.leases.replies(lease);
    this.#kept = kept && new KeptReplies(kept);
    this.#onProgress = onProgress;
  }

  get isStalled(): boolean {
    return this.#retry !== undefined;
  }

  /** Without those that have become too old since the last reply, by being read. */
  get kept(): KeptReplies | undefined {
    this.#kept?.trim(this.#owner.limits, this.#credit);
    return this.#kept;
  }

  /** Returns a promise if the reply must wait. `ask` is the number of the ask that it answers. */
  send(reply: unknown, ask: number | undefined): Promise<void> | undefined {
    if (this.#hasStopped) return undefined;
    let content: Content;
    try {
      content = toContent('A reply', reply, this.#owner.limits);
    } catch (cause) {
      throw new SepalError('HANDLER_FAILED', messageOf(cause), { cause }); // Not the caller's fault, so not a 4xx.
    }
    return this.#send(content, ask);
  }

  readonly resume = (): void => {
    const retry = this.#retry;
    this.#retry = undefined;
    retry?.();
  };

  /** Drops the reply that waits, all later ones, and those that were kept. */
  stop(): void {
    this.#hasStopped = true;
    this.#kept = undefined;
    this.#owner.main.stopWaiting(this.resume);
    this.resume();
  }

  #send(payload: Content, ask: number | undefined): Promise<void> | undefined {
    if (this.#hasStopped) return undefined;
    const { main } = this.#owner;
    const lease = this.#lease;
    const size = payload.byteLength;
    // An answer that only its asker gets is read at once, so it needs no room in the queue.
    const isQueued = ask === undefined || this.#kept !== undefined;
    this.#onProgress();
    if (isQueued && !this.#credit.fitsOrWait(size)) main.send({ kind: 'STALLED', lease });
    else if (main.hasRoom(size)) {
      this.kept?.add(contentOf(payload));
      if (isQueued) this.#credit.take(size);
      if (ask === undefined) main.sendCharged(size, { kind: 'REPLY', lease, payload });
      else main.sendCharged(size, { kind: 'ANSWER', lease, payload, ask });
      return undefined;
    } else main.whenRoom(size, this.resume);
    // Retried inside the callback, not after an await, so that no other session takes the link's room first.
    return new Promise((resolve, reject) => {
      this.#retry = (): void => {
        try {
          resolve(this.#send(payload, ask));
        } catch (error) {
          reject(error);
        }
      };
    });
  }
}
