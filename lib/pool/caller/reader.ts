import { onAbort } from '../../async.js';
import { SepalError, withoutStack } from '../../errors.js';
import type { Content } from '../../threads/payload.js';
import type { SendOptions, Session } from '../types.js';
import { ReplyQueue } from './reply-queue.js';

/** What all readers of a session share. */
export type SharedSession = Omit<Session<unknown, unknown>, 'lastReply'>;

export interface ReaderEvents {
  /** A reader has read the reply with this number. */
  onReadUpTo(reply: number): void;
  onDetached(reader: Reader): void;
}

/** It has no stack, because one is made for every reader that leaves, and few are ever thrown. */
export const detachedBy = (id: string, cause?: unknown): SepalError =>
  withoutStack(() => new SepalError('READER_LEFT', `This reader has detached from session "${id}"`, { cause }));

/** What `open` with `keepMs`, and `attach`, resolve to: the session, with a place of its own in the replies. */
export class Reader implements Session<unknown, unknown> {
  readonly id: string;
  readonly replies: ReplyQueue;
  /** Of what is in `replies`. */
  unreadBytes = 0;
  detachedBy: SepalError | undefined;
  readonly #session: SharedSession;
  readonly #events: ReaderEvents;
  readonly #unwatch: (() => void) | undefined;

  constructor(session: SharedSession, events: ReaderEvents, after: number, signal: AbortSignal | undefined) {
    const onRead = (bytes: number): void => {
      this.unreadBytes -= bytes;
      events.onReadUpTo(this.replies.lastRead);
    };
    this.id = session.id;
    this.replies = new ReplyQueue(session.id, { onRead, onLeave: () => this.detach() }, after);
    this.#session = session;
    this.#events = events;
    this.#unwatch = signal && onAbort(signal, () => this.detach(detachedBy(this.id, signal.reason)));
  }

  get handlerIndex(): number {
    return this.#session.handlerIndex;
  }

  get queuedSteps(): number {
    return this.#session.queuedSteps;
  }

  get lastReply(): number {
    return this.replies.lastRead;
  }

  send(payload: unknown, options?: SendOptions): Promise<void> {
    return this.#refusal() ?? this.#session.send(payload, options);
  }

  ask(payload: unknown, options?: SendOptions): Promise<unknown> {
    return this.#refusal() ?? this.#session.ask(payload, options);
  }

  sendFrame(frame: unknown, options?: Pick<SendOptions, 'transfer'>): Promise<void> {
    return this.#refusal() ?? this.#session.sendFrame(frame, options);
  }

  interrupt(): void {
    this.#session.interrupt();
  }

  touch(): void {
    this.#session.touch();
  }

  close(): Promise<void> {
    return this.#session.close();
  }

  abort(reason?: unknown): void {
    this.#session.abort(reason);
  }

  /** A loop that throws is over, as one that was left is. Until then, a reader that is behind can still ask. */
  [Symbol.asyncIterator](): AsyncIterator<unknown> {
    const loop = this.replies.loop();
    const next = (): Promise<IteratorResult<unknown>> => {
      if (this.replies.hasFailed && this.replies.size === 0) this.#release();
      return loop.next();
    };
    return { ...loop, next };
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.detach();
  }

  // The rest is for `Readers`.

  add(reply: Content): void {
    this.unreadBytes += reply.byteLength;
    this.replies.add(reply);
  }

  detach(reason = detachedBy(this.id)): void {
    if (this.detachedBy) return;
    this.detachedBy = reason;
    this.replies.discard(() => reason);
    this.#release();
  }

  /** Once its session has ended, nothing may hold it but its user. */
  stopWatching(): void {
    this.#unwatch?.();
  }

  #release(): void {
    this.stopWatching();
    this.#events.onDetached(this);
  }

  #refusal(): Promise<never> | undefined {
    return this.detachedBy && Promise.reject(this.detachedBy);
  }
}
