import { noop } from '../../async.js';
import { type Bound, fits } from '../../threads/credit.js';
import { owned, type Payload } from '../../threads/payload.js';
import type { PushOutcome, StepId } from '../mesh/events.js';
import type { SepalError } from '../../errors.js';
import type { ToHandler } from '../protocol.js';
import type { SessionLink } from './sends.js';

/** A frame that `identify` refuses has an error in place of an outcome. */
export type OnAnswer = (answer: PushOutcome | SepalError) => void;

/** The handler that a session was given to. */
export interface OwningHandler {
  readonly index: number;
  readonly link: SessionLink;
  push(lease: number, stepId: StepId | undefined, payload: Payload, done: OnAnswer): void;
}

/**
 * Stands in for a session's handler while the session moves. It keeps all that it is given in one order, so that an
 * interrupt still meets the same step. Steps have taken their room in the session's queue, which bounds them.
 */
export class Transit implements OwningHandler, SessionLink {
  readonly index: number;
  readonly link = this;
  readonly whenRoom = noop;
  readonly stopWaiting = noop;
  readonly sendPacked = (message: ToHandler): void => this.send(message);
  readonly sendPackedCharged = (_bytes: number, message: ToHandler): void => this.send(message);
  readonly #pushBound: Bound;
  readonly #held: ((next: OwningHandler | undefined) => void)[] = [];
  #pushes = 0;
  #pushBytes = 0;

  constructor(index: number, pushBound: Bound) {
    this.index = index;
    this.#pushBound = pushBound;
  }

  hasRoom(): boolean {
    return true;
  }

  send(message: ToHandler): void {
    const kept = 'payload' in message ? { ...message, payload: owned(message.payload) } : message;
    this.#held.push((next) => next?.link.send(kept));
  }

  sendCharged(_bytes: number, message: ToHandler): void {
    this.send(message);
  }

  push(lease: number, stepId: StepId | undefined, payload: Payload, done: OnAnswer): void {
    if (!fits(this.#pushBound, this.#pushes, this.#pushBytes, payload.byteLength)) return done('queue-full');
    this.#pushes++;
    this.#pushBytes += payload.byteLength;
    const kept = owned(payload);
    this.#held.push((next) => (next ? next.push(lease, stepId, kept, done) : done('unknown-session')));
  }

  /** Once. There is no `next` handler if the session has ended without one. */
  release(next: OwningHandler | undefined): void {
    for (const pass of this.#held) pass(next);
  }
}
