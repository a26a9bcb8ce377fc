import { type Deferred, deferred, settlesWithin } from '../../async.js';
import { BusyMap } from '../../busy-map.js';
import { fieldOf, SepalError, show } from '../../errors.js';
import { PUSH_OUTCOMES, type PushOutcome, type StepId } from '../mesh/events.js';
import { unpackError } from '../../threads/clone.js';
import { fits } from '../../threads/credit.js';
import { Link, type LinkEnd, type Received } from '../../threads/link.js';
import type { Payload } from '../../threads/payload.js';
import type { Thread } from '../../threads/thread.js';
import type { Destination, Move } from './moves.js';
import type { CallerSession } from './session.js';
import type { OnAnswer, OwningHandler } from './transit.js';
import { unpackEnding } from '../ending.js';
import type { HandlerThread } from '../handler/thread.js';
import { linkBound } from '../options.js';
import type { PackedSession, ToHandler, ToMain } from '../protocol.js';
import type { Sessions } from './sessions.js';

export interface ProxyEvents {
  warn(warning: SepalError): void;
  replace(why: string): void;
  moved(move: Move): void;
  /** The thread has closed its link, so it is about to die. */
  dying(): void;
}

/** The main thread's view of one handler thread, until it exits: its link, sessions and unanswered pushes. */
export class HandlerProxy implements OwningHandler, Destination {
  readonly index: number;
  /** Its place in the order in which the pool's handler threads began to start. */
  readonly serial: number;
  readonly thread: Thread<HandlerThread>;
  readonly link: Link<ToHandler, ToMain>;
  /** Resolved when a later thread of its index has joined the mesh, or when this one is down. */
  readonly succeeded = deferred();
  /** Its module exports `movable`. */
  isMovable = false;
  /** It knows the sessions of all the other handlers. */
  hasJoined = false;
  isDraining = false;
  readonly #table: Sessions;
  readonly #events: ProxyEvents;
  /** By lease, from `adopt` or `receive` until the handler has confirmed the end, or the move. */
  readonly #sessions = new BusyMap<number, CallerSession>();
  /** By lease: the `settle` of each session that is on its way here. */
  readonly #arriving = new Map<number, () => void>();
  /** By lease: the ids of sessions that have ended while their handler still runs. */
  readonly #lingering = new Map<number, string>();
  readonly #pushes = new BusyMap<number, { bytes: number; done: OnAnswer }>();
  #pushBytes = 0;
  #nextPush = 0;
  /** Sessions that have moved away, and have not settled yet. */
  #departed = 0;
  /** While it drains: resolved when it is empty, and by each session that has moved. */
  #progress: Deferred<void> | undefined;
  #tornDown: Promise<void> | undefined;

  constructor(thread: Thread<HandlerThread>, serial: number, table: Sessions, events: ProxyEvents) {
    this.index = thread.info.index;
    this.serial = serial;
    this.thread = thread;
    this.link = new Link(
      thread.link,
      (message) => this.#receive(message),
      () => events.dying(),
    );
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
      if (session.hasEnded) this.#forget(session.lease);
      else session.open(this, metadata, bytes);
    };
    this.#sessions.set(session.lease, session);
    if (this.link.hasRoom(bytes)) open();
    else this.link.whenRoom(bytes, open);
  }

  receive({ session, packed, settle }: Move): void {
    const { lease } = session;
    this.#sessions.set(lease, session);
    this.#arriving.set(lease, settle);
    this.link.sendPacked({ kind: 'ARRIVE', lease, session: packed });
    session.endMove(this);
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

  /** Gives its sessions time to move or finish, and ends those that do neither. Each move starts that time afresh. */
  async drain(timeoutMs: number): Promise<void> {
    this.isDraining = true;
    if (this.isMovable) this.link.send({ kind: 'LEAVE' });
    while (!this.#isEmpty && (await settlesWithin((this.#progress = deferred()).promise, timeoutMs)));
    for (const session of this.#sessions.values()) session.cancel('THREAD_REPLACED');
  }

  /** Lets the module tear down, then terminates the thread whatever it is doing. */
  async shutDown(timeoutMs: number, reason: SepalError): Promise<void> {
    this.#tornDown ??= this.thread.control.shutDown(timeoutMs / 2).catch((error: SepalError) => {
      if (!this.thread.isDown) this.#events.warn(error);
    });
    await settlesWithin(this.#tornDown, timeoutMs);
    await this.thread.terminate(reason);
  }

  onDown(reason: SepalError): void {
    this.link.drain(); // Replies that it sent before it died are still delivered.
    this.link.close();
    for (const session of this.#sessions.values()) {
      session.end(reason);
      this.#letGo(session, false);
    }
    for (const lease of this.#lingering.keys()) this.#returned(lease);
    for (const push of this.#pushes.keys()) this.#answered(push, 'lost');
    this.succeeded.resolve();
    this.#progress?.resolve();
  }

  onExit(): void {
    for (const session of this.#sessions.values()) if (session.owner) this.#table.free(session.lease);
    this.#sessions.clear();
  }

  get #isEmpty(): boolean {
    return this.thread.isDown || this.#sessions.size + this.#departed + this.#pushes.size === 0;
  }

  #receive(message: Received<ToMain>): void {
    switch (message.kind) {
      case 'OPENED':
        this.#arrived(message.lease);
        return this.#sessions.get(message.lease)?.onOpened();
      case 'REPLY':
        return this.#sessions.get(message.lease)?.onReply(message.payload);
      case 'ANSWER':
        return this.#sessions.get(message.lease)?.onAnswer(message.ask, message.payload);
      case 'NO_ANSWER':
        return this.#sessions.get(message.lease)?.onNoAnswer(message.ask, message.why);
      case 'REPLAYED':
        return this.#sessions.get(message.lease)?.readers!.onReplayed(message.kept);
      case 'STEP_ROOM':
        return this.#sessions.get(message.lease)?.onStepRoom();
      case 'STALLED':
        return this.#sessions.get(message.lease)?.onStalled();
      case 'ENDED': {
        const { lease, ending, clean, lingers, kept } = message;
        const session = this.#sessions.get(lease)!;
        if (!session.hasEnded) session.end(unpackEnding(ending), clean, kept);
        this.#letGo(session, lingers);
        this.#table.free(lease);
        return this.#forget(lease);
      }
      case 'RETURNED':
        return this.#returned(message.lease);
      case 'MOVABLE':
        return void (this.isMovable = true);
      case 'PAUSED':
        return this.#paused(this.#sessions.get(message.lease)!);
      case 'MOVED':
        return this.#moved(this.#sessions.get(message.lease)!, message.session);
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

  /** A session that has ended has an ABORT on its way, so it is never handed over. */
  #paused(session: CallerSession): void {
    if (session.hasEnded) return;
    session.beginMove();
    this.link.send({ kind: 'HAND_OVER', lease: session.lease });
  }

  #moved(session: CallerSession, packed: PackedSession): void {
    const { lease } = session;
    this.#sessions.delete(lease);
    this.#departed++;
    const settle = (): void => {
      this.link.send({ kind: 'SETTLED', lease });
      this.#departed--;
      this.#progress?.resolve();
    };
    this.#events.moved({ session, packed, settle });
  }

  #arrived(lease: number): void {
    this.#arriving.get(lease)?.();
    this.#arriving.delete(lease);
  }

  /** For a session that has ended here, perhaps in the middle of a move. */
  #letGo(session: CallerSession, lingers: boolean): void {
    const { id, lease } = session;
    session.endMove(undefined);
    this.#arrived(lease);
    if (lingers) this.#lingering.set(lease, id);
    else this.#table.endings.remove(id, lease);
  }

  #returned(lease: number): void {
    this.#table.endings.remove(this.#lingering.get(lease)!, lease);
    this.#lingering.delete(lease);
  }

  #forget(lease: number): void {
    this.#sessions.delete(lease);
    if (this.#progress && this.#isEmpty) this.#progress.resolve();
  }

  #answered(push: number, answer: PushOutcome | SepalError): void {
    const { bytes, done } = this.#pushes.get(push)!;
    this.#pushes.delete(push);
    this.#pushBytes -= bytes;
    done(answer);
    if (this.#progress && this.#isEmpty) this.#progress.resolve();
  }
}
