import { deferred, type Deferred } from '../../async.js';
import type { SepalError } from '../../errors.js';
import { unpackError } from '../../threads/clone.js';
import { Link } from '../../threads/link.js';
import type { Thread } from '../../threads/thread.js';
import { type Reply, type Request, Tell } from './protocol.js';

/** Requests to one life of the head's thread. Sequences bound how many there are. */
export class Channel {
  readonly #link: Link<Request, Reply>;
  readonly #pending = new Map<number, Deferred<never>>();
  #requests = 0;
  #reason: SepalError | undefined;

  constructor(thread: Thread) {
    this.#link = new Link<Request, Reply>(thread.link, (...event) => {
      const [kind, request, , value] = event as Reply;
      const pending = this.#pending.get(request);
      this.#pending.delete(request);
      if (kind === Tell.ERROR) pending?.reject(unpackError(value));
      else pending?.resolve(value as never);
    });
    void thread.down.then((reason) => {
      this.#reason = reason;
      this.#link.close();
      for (const pending of this.#pending.values()) pending.reject(reason);
      this.#pending.clear();
    });
  }

  get pending(): number {
    return this.#pending.size;
  }

  /** Nobody may change `value` afterwards. */
  ask<Result>(kind: Request[0], sequence: number, value?: Request[3]): Promise<Result> {
    if (this.#reason) return Promise.reject(this.#reason);
    const pending = deferred<never>();
    this.#pending.set(++this.#requests, pending);
    this.#link.sendPacked(...([kind, this.#requests, sequence, value, undefined] as Request));
    return pending.promise;
  }
}
