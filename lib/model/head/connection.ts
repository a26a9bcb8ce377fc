import { deferred, type Deferred } from '../../async.js';
import { unpackError } from '../../threads/clone.js';
import type { ControlCalls } from '../../threads/control.js';
import type { Thread } from '../../threads/thread.js';
import { type HeadControl, MAX_BATCH_ROWS, type Row, type Token } from './protocol.js';

/** Calls to one life of the head's thread. Rows are sent in batches, so that they share one matrix product. */
export class HeadConnection {
  readonly control: ControlCalls<HeadControl>;
  readonly #thread: Thread<HeadControl>;
  /** At most one for each sequence. */
  readonly #waiting: { row: Row; token: Deferred<Token> }[] = [];
  #isSending = false;

  constructor(thread: Thread<HeadControl>) {
    this.control = thread.control;
    this.#thread = thread;
  }

  /** Calls that have no answer yet, and rows that wait for the next batch. */
  get pending(): number {
    return this.#thread.pendingCalls + this.#waiting.length;
  }

  /** Nobody may change the row afterwards. */
  choose(row: Row): Promise<Token> {
    const token = deferred<Token>();
    this.#waiting.push({ row, token });
    // In a microtask, so that rows given at the same moment are all in the first batch.
    if (!this.#isSending) queueMicrotask(() => void this.#sendBatches());
    this.#isSending = true;
    return token.promise;
  }

  async #sendBatches(): Promise<void> {
    while (this.#waiting.length > 0) {
      const batch = this.#waiting.splice(0, MAX_BATCH_ROWS);
      try {
        const choices = await this.control.choose(batch.map(({ row }) => row));
        choices.forEach((choice, i) => {
          const { token } = batch[i]!;
          if ('error' in choice) token.reject(unpackError(choice.error));
          else token.resolve(choice);
        });
      } catch (error) {
        for (const { token } of batch) token.reject(error);
      }
    }
    this.#isSending = false;
  }
}
