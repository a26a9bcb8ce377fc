import { type Deferred, deferred, settlesWithin } from '../../async.js';
import { fieldOf, SepalError, show } from '../../errors.js';
import { PUSH_OUTCOMES, type PushOutcome, type StepId } from '../mesh/events.js';
import { unpackError } from '../../threads/clone.js';
import { fits } from '../../threads/credit.js';
import { Link, type LinkEnd, type Payload, type Received } from '../../threads/link.js';
import type { Thread } from '../../threads/thread.js';
import type { CallerSession, OwningHandler } from './session.js';
import { unpackEnding } from '../ending.js';
import type { HandlerThread } from '../handler/thread.js';
import { linkBound } from '../options.js';
import type { ToHandler, ToMain } from '../protocol.js';
import type { Sessions } from './sessions.js';

/** A frame that `identify` refuses has an error in place of an outcome. */
export type OnAnswer = (answer: PushOutcome | SepalError) => void;

export interface ProxyEvents {
  warn(warning: SepalError): void;
  replace(why: string): void;
}

/** The main thread's view of one handler thread, until it exits: its link, sessions and unanswered pushes. */
export class HandlerProxy implements OwningHandler {
  readonly index: number;
  readonly thread: Thread<HandlerThread>;
  readonly link: Link<ToHandler, ToMain>;
  readonly #table: Sessions;
  readonly #events: ProxyEvents;
  /** By lease, from `adopt` until the handler has confirmed the end. */
  readonly #sessions = new Map<number, CallerSession>();
  readonly #pushes = new Map<number, { bytes: number; done: OnAnswer }>();
  #pushBytes = 0;
  #nextPush = 0;
  #emptied: Deferred<void> | undefined;

  constructor(thread: Thread<HandlerThread>, table: Sessions, events: ProxyEvents) {
    this.index = thread.info.index;
    this.thread = thread;
    this.link = new Link(thread.link, (message) => this.#receive(message));
    this.#table = table;
    this.#events = events;
  }

  get load(): number {
    return this.#sessions.size;
  }

  get unansweredPushes(): number {
    return this.#pushes.size;
  }

  get unansweredPushBytes(): number {
    return this.#pushBytes;
  }

  /** Takes over one end of a mesh link. */
  connect(end: LinkEnd): void {
    this.link.sendMoving([end.port], { kind: 'CONNECT', end });
  }

  adopt(session: CallerSession, metadata: unknown, bytes: number): void {
    const open = (): void => {
      if (session.hasEnded || !session.open(this, metadata, bytes)) this.#forget(session.lease);
    };
    this.#sessions.set(session.lease, session);
    if (this.link.hasRoom(bytes)) open();
    else this.link.whenRoom(bytes, open);
  }

  /** `target` is a lease of this handler's, an id to route, or nothing for a frame. */
  push(target: number | string | undefined, stepId: StepId | undefined, payload: Payload, done: OnAnswer): void {
    const bytes = payload.byteLength;
    if (!fits(linkBound(this.#table.limits), this.#pushes.size, this.#pushBytes, bytes)) return done('queue-full');
    const push = (this.#nextPush = (this.#nextPush + 1) | 0);
    this.#pushes.set(push, { bytes, done });
    this.#pushBytes += bytes;
    if (target === undefined) this.link.send({ kind: 'PUSH_FRAME', push, payload });
    else this.link.send({ kind: 'PUSH', push, target, stepId, payload });
  }

  /** Gives its sessions time to finish by themselves, and ends those that do not. */
  async drain(timeoutMs: number): Promise<void> {
    if (this.#sessions.size > 0) await settlesWithin((this.#emptied = deferred()).promise, timeoutMs);
    for (const session of this.#sessions.values()) session.cancel('THREAD_REPLACED');
  }

  /** Lets the module tear down, then terminates the thread whatever it is doing. */
  async shutDown(timeoutMs: number, reason: SepalError): Promise<void> {
    const tornDown = this.thread.control.shutDown(timeoutMs / 2).catch((error: SepalError) => {
      if (!this.thread.isDown) this.#events.warn(error);
    });
    await settlesWithin(tornDown, timeoutMs);
    await this.thread.terminate(reason);
  }

  onDown(reason: SepalError): void {
    this.link.drain(); // Replies that it sent before it died are still delivered.
    this.link.close();
    for (const session of this.#sessions.values()) session.end(reason);
    for (const push of this.#pushes.keys()) this.#answered(push, 'lost');
    this.#emptied?.resolve();
  }

  onExit(): void {
    for (const session of this.#sessions.values()) if (session.owner) this.#table.free(session.lease);
    this.#sessions.clear();
  }

  #receive(message: Received<ToMain>): void {
    switch (message.kind) {
      case 'OPENED':
        return this.#sessions.get(message.lease)?.onOpened();
      case 'REPLY':
        return this.#sessions.get(message.lease)?.onReply(message.payload);
      case 'STEP_ROOM':
        return this.#sessions.get(message.lease)?.sendWaiting();
      case 'STALLED':
        return this.#sessions.get(message.lease)?.onStalled();
      case 'ENDED': {
        const { lease, ending, clean } = message;
        const session = this.#sessions.get(lease)!;
        if (!session.hasEnded) session.end(unpackEnding(ending), clean);
        this.#table.free(lease);
        return this.#forget(lease);
      }
      case 'PUSH_ANSWER': {
        const { push, outcome } = message;
        return this.#answered(push, typeof outcome === 'number' ? PUSH_OUTCOMES[outcome]! : unpackError(outcome));
      }
      case 'WARNING':
        return this.#events.warn(unpackError(message.warning));
      case 'REPLACE':
        return this.#events.replace(message.why);
      default:
        return this.#events.warn(
          new SepalError(
            'UNKNOWN_EVENT',
            `${this.thread.name} sent an unknown event: ${show(fieldOf(message, 'kind'))}`,
          ),
        );
    }
  }

  #forget(lease: number): void {
    this.#sessions.delete(lease);
    if (this.#sessions.size === 0) this.#emptied?.resolve();
  }

  #answered(push: number, answer: PushOutcome | SepalError): void {
    const { bytes, done } = this.#pushes.get(push)!;
    this.#pushes.delete(push);
    this.#pushBytes -= bytes;
    done(answer);
  }
}
