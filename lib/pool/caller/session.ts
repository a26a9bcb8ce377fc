import { type Deferred, deferred, noop, onAbort, settlesWithin } from '../../async.js';
import { messageOf, SepalError } from '../../errors.js';
import { Fifo } from '../../fifo.js';
import type { StepId } from '../mesh/events.js';
import { yieldIfDue } from '../../threads/yield.js';
import { type Credit, fits } from '../../threads/credit.js';
import { type Link, ownedBuffer, type Payload } from '../../threads/link.js';
import { notCloneable } from '../../threads/sendable.js';
import { stepIdOf, toBytes, toPayload } from '../arguments.js';
import { type EndCode, type Ending, errorOf, packEnding } from '../ending.js';
import type { Leases } from '../leases.js';
import type { PoolLimits } from '../options.js';
import type { ToHandler, ToMain } from '../protocol.js';
import { ReplyQueue } from './reply-queue.js';
import type { SendOptions, Session } from '../types.js';

/** The table that a session is listed in. */
export interface SessionTable {
  readonly limits: PoolLimits;
  readonly leases: Leases;
  /** Once for each session. Its slot is freed separately, when its handler has sent ENDED or exited. */
  onEnded(session: CallerSession, ending: Ending, clean: boolean): void;
}

/** The handler that a session was given to. */
export interface OwningHandler {
  readonly index: number;
  readonly link: Link<ToHandler, ToMain>;
}

interface WaitingSend extends Deferred<void> {
  readonly kind: 'STEP' | 'FRAME';
  readonly stepId: StepId | undefined;
  readonly payload: ArrayBuffer;
}

const SENT = Promise.resolve();

export function abortedBy(id: string, reason: unknown): Ending {
  if (reason === undefined) return 'SESSION_ABORTED';
  return new SepalError('SESSION_ABORTED', `Session "${id}" was aborted: ${messageOf(reason)}`, { cause: reason });
}

/** The caller's end of a session, on the main thread. `end` is the one place where it is released. */
export class CallerSession implements Session {
  readonly id: string;
  readonly lease: number;
  readonly stepCredit: Credit;
  readonly replyCredit: Credit;
  readonly #table: SessionTable;
  readonly #replies = new ReplyQueue(
    (bytes) => this.#replyRead(bytes),
    () => this.discard('READER_LEFT'),
  );
  readonly #waiting = new Fifo<WaitingSend>();
  readonly #unwatch: (() => void) | undefined;
  #waitingBytes = 0;
  #opening: Deferred<void> | undefined = deferred();
  #owner: OwningHandler | undefined;
  #closing: EndCode | undefined;
  #closed: Deferred<void> | undefined;
  #stalled = false;
  #ending: Ending | undefined;

  constructor(table: SessionTable, id: string, lease: number, signal: AbortSignal | undefined) {
    this.id = id;
    this.lease = lease;
    this.stepCredit = table.leases.steps(lease);
    this.replyCredit = table.leases.replies(lease);
    this.#table = table;
    this.#unwatch = signal && onAbort(signal, () => this.abort(signal.reason));
  }

  get handlerIndex(): number {
    return this.#owner?.index ?? -1;
  }

  get queuedSteps(): number {
    return this.#ending ? 0 : this.stepCredit.entries + this.#waiting.size;
  }

  send(payload: Uint8Array | string, options?: SendOptions): Promise<void> {
    return this.#send('STEP', payload, options);
  }

  sendFrame(frame: Uint8Array, options?: Pick<SendOptions, 'transfer'>): Promise<void> {
    return this.#send('FRAME', frame, options);
  }

  interrupt(): void {
    if (!this.#ending) this.#owner?.link.send({ kind: 'INTERRUPT', lease: this.lease });
  }

  touch(): void {
    if (!this.#ending) this.#owner?.link.send({ kind: 'TOUCH', lease: this.lease });
  }

  close(): Promise<void> {
    this.closeInput('SESSION_CLOSED');
    return this.#ending || this.#stalled ? SENT : (this.#closed ??= deferred()).promise;
  }

  abort(reason?: unknown): void {
    this.discard(abortedBy(this.id, reason));
  }

  [Symbol.asyncIterator](): AsyncIterator<Uint8Array> {
    return this.#replies;
  }

  /** Lets queued steps run for up to `closeGraceMs`, and then aborts: nobody is left to read the replies. */
  async [Symbol.asyncDispose](): Promise<void> {
    await settlesWithin(this.close(), this.#table.limits.closeGraceMs);
    if (!this.#ending) this.discard('READER_LEFT');
  }

  // The rest is for the pool.

  /** Settles when the owner has taken the session, or refused it. */
  get opened(): Promise<void> {
    return this.#opening!.promise;
  }

  /** Undefined until OPEN is on its way. */
  get owner(): OwningHandler | undefined {
    return this.#owner;
  }

  get hasEnded(): boolean {
    return this.#ending !== undefined;
  }

  get waitingSends(): number {
    return this.#waiting.size;
  }

  get waitingBytes(): number {
    return this.#waitingBytes;
  }

  /** The owner's link has room for `bytes`. Returns false if the session ended instead. */
  open(owner: OwningHandler, metadata: unknown, bytes: number): boolean {
    try {
      owner.link.sendCharged(bytes, { kind: 'OPEN', lease: this.lease, id: this.id, metadata });
    } catch (error) {
      this.end(notCloneable('metadata', error));
      return false;
    }
    this.#owner = owner;
    return true;
  }

  onOpened(): void {
    this.#opening?.resolve();
    this.#opening = undefined;
  }

  onReply(reply: Uint8Array): void {
    this.#stalled = false;
    this.#replies.add(reply);
  }

  onStalled(): void {
    this.#stalled = true;
    this.#closed?.resolve();
  }

  /** Sends what waits, as far as there is room. */
  readonly sendWaiting = (): void => {
    if (this.#waiting.size === 0) return;
    for (let send; (send = this.#waiting.peek()); this.#waiting.shift()) {
      const { kind, stepId, payload } = send;
      const bytes = payload.byteLength;
      if (!this.#takeRoom(bytes)) return;
      this.#waitingBytes -= bytes;
      this.#owner!.link.sendCharged(bytes, { kind, lease: this.lease, stepId, payload });
      send.resolve();
    }
    this.#sendClose();
  };

  closeInput(why: EndCode): void {
    if (this.#closing || this.#ending) return;
    if (!this.#owner) return this.end(why);
    this.#closing = why;
    this.#sendClose();
  }

  /** Ends the session from this side, and tells its owner. Replies that have arrived stay readable. */
  cancel(ending: Ending): void {
    if (this.#ending) return;
    this.end(ending);
    this.#owner?.link.send({ kind: 'ABORT', lease: this.lease, ending: packEnding(ending) });
  }

  /** As `cancel`, and drops the replies that have arrived. */
  discard(ending: Ending): void {
    // Even after a clean end, the reader must learn that replies were dropped.
    if (this.#ending && this.#replies.size > 0) this.#replies.fail(() => errorOf(ending, this.id));
    this.#replies.clear();
    this.cancel(ending);
  }

  /** The first reason wins. After a `clean` end, the reader's loop ends without an error. */
  end(ending: Ending, clean = false): void {
    if (this.#ending) return;
    this.#ending = ending;
    this.#table.leases.revoke(this.lease);
    this.#unwatch?.();
    this.#owner?.link.stopWaiting(this.sendWaiting);
    this.#opening?.reject(this.#reason());
    for (let send; (send = this.#waiting.shift());) {
      send.promise.catch(noop); // The reader gets this error too, so a send that nobody awaits need not crash.
      send.reject(this.#reason());
    }
    this.#waitingBytes = 0;
    this.#closed?.resolve();
    this.#table.onEnded(this, this.#ending, clean);
    // Last, so that `sessionError` is emitted before the reader's loop throws.
    if (clean) this.#replies.end();
    else this.#replies.fail(this.#reason);
  }

  readonly #reason = (): SepalError => (this.#ending = errorOf(this.#ending!, this.id));

  #send(kind: WaitingSend['kind'], payload: unknown, options: SendOptions | undefined): Promise<void> {
    try {
      if (this.#ending) throw this.#reason();
      if (this.#closing) throw errorOf(this.#closing, this.id);
      const stepId = stepIdOf(options);
      const bytes = toBytes('A payload', payload, this.#table.limits.maxPayloadBytes);
      const size = bytes.byteLength;
      this.#checkWaitingRoom(size); // First, so that a refused payload is never detached.
      const taken = toPayload(bytes, options?.transfer);
      if (this.#waiting.size > 0 || !this.#takeRoom(size)) return this.#wait(kind, stepId, taken);
      this.#owner!.link.sendCharged(size, { kind, lease: this.lease, stepId, payload: taken });
      return yieldIfDue() ?? SENT;
    } catch (error) {
      return Promise.reject(error);
    }
  }

  #checkWaitingRoom(size: number): void {
    const { maxWaitingSends: entries, maxWaitingSendBytes: bytes } = this.#table.limits;
    if (fits({ entries, bytes }, this.#waiting.size, this.#waitingBytes, size)) return;
    const waiting = `${this.#waiting.size} sends of ${this.#waitingBytes} bytes waiting`;
    const limits = 'maxWaitingSends, maxWaitingSendBytes';
    throw new SepalError('TOO_MANY_SENDS', `Session "${this.id}" already has ${waiting} (${limits}). Await each send.`);
  }

  #wait(kind: WaitingSend['kind'], stepId: StepId | undefined, payload: Payload): Promise<void> {
    const send = { kind, stepId, payload: ownedBuffer(payload), ...deferred() };
    this.#waiting.push(send);
    this.#waitingBytes += payload.byteLength;
    return send.promise;
  }

  /** After a false answer, `sendWaiting` is called when it is worth asking again. */
  #takeRoom(bytes: number): boolean {
    const { link } = this.#owner!;
    while (this.stepCredit.fitsOrWait(bytes)) {
      if (!link.hasRoom(bytes)) {
        link.whenRoom(bytes, this.sendWaiting);
        return false;
      }
      if (this.stepCredit.take(bytes)) return true; // It fails if a push took the room since the check.
    }
    return false;
  }

  #sendClose(): void {
    if (!this.#closing) return;
    this.#owner!.link.send({
      kind: 'CLOSE',
      lease: this.lease,
      why: this.#closing,
      stepsFollow: this.#waiting.size > 0,
    });
  }

  #replyRead(bytes: number): void {
    // After the end, the slot may belong to another session.
    if (this.#ending || !this.replyCredit.give(1, bytes)) return;
    this.#stalled = false;
    this.#owner!.link.send({ kind: 'REPLY_ROOM', lease: this.lease });
  }
}
