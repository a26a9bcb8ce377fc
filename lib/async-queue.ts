import { type Deferred, deferred, noop } from './async.js';
import { Fifo } from './fifo.js';

export const DONE: IteratorReturnResult<undefined> = Object.freeze({ done: true, value: undefined });

/** Items on their way to a `for await` loop. `add` never waits, so the queue's owner must bound it. */
export class AsyncQueue<T> implements AsyncIterator<T, undefined> {
  readonly #items = new Fifo<T>();
  /** Calls of `next` that wait. There are some only while there is no item. */
  readonly #reads = new Fifo<Deferred<IteratorResult<T, undefined>>>();
  #ended = false;
  #failure: (() => unknown) | undefined;

  get size(): number {
    return this.#items.size;
  }

  /** After `end` or `fail`, even while items are left to read. */
  get hasEnded(): boolean {
    return this.#ended;
  }

  get hasFailed(): boolean {
    return this.#failure !== undefined;
  }

  /** A call of `next` is waiting for an item. */
  get isAwaited(): boolean {
    return this.#reads.size > 0;
  }

  /** Does nothing once the queue has ended. */
  add(item: T): void {
    if (this.#ended) return;
    const read = this.#reads.shift();
    if (read) read.resolve(this.take(item));
    else this.#items.push(item);
  }

  peek(): T | undefined {
    return this.#items.peek();
  }

  next(): Promise<IteratorResult<T, undefined>> {
    if (this.#items.size > 0) return Promise.resolve(this.take(this.#items.shift() as T));
    if (this.#failure) return Promise.reject(this.#failure());
    if (this.#ended) return Promise.resolve(DONE);
    const read = deferred<IteratorResult<T, undefined>>();
    this.#reads.push(read);
    return read.promise;
  }

  /** The loop reads what is queued, and then ends. */
  end(): void {
    this.#ended = true;
    this.endWaitingReads();
  }

  /** The loop reads what is queued, and then throws, even after `end`. The error is made only if a read needs it. */
  fail(makeError: () => unknown): void {
    this.#ended = true;
    this.#failure = makeError;
    this.failWaitingReads(makeError);
  }

  /** Drops what is queued, without calling `take`. */
  clear(): void {
    this.#items.clear();
  }

  /** Called as each item is handed to the reader. A subclass gives the item's room back here. */
  protected take(item: T): IteratorYieldResult<T> {
    return { done: false, value: item };
  }

  /** Removes the oldest item, without calling `take`. */
  protected shift(): T | undefined {
    return this.#items.shift();
  }

  protected failWaitingReads(makeError: () => unknown): void {
    for (let read; (read = this.#reads.shift());) {
      read.promise.catch(noop); // The reader may have called `next` and moved on.
      read.reject(makeError());
    }
  }

  protected endWaitingReads(): void {
    for (let read; (read = this.#reads.shift());) read.resolve(DONE);
  }
}
