import { type Deferred, deferred } from '../../async.js';
import type { SepalError } from '../../errors.js';
import { Fifo } from '../../fifo.js';

type Result = IteratorResult<Uint8Array, undefined>;

const DONE: Result = Object.freeze({ done: true, value: undefined });

/** A session's replies, on their way to its reader. The handler has counted each against the queue's bound. */
export class ReplyQueue implements AsyncIterator<Uint8Array, undefined> {
  readonly #replies = new Fifo<Uint8Array>();
  readonly #readers = new Fifo<Deferred<Result>>();
  readonly #onRead: (bytes: number) => void;
  readonly #onLeave: () => void;
  #ended = false;
  #failure: (() => SepalError) | undefined;

  constructor(onRead: (bytes: number) => void, onLeave: () => void) {
    this.#onRead = onRead;
    this.#onLeave = onLeave;
  }

  add(reply: Uint8Array): void {
    if (this.#ended) return;
    const reader = this.#readers.shift();
    if (reader) reader.resolve(this.#take(reply));
    else this.#replies.push(reply);
  }

  /** What is queued stays readable. After it the loop ends, or throws if there is a `failure`. */
  end(failure?: () => SepalError): void {
    this.#ended = true;
    this.#failure = failure;
    while (this.#readers.size > 0) this.#readers.shift()!.resolve(this.next() as unknown as Result);
  }

  /** Returns whether any reply was dropped. */
  discard(): boolean {
    const dropped = this.#replies.size > 0;
    this.#replies.clear();
    return dropped;
  }

  next(): Promise<Result> {
    const reply = this.#replies.shift();
    if (reply) return Promise.resolve(this.#take(reply));
    if (this.#ended) return this.#failure ? Promise.reject(this.#failure()) : Promise.resolve(DONE);
    const reader = deferred<Result>();
    this.#readers.push(reader);
    return reader.promise;
  }

  return(): Promise<Result> {
    // This reader chose to stop, so a read of its own that is still waiting is not an error.
    while (this.#readers.size > 0) this.#readers.shift()!.resolve(DONE);
    this.#onLeave();
    return Promise.resolve(DONE);
  }

  #take(value: Uint8Array): Result {
    this.#onRead(value.byteLength);
    return { done: false, value };
  }
}
