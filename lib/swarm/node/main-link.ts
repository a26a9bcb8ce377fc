import { type Deferred, deferred } from '../../async.js';
import { SepalError } from '../../errors.js';
import { Link, type LinkEnd } from '../../threads/link.js';
import { type ChargeAnswer, type HandlerEvent, ToMain } from './events.js';

/** A handler's end of its link to the node's main thread. */
export class MainLink {
  readonly #link: Link<HandlerEvent, ChargeAnswer>;
  readonly #charges = new Map<string, Deferred<void>>();

  constructor(end: LinkEnd) {
    this.#link = new Link<HandlerEvent, ChargeAnswer>(end, (_, sessionId, refusal, message) => {
      const charge = this.#charges.get(sessionId)!;
      this.#charges.delete(sessionId);
      if (refusal) charge.reject(new SepalError(refusal, message));
      else charge.resolve();
    });
  }

  dial(sessionId: string, address: string): void {
    if (this.#link.hasRoom(0)) this.#link.sendCharged(0, ToMain.DIAL, sessionId, address, undefined, undefined);
  }

  /** Dropped if the main thread is behind. The client's copy makes up for it. */
  push(sessionId: string, address: string, frame: ArrayBuffer): void {
    const bytes = frame.byteLength;
    if (this.#link.hasRoom(bytes)) this.#link.sendCharged(bytes, ToMain.PUSH, sessionId, address, undefined, frame);
  }

  /** Rejects if that would take the session's peer past its share of the budget. */
  charge(sessionId: string, bytes: number): Promise<void> {
    const charge = deferred();
    this.#charges.set(sessionId, charge);
    this.#link.send(ToMain.CHARGE, sessionId, bytes, undefined, undefined);
    return charge.promise;
  }
}
