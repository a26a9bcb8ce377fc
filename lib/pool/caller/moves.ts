import { SepalError } from '../../errors.js';
import type { PackedSession } from '../protocol.js';
import type { CallerSession } from './session.js';
import type { Sessions } from './sessions.js';

/** A session that has left its handler. */
export interface Move {
  readonly session: CallerSession;
  readonly packed: PackedSession;
  /** Once: when its next handler has taken it, or it has ended on the way. */
  readonly settle: () => void;
}

export interface Destination {
  receive(move: Move): void;
}

/** Passes each session that has left a handler to its next. One waits here only while no handler can take it. */
export class Moves {
  count = 0;
  readonly #sessions: Sessions;
  readonly #destinationFor: (index: number) => Destination | undefined;
  readonly #waiting = new Map<Move, NodeJS.Timeout | undefined>();

  constructor(sessions: Sessions, destinationFor: (index: number) => Destination | undefined) {
    this.#sessions = sessions;
    this.#destinationFor = destinationFor;
  }

  add(move: Move): void {
    if (this.#place(move)) return;
    const { openTimeoutMs } = this.#sessions.limits;
    const message = `Session "${move.session.id}" was moving, and every handler was down for ${openTimeoutMs} ms`;
    const expire = (): void => this.#drop(move, new SepalError('NO_HANDLER', `${message} (openTimeoutMs)`));
    this.#waiting.set(move, openTimeoutMs === Infinity ? undefined : setTimeout(expire, openTimeoutMs));
  }

  /** Call it when a handler has joined. */
  retry(): void {
    for (const move of this.#waiting.keys()) if (this.#place(move)) this.#stopWaiting(move);
  }

  dropAll(reason: SepalError): void {
    for (const move of this.#waiting.keys()) this.#drop(move, reason);
  }

  #place(move: Move): boolean {
    const destination = this.#destinationFor(move.session.handlerIndex);
    if (!destination) return false;
    destination.receive(move);
    this.count++;
    return true;
  }

  #drop(move: Move, reason: SepalError): void {
    const { session, settle } = move;
    this.#stopWaiting(move);
    session.end(reason);
    session.endMove(undefined);
    this.#sessions.endings.remove(session.id, session.lease);
    this.#sessions.free(session.lease);
    settle();
  }

  #stopWaiting(move: Move): void {
    clearTimeout(this.#waiting.get(move));
    this.#waiting.delete(move);
  }
}
