import { AsyncQueue, DONE } from '../../async-queue.js';
import { SepalError } from '../../errors.js';
import type { Content } from '../../threads/payload.js';
import { messageIn } from '../arguments.js';

export interface ReplyEvents {
  onRead(bytes: number): void;
  /** The loop was left early. */
  onLeave(): void;
}

/** Replies on their way to one reader's loop. Whoever adds them bounds them. */
export class ReplyQueue extends AsyncQueue<unknown> {
  /** The number of the last reply that was read. */
  lastRead: number;
  readonly #id: string;
  readonly #events: ReplyEvents;
  /** Loops are numbered as they are made. */
  #loops = 0;
  #readingLoop = 0;

  constructor(id: string, events: ReplyEvents, lastRead = 0) {
    super();
    this.lastRead = lastRead;
    this.#id = id;
    this.#events = events;
  }

  /** One loop may follow another. Two at once would each get some of the replies, so one of them throws. */
  loop(): AsyncIterator<unknown> {
    const loop = ++this.#loops;
    return {
      next: () => {
        if (loop !== this.#readingLoop) {
          if (loop < this.#readingLoop || this.isAwaited) return Promise.reject(this.#twoLoops());
          this.#readingLoop = loop;
        }
        return this.next();
      },
      return: () => {
        this.endWaitingReads(); // The reader chose to stop, so its own waiting reads must not throw.
        this.#events.onLeave();
        return Promise.resolve(DONE);
      },
    };
  }

  /** Drops what is unread. Even after a clean end, the reader must learn that something was dropped. */
  discard(reason: () => SepalError): void {
    if (!this.hasEnded || this.size > 0) this.fail(reason);
    this.clear();
  }

  protected override take(reply: unknown): IteratorYieldResult<unknown> {
    this.lastRead++;
    this.#events.onRead((reply as Content).byteLength);
    return { done: false, value: messageIn(reply as Content) };
  }

  #twoLoops(): SepalError {
    const advice = 'For several readers, open it with keepMs and call pool.attach for each';
    return new SepalError('ALREADY_READING', `Another loop is reading session "${this.#id}". ${advice}`);
  }
}
