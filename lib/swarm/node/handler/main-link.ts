import { type Deferred, deferred, onAbort } from '../../../async.js';
import { SepalError } from '../../../errors.js';
import type { HandlerSession } from '../../../pool/types.js';
import { Link, type LinkEnd } from '../../../threads/link.js';
import type { BudgetAnswer, BudgetRequest, Granted } from '../events.js';

/** A handler's end of its link to the node's main thread. */
export class MainLink {
  readonly #link: Link<BudgetRequest, BudgetAnswer>;
  /** The sessions that wait for an answer from the KV budget. */
  readonly #asked = new Map<string, Deferred<Granted>>();

  constructor(end: LinkEnd) {
    this.#link = new Link<BudgetRequest, BudgetAnswer>(end, (answer) => {
      const asked = this.#asked.get(answer.sessionId);
      if (answer.kind === 'GRANTED') asked?.resolve(answer);
      else asked?.reject(new SepalError(answer.code, answer.message));
    });
  }

  /** Resolves once the session's grant has `bytes`. After a rejection, the session must end. */
  async askForRoom(
    { id, signal }: Pick<HandlerSession, 'id' | 'signal'>,
    bytes: number,
    timeoutMs: number,
  ): Promise<Granted> {
    signal.throwIfAborted();
    const asked = deferred<Granted>();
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
