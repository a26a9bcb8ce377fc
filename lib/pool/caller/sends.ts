import { type Deferred, deferred, noop } from '../../async.js';
import { SepalError } from '../../errors.js';
import { Fifo } from '../../fifo.js';
import { type Credit, fits } from '../../threads/credit.js';
import type { Link } from '../../threads/link.js';
import { owned } from '../../threads/payload.js';
import type { EndCode } from '../ending.js';
import type { PoolLimits } from '../options.js';
import type { ToHandler, ToMain } from '../protocol.js';

/** The link to a session's handler, or what stands in for it during a move. */
export type SessionLink = Pick<
  Link<ToHandler, ToMain>,
  'send' | 'sendCharged' | 'sendPacked' | 'sendPackedCharged' | 'hasRoom' | 'whenRoom' | 'stopWaiting'
>;

export type StepMessage = Extract<ToHandler, { kind: 'STEP' | 'FRAME' | 'ASK' }>;

/** One session's input: each step leaves when the session's queue and the link have room, and the close leaves last. */
export class Sends {
  link: SessionLink | undefined;
  closing: EndCode | undefined;
  waitingBytes = 0;
  readonly #lease: number;
  readonly #credit: Credit;
  readonly #waiting = new Fifo<{ step: StepMessage; sent: Deferred<void> }>();

  constructor(lease: number, credit: Credit) {
    this.#lease = lease;
    this.#credit = credit;
  }

  get waiting(): number {
    return this.#waiting.size;
  }

  /** What waits for the old link's room goes to the new. */
  useLink(link: SessionLink): void {
    this.link?.stopWaiting(this.sendWaiting);
    this.link = link;
    this.sendWaiting();
  }

  checkRoomToWait(id: string, size: number, { maxWaitingSends, maxWaitingSendBytes }: PoolLimits): void {
    if (fits({ entries: maxWaitingSends, bytes: maxWaitingSendBytes }, this.waiting, this.waitingBytes, size)) return;
    const waiting = `${this.waiting} sends of ${this.waitingBytes} bytes waiting`;
    const limits = 'maxWaitingSends, maxWaitingSendBytes';
    throw new SepalError('TOO_MANY_SENDS', `Session "${id}" already has ${waiting} (${limits}). Await each send.`);
  }

  /** Returns a promise if the step must wait. */
  add(step: StepMessage): Promise<void> | undefined {
    const size = step.payload.byteLength;
    if (this.#waiting.size === 0 && this.#takeRoom(size)) return void this.link!.sendCharged(size, step);
    const sent = deferred();
    this.#waiting.push({ step: { ...step, payload: owned(step.payload) }, sent });
    this.waitingBytes += size;
    return sent.promise;
  }

  close(why: EndCode): void {
    this.closing = why;
    this.link!.send({ kind: 'CLOSE', lease: this.#lease, why, stepsFollow: this.#waiting.size > 0 });
  }

  /** Sends what waits, as far as there is room. */
  readonly sendWaiting = (): void => {
    if (this.#waiting.size === 0) return;
    for (let send; (send = this.#waiting.peek()); this.#waiting.shift()) {
      const size = send.step.payload.byteLength;
      if (!this.#takeRoom(size)) return;
      this.waitingBytes -= size;
      this.link!.sendCharged(size, send.step);
      send.sent.resolve();
    }
    if (this.closing) this.close(this.closing);
  };

  fail(reason: () => SepalError): void {
    this.link?.stopWaiting(this.sendWaiting);
    for (let send; (send = this.#waiting.shift());) {
      send.sent.promise.catch(noop); // The reader gets this error too, so a send that nobody awaits need not crash.
      send.sent.reject(reason());
    }
    this.waitingBytes = 0;
  }

  /** After a false answer, `sendWaiting` is called when it is worth asking again. */
  #takeRoom(bytes: number): boolean {
    const link = this.link!;
    while (this.#credit.fitsOrWait(bytes)) {
      if (!link.hasRoom(bytes)) {
        link.whenRoom(bytes, this.sendWaiting);
        return false;
      }
      if (this.#credit.take(bytes)) return true; // It fails if a push took the room since the check.
    }
    return false;
  }
}
