import { type Deferred, deferred, onAbort } from '../../../async.js';
import { SepalError } from '../../../errors.js';
import type { HandlerSession } from '../../../pool/types.js';
import { Link, type LinkEnd } from '../../../threads/link.js';
import type { BudgetAnswer, HandlerEvent } from '../events.js';
import type { Seniority } from '../seniority.js';

/** A handler's end of its link to the node's main thread. */
export class MainLink {
  readonly #link: Link<HandlerEvent, BudgetAnswer>;
  /** The sessions that wait for an answer from the KV budget. */
  readonly #asked = new Map<string, Deferred<number>>();

  constructor(end: LinkEnd) {
    this.#link = new Link<HandlerEvent, BudgetAnswer>(end, (answer) => {
      const asked = this.#asked.get(answer.sessionId);
      if (answer.kind === 'GRANTED') asked?.resolve(answer.grant);
      else asked?.reject(new SepalError(answer.code, answer.message));
    });
  }

  dial(sessionId: string, address: string): void {
    if (this.#link.hasRoom(0)) this.#link.sendCharged(0, { kind: 'DIAL', sessionId, address });
  }

  /** Dropped if the main thread is behind. The client's copy makes up for it. */
  push(sessionId: string, address: string, frame: ArrayBuffer): void {
    const bytes = frame.byteLength;
    if (this.#link.hasRoom(bytes)) this.#link.sendCharged(bytes, { kind: 'PUSH', sessionId, address, payload: frame });
  }

  setSeniority(sessionId: string, { sinceMs, kept }: Seniority): void {
    this.#link.send({ kind: 'SENIORITY', sessionId, sinceMs, kept });
  }

  /** Resolves to the id of the session's grant, once that has `bytes`. After a rejection, the session must end. */
  async askForRoom(
    { id, signal }: Pick<HandlerSession, 'id' | 'signal'>,
    bytes: number,
    timeoutMs: number,
  ): Promise<number> {
    signal.throwIfAborted();
    const asked = deferred<number>();
    const unwatch = onAbort(signal, () => asked.reject(signal.reason));
    const expire = (): void =>
      asked.reject(
        new SepalError('BUDGET_FULL', `Other sessions held this node's KV budget or slots for ${timeoutMs} ms`),
      );
    const timer = timeoutMs > 0 ? setTimeout(expire, timeoutMs) : undefined;
    this.#asked.set(id, asked);
    this.#link.send({ kind: 'NEED', sessionId: id, bytes, waits: timeoutMs > 0 });
    try {
      return await asked.promise;
    } finally {
      this.#asked.delete(id);
      clearTimeout(timer);
      unwatch();
    }
  }
}
