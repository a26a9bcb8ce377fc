import { type Deferred, deferred, onAbort } from '../../../async.js';
import { SepalError } from '../../../errors.js';
import type { HandlerSession } from '../../../pool/types.js';
import { Link, type LinkEnd } from '../../../threads/link.js';
import type { ChargeAnswer, HandlerEvent } from '../events.js';
import type { Seniority } from '../main/kv-budget.js';

/** A handler's end of its link to the node's main thread. */
export class MainLink {
  readonly #link: Link<HandlerEvent, ChargeAnswer>;
  readonly #charges = new Map<string, Deferred<void>>();

  constructor(end: LinkEnd) {
    this.#link = new Link<HandlerEvent, ChargeAnswer>(end, ({ sessionId, refusal, message }) => {
      const charge = this.#charges.get(sessionId);
      if (refusal) charge?.reject(new SepalError(refusal, message));
      else charge?.resolve();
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

  /** Resolves once the KV budget lets the session hold `bytes`. After a rejection, the session must end. */
  async charge({ id, signal }: HandlerSession, bytes: number, timeoutMs: number): Promise<void> {
    signal.throwIfAborted();
    const charge = deferred();
    const unwatch = onAbort(signal, () => charge.reject(signal.reason));
    const expire = (): void =>
      charge.reject(
        new SepalError('BUDGET_FULL', `Other sessions held this node's KV budget or slots for ${timeoutMs} ms`),
      );
    const timer = timeoutMs > 0 ? setTimeout(expire, timeoutMs) : undefined;
    this.#charges.set(id, charge);
    this.#link.send({ kind: 'CHARGE', sessionId: id, bytes, waits: timeoutMs > 0 });
    try {
      await charge.promise;
    } finally {
      this.#charges.delete(id);
      clearTimeout(timer);
      unwatch();
    }
  }
}
