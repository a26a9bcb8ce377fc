import { AsyncQueue, DONE } from '../../async-queue.js';

/** A session's replies, on their way to its reader. The handler has counted each against the queue's bound. */
export class ReplyQueue extends AsyncQueue<Uint8Array> {
  readonly #onRead: (bytes: number) => void;
  readonly #onLeave: () => void;

  constructor(onRead: (bytes: number) => void, onLeave: () => void) {
    super();
    this.#onRead = onRead;
    this.#onLeave = onLeave;
  }

  return(): Promise<IteratorReturnResult<undefined>> {
    this.endWaitingReads(); // The reader chose to stop, so its own waiting reads must not throw.
    this.#onLeave();
    return Promise.resolve(DONE);
  }

  protected override take(reply: Uint8Array): IteratorYieldResult<Uint8Array> {
    this.#onRead(reply.byteLength);
    return super.take(reply);
  }
}
