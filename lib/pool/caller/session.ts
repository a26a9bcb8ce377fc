import { type Deferred, deferred, noop, onAbort, settlesWithin } from '../../async.js';
import { messageOf, SepalError, withoutStack } from '../../errors.js';
import { yieldIfDue } from '../../threads/yield.js';
import type { Credit } from '../../threads/credit.js';
import { type Content, copyOf } from '../../threads/payload.js';
import { messageIn, stepIdOf, toContent, toPayload } from '../arguments.js';
import { type EndCode, type Ending, errorOf, packEnding } from '../ending.js';
import type { ReplyRange } from '../kept-replies.js';
import type { Leases } from '../leases.js';
import { linkBound, type PoolSettings } from '../options.js';
import type { SendOptions, Session } from '../types.js';
import { Asks } from './asks.js';
import { Readers } from './readers.js';
import { ReplyQueue } from './reply-queue.js';
import { Sends, type StepMessage } from './sends.js';
import { type OwningHandler, Transit } from './transit.js';

/** The table that a session is listed in. */
export interface SessionTable {
  readonly limits: PoolSettings;
  readonly leases: Leases;
  /** Once for each session. Its slot is freed separately, when its handler has sent ENDED or exited. */
  onEnded(session: CallerSession, ending: Ending, clean: boolean): void;
  /** An ended session's replies are no longer kept. */
  onForgotten(session: CallerSession): void;
}

const SENT = Promise.resolve();

/** A reason tells who aborted, so the error needs no stack, which is slow to make and to send to the handler. */
export function abortedBy(id: string, reason: unknown): Ending {
  if (reason === undefined) return 'SESSION_ABORTED';
  const message = `Session "${id}" was aborted: ${messageOf(reason)}`;
  return withoutStack(() => new SepalError('SESSION_ABORTED', message, { cause: reason }));
}

/**
 * The caller's end of a session, on the main thread. `end` is the one place where it is released.
 * With `keepMs`, the user never gets this object, but one of its `readers`.
 */
export class CallerSession implements Session<unknown, unknown> {
  readonly id: string;
  readonly lease: number;
  readonly stepCredit: Credit;
  readonly replyCredit: Credit;
  readonly readers: Readers | undefined;
  readonly #table: SessionTable;
  readonly #replies: ReplyQueue;
  readonly #sends: Sends;
  readonly #unwatch: (() => void) | undefined;
  #asks: Asks | undefined;
  #opening: Deferred<void> | undefined = deferred();
  #owner: OwningHandler | undefined;
  /** During a move: what is in place of `#owner`, and the handler that it leaves. */
  #move: { transit: Transit; from: OwningHandler } | undefined;
  #closed: Deferred<void> | undefined;
  #stalled = false;
  #ending: Ending | undefined;

  constructor(table: SessionTable, id: string, lease: number, signal: AbortSignal | undefined, keepMs?: number) {
    this.id = id;
    this.lease = lease;
    this.stepCredit = table.leases.steps(lease);
    this.replyCredit = table.leases.replies(lease);
    this.#table = table;
    this.#replies = new ReplyQueue(id, this);
    this.#sends = new Sends(lease, this.stepCredit);
    if (keepMs === undefined) this.#unwatch = signal && onAbort(signal, () => this.abort(signal.reason));
    else this.readers = new Readers(this, table.limits, keepMs, () => table.onForgotten(this));
  }

  get handlerIndex(): number {
    return this.#owner?.index ?? -1;
  }

  get queuedSteps(): number {
    return this.#ending ? 0 : this.stepCredit.entries + this.#sends.waiting;
  }

  get lastReply(): number {
    return this.#replies.lastRead;
  }

  send(payload: unknown, options?: SendOptions): Promise<void> {
    return this.#send('STEP', payload, options);
  }

  sendFrame(frame: unknown, options?: Pick<SendOptions, 'transfer'>): Promise<void> {
    return this.#send('FRAME', frame, options);
  }

  ask(payload: unknown, options?: SendOptions): Promise<unknown> {
    try {
      const asks = (this.#asks ??= new Asks());
      this.#addStep('ASK', payload, options, asks.next)?.catch(noop); // If it fails, so does the ask.
      return asks.add();
    } catch (error) {
      return Promise.reject(error);
    }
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

  [Symbol.asyncIterator](): AsyncIterator<unknown> {
    return this.#replies.loop();
  }

  /** Lets queued steps run for up to `closeGraceMs`, and then aborts: nobody is left to read the replies. */
  async [Symbol.asyncDispose](): Promise<void> {
    await settlesWithin(this.close(), this.#table.limits.closeGraceMs);
    if (!this.#ending) this.discard('READER_LEFT');
  }

  // The rest is for the pool.

  /** Settles when its first handler has taken the session, or refused it. */
  get opened(): Promise<void> {
    return this.#opening?.promise ?? SENT;
  }

  /** Undefined until OPEN is on its way. */
  get owner(): OwningHandler | undefined {
    return this.#owner;
  }

  get hasEnded(): boolean {
    return this.#ending !== undefined;
  }

  get isClosing(): boolean {
    return this.#sends.closing !== undefined;
  }

  get waitingSends(): number {
    return this.#sends.waiting;
  }

  get waitingBytes(): number {
    return this.#sends.waitingBytes;
  }

  get unansweredAsks(): number {
    return this.#asks?.size ?? 0;
  }

  /** The owner's link has room for `bytes`, and `metadata` is a checked copy that nobody else has. */
  open(owner: OwningHandler, metadata: unknown, bytes: number): void {
    const { id, lease } = this;
    owner.link.sendPackedCharged(bytes, { kind: 'OPEN', lease, id, metadata, keeps: this.readers !== undefined });
    this.#setOwner(owner);
  }

  onOpened(): void {
    this.#opening?.resolve();
    this.#opening = undefined;
  }

  onReply(reply: Content): void {
    this.#stalled = false;
    if (this.readers) this.readers.add(reply, false);
    else this.#replies.add(reply);
  }

  onAnswer(ask: number, reply: Content): void {
    this.#stalled = false;
    this.#asks!.answer(ask, messageIn(this.readers ? copyOf(reply) : reply));
    this.readers?.add(reply, true);
  }

  onNoAnswer(ask: number, why: 'silent' | 'duplicate'): void {
    this.#asks!.refuse(ask, this.id, why);
  }

  onStalled(): void {
    this.#stalled = true;
    this.#closed?.resolve();
  }

  onStepRoom(): void {
    this.#sends.sendWaiting();
  }

  /** A reader has taken a reply that nobody had read, which makes room for another. */
  onRead(bytes: number): void {
    // After the end, the slot may belong to another session.
    if (this.#ending || !this.replyCredit.give(1, bytes)) return;
    this.#stalled = false;
    this.#owner!.link.send({ kind: 'REPLY_ROOM', lease: this.lease });
  }

  onLeave(): void {
    this.discard('READER_LEFT');
  }

  askForReplay(after: number): void {
    this.#owner!.link.send({ kind: 'REPLAY', lease: this.lease, after });
  }

  /** From here until `endMove`, its old handler gets nothing more, except an abort. */
  beginMove(): void {
    const from = this.#owner!;
    this.#move = { transit: new Transit(from.index, linkBound(this.#table.limits)), from };
    this.#setOwner(this.#move.transit);
  }

  /** `next` has been sent the session. There is none if it has ended first. Without a move, this does nothing. */
  endMove(next: OwningHandler | undefined): void {
    this.#move?.transit.release(next);
    this.#move = undefined;
    if (next) this.#setOwner(next);
  }

  closeInput(why: EndCode): void {
    if (this.isClosing || this.#ending) return;
    if (this.#owner) this.#sends.close(why);
    else this.end(why);
  }

  /** Ends the session from this side, and tells its owner. Replies that have arrived stay readable. */
  cancel(ending: Ending): void {
    if (this.#ending) return;
    this.end(ending);
    const abort = { kind: 'ABORT', lease: this.lease, ending: packEnding(ending) } as const;
    this.#owner?.link.sendPacked(abort);
    this.#move?.from.link.sendPacked(abort); // It may not have packed the session yet.
  }

  /** As `cancel`, and drops the replies that have arrived. */
  discard(ending: Ending): void {
    this.cancel(ending);
    const reason = this.#ending === ending ? this.#reason : (): SepalError => errorOf(ending, this.id);
    (this.readers ?? this.#replies).discard(reason);
  }

  /** The first reason wins. After a `clean` end, the reader's loop ends without an error. `kept` is from its handler. */
  end(ending: Ending, clean = false, kept?: ReplyRange): void {
    if (this.#ending) return;
    this.#ending = ending;
    this.#table.leases.revoke(this.lease);
    this.#unwatch?.();
    this.#opening?.reject(this.#reason());
    this.#sends.fail(this.#reason);
    this.#closed?.resolve();
    this.#table.onEnded(this, this.#ending, clean);
    // Last, so that `sessionError` is emitted before the reader's loop throws.
    this.#asks?.failAll(this.#reason);
    if (this.readers) this.readers.end(this.#reason, clean, kept);
    else if (clean) this.#replies.end();
    else this.#replies.fail(this.#reason);
  }

  readonly #reason = (): SepalError => (this.#ending = errorOf(this.#ending!, this.id));

  #setOwner(owner: OwningHandler): void {
    this.#owner = owner;
    this.#sends.useLink(owner.link);
  }

  #send(kind: 'STEP' | 'FRAME', payload: unknown, options: SendOptions | undefined): Promise<void> {
    try {
      return this.#addStep(kind, payload, options) ?? yieldIfDue() ?? SENT;
    } catch (error) {
      return Promise.reject(error);
    }
  }

  #addStep(
    kind: StepMessage['kind'],
    message: unknown,
    options: SendOptions | undefined,
    ask = 0,
  ): Promise<void> | undefined {
    const { id, lease } = this;
    const { limits } = this.#table;
    if (this.#ending) throw this.#reason();
    if (this.#sends.closing) throw errorOf(this.#sends.closing, id);
    const stepId = stepIdOf(options);
    const content = toContent('A payload', message, limits);
    this.#sends.checkRoomToWait(id, content.byteLength, limits); // First, so that a refused payload is never detached.
    const payload = toPayload(content, options?.transfer);
    return this.#sends.add(kind === 'ASK' ? { kind, lease, stepId, payload, ask } : { kind, lease, stepId, payload });
  }
}
