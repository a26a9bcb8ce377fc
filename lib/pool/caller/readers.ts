import { type Deferred, deferred } from '../../async.js';
import { invalid, SepalError } from '../../errors.js';
import { Fifo } from '../../fifo.js';
import { type Content, copyOf } from '../../threads/payload.js';
import type { Ending } from '../ending.js';
import { KeptReplies, reachesTooFar, type ReplyRange } from '../kept-replies.js';
import type { PoolLimits } from '../options.js';
import { detachedBy, Reader, type ReaderEvents, type SharedSession } from './reader.js';

/** What the readers need of their session. */
export interface ReadSession extends SharedSession {
  onRead(bytes: number): void;
  /** `onReplayed` follows, unless the session ends first. */
  askForReplay(after: number): void;
  cancel(ending: Ending): void;
}

interface Attaching extends Deferred<Reader> {
  readonly reader: Reader;
}

/**
 * The readers of a session with `keepMs`. Each reply comes to the main thread once, and every reader gets a copy.
 * The fastest reader sets the handler's pace. A new reader first gets what it has missed from the handler.
 */
export class Readers implements ReaderEvents {
  readonly #session: ReadSession;
  readonly #limits: PoolLimits;
  readonly #keepMs: number;
  readonly #onForgotten: () => void;
  readonly #live = new Set<Reader>();
  /** Those that wait for their replay, oldest first. */
  readonly #attaching = new Fifo<Attaching>();
  /** The last replies, from the first that no reader has read. They hold room in the session's queue. */
  readonly #unread = new Fifo<{ bytes: number; isAnswer: boolean }>();
  #unreadBytes = 0;
  /** The number of the last reply that has arrived. */
  #last = 0;
  #end: { reason: () => SepalError; clean: boolean } | undefined;
  /** An ended session has no handler, so that leaves its kept replies here. */
  #kept: KeptReplies | undefined;
  #expiry: NodeJS.Timeout | undefined;

  constructor(session: ReadSession, limits: PoolLimits, keepMs: number, onForgotten: () => void) {
    this.#session = session;
    this.#limits = limits;
    this.#keepMs = keepMs;
    this.#onForgotten = onForgotten;
  }

  get size(): number {
    return this.#end ? 0 : this.#live.size + this.#attaching.size;
  }

  get kept(): KeptReplies | undefined {
    return this.#kept;
  }

  /** For the caller that opens the session. */
  first(signal: AbortSignal | undefined): Reader {
    const reader = new Reader(this.#session, this, 0, signal);
    this.#live.add(reader);
    return reader;
  }

  attach(from: number | 'now', signal: AbortSignal | undefined): Promise<Reader> {
    const { id } = this.#session;
    const { maxReaders } = this.#limits;
    const after = from === 'now' ? this.#last : from;
    if (after > this.#last) throw invalid('after', `at most ${this.#last}, the last reply of session "${id}"`, after);
    if (signal?.aborted) throw detachedBy(id, signal.reason);
    if (this.size >= maxReaders) {
      throw new SepalError('TOO_MANY_READERS', `Session "${id}" already has ${maxReaders} readers (maxReaders)`);
    }
    const attaching = { reader: new Reader(this.#session, this, after, signal), ...deferred<Reader>() };
    if (this.#end) this.#admitAfterEnd(attaching);
    else if (after === this.#last) this.#admit(attaching, { after, replies: [] });
    else {
      this.#attaching.push(attaching);
      this.#session.askForReplay(after);
    }
    this.#watchExpiry();
    return attaching.promise;
  }

  /** It comes on the same link as the replies, so it reaches exactly to the last that has arrived. */
  onReplayed(kept: ReplyRange): void {
    if (this.#end) return;
    this.#admit(this.#attaching.shift()!, kept);
    this.#watchExpiry();
  }

  add(reply: Content, isAnswer: boolean): void {
    if (this.#end) return;
    this.#last++;
    this.#unread.push({ bytes: reply.byteLength, isAnswer });
    this.#unreadBytes += reply.byteLength;
    if (isAnswer) this.onReadUpTo(0);
    let others = this.#live.size;
    for (const reader of this.#live) reader.add(--others === 0 ? reply : copyOf(reply));
    for (const reader of this.#live) this.#checkPace(reader);
  }

  /** Gives back the room of the replies up to this one, and of the answers that follow: their askers have read them. */
  onReadUpTo(reply: number): void {
    while (this.#last - this.#unread.size < reply || this.#unread.peek()?.isAnswer) {
      const { bytes } = this.#unread.shift()!;
      this.#unreadBytes -= bytes;
      this.#session.onRead(bytes);
    }
  }

  onDetached(reader: Reader): void {
    if (this.#live.delete(reader)) return this.#watchExpiry();
    // It keeps its place in the line, because its replay is still to come.
    for (const attaching of this.#attaching) if (attaching.reader === reader) attaching.reject(reader.detachedBy);
  }

  /** With `kept`, readers can still attach for `keepMs`. */
  end(reason: () => SepalError, clean: boolean, kept: ReplyRange | undefined): void {
    this.#end = { reason, clean };
    this.#kept = kept && new KeptReplies(kept);
    for (const reader of this.#live) this.#finish(reader);
    for (let attaching; (attaching = this.#attaching.shift());) this.#admitAfterEnd(attaching);
    clearTimeout(this.#expiry);
    if (kept) this.#expiry = setTimeout(() => this.forget(), this.#keepMs).unref();
    else this.forget();
  }

  /** After the end: drops what no reader has read yet. */
  discard(reason: () => SepalError): void {
    for (const { replies } of this.#live) replies.discard(reason);
    this.forget();
  }

  /** After the end: no reader can attach any more. */
  forget(): void {
    clearTimeout(this.#expiry);
    this.#kept = undefined;
    this.#onForgotten();
  }

  #admit({ reader, resolve, reject }: Attaching, { after, replies }: ReplyRange): boolean {
    const { id } = this.#session;
    if (after > reader.lastReply) {
      const message = `Session "${id}" keeps only the replies after number ${after}, not all after ${reader.lastReply}`;
      reader.detach(new SepalError('REPLIES_GONE', `${message} (maxKeptReplies, maxKeptBytes)`));
    }
    if (reader.detachedBy) {
      reject(reader.detachedBy);
      return false;
    }
    for (const reply of replies) reader.add(reply);
    if (!this.#end) this.#live.add(reader);
    this.onReadUpTo(after);
    resolve(reader);
    return true;
  }

  #admitAfterEnd(attaching: Attaching): void {
    const { reader } = attaching;
    if (!this.#kept) reader.detach(this.#end!.reason());
    const { after, replies } = this.#kept?.since(reader.lastReply) ?? { after: 0, replies: [] };
    if (this.#admit(attaching, { after, replies: replies.map(copyOf) })) this.#finish(reader);
  }

  #finish(reader: Reader): void {
    const { reason, clean } = this.#end!;
    reader.stopWatching();
    if (clean) reader.replies.end();
    else if (!reader.replies.hasFailed) reader.replies.fail(reason);
  }

  #checkPace({ id, replies, unreadBytes }: Reader): void {
    const unread = { entries: this.#unread.size, bytes: this.#unreadBytes };
    if (replies.hasFailed || !reachesTooFar(this.#limits, replies.size, unreadBytes, unread)) return;
    const message = `A reader of session "${id}" fell too far behind, after reply ${replies.lastRead}`;
    replies.discard(() => new SepalError('READER_BEHIND', `${message} (maxKeptReplies, maxKeptBytes)`));
  }

  /** While the session is open, the timer runs only if it has no reader. */
  #watchExpiry(): void {
    if (this.#end) return;
    if (this.#live.size > 0) return void (this.#expiry = void clearTimeout(this.#expiry));
    this.#expiry ??= setTimeout(() => {
      this.#expiry = undefined;
      if (this.#attaching.size > 0) return; // It came in time.
      const message = `Session "${this.#session.id}" had no reader for ${this.#keepMs} ms (keepMs)`;
      this.#session.cancel(new SepalError('READER_LEFT', message));
    }, this.#keepMs).unref();
  }
}
