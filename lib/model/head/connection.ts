import { deferred, type Deferred } from '../../async.js';
import type { SepalError } from '../../errors.js';
import { unpackError } from '../../threads/clone.js';
import { Link } from '../../threads/link.js';
import type { Thread } from '../../threads/thread.js';
import type { Reply, Request } from './protocol.js';

/** Requests to one life of the head's thread. Sequences bound how many there are. */
export class Channel {
  readonly #link: Link<Request, Reply>;
  readonly #pending = new Map<number, Deferred<never>>();
  #requests = 0;
  #reason: SepalError | undefined;

  constructor(thread: Thread) {
    this.#link = new Link<Request, Reply>(thread.link, (reply) => {
      const pending = this.#pending.get(reply.request);
      this.#pending.delete(reply.request);
      if (reply.kind === 'ERROR') pending?.reject(unpackError(reply.error));
      else pending?.resolve(reply.value as never);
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
  ask<Result>(kind: Request['kind'], sequence: number, value?: Request['value']): Promise<Result> {
    if (this.#reason) return Promise.reject(this.#reason);
    const pending = deferred<never>();
    this.#pending.set(++this.#requests, pending);
    this.#link.sendPacked({ kind, request: this.#requests, sequence, value } as Request);
    return pending.promise;
  }
}
