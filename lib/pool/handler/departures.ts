import { type Deferred, deferred } from '../../async.js';
import { messageOf, SepalError } from '../../errors.js';
import type { Owner } from './owner.js';
import type { Belongings, OwnedSession } from './session.js';

/** Of one thread. It limits what the main thread carries, and how many sessions are paused at a time. */
const MAX_UNDER_WAY = 256;
const REST_CHECK_MS = 5;

interface Departure {
  readonly session: OwnedSession;
  /** The mesh and the main thread must each confirm that all they had sent to the session has arrived. */
  unconfirmed: number;
  /** Also resolved if the session ends. */
  readonly confirmed: Deferred<void>;
}

/**
 * Takes the sessions of a thread that is being replaced through their moves. A session's queues are counted in shared
 * memory, under a lease that is the same on any thread, so a move carries only their contents.
 * - Between two steps, its handler is made to return, its pushes and tasks are awaited, and its state is copied.
 * - Its count of moves is raised. From then on other handlers hold their pushes to it, and the main thread, once told,
 *   holds its steps. A fence to each shows that everything sent earlier has arrived.
 * - The packed session goes through the main thread to the new handler, followed by what the main thread held.
 * - The new handler takes over the state on the processor and announces the session, which releases the held pushes.
 *   Only then does this thread give back its share of the processor's budget.
 */
export class Departures {
  readonly #owner: Owner;
  /** One for all sessions, because errors are slow to make. */
  readonly #reason = new SepalError('SESSION_MOVED', 'The session is moving to another thread');
  /** By lease, from the pause until SETTLED. */
  readonly #underWay = new Map<number, Departure>();
  /** By lease: sessions that were between two steps when too many were under way. */
  readonly #next = new Map<number, OwnedSession>();

  constructor(owner: Owner) {
    this.#owner = owner;
  }

  get size(): number {
    return this.#underWay.size;
  }

  /** The session will be paused between two steps. */
  add(session: OwnedSession): void {
    session.steps.betweenSteps = (): void => this.#pause(session);
    if (session.steps.isIdle) this.#pause(session);
  }

  /** For a paused session whose handler has returned. False if it stays: it has ended, or its state cannot be sent. */
  async carry(session: OwnedSession): Promise<boolean> {
    const { leases, mesh, main } = this.#owner;
    const { lease } = session;
    while (!session.hasEnded && !session.isAtRest) await new Promise((resolve) => setTimeout(resolve, REST_CHECK_MS));
    const belongings = session.hasEnded ? undefined : this.#seal(session);
    if (!belongings || session.hasEnded) return false;
    const { confirmed } = this.#underWay.get(lease)!;
    leases.countMove(lease);
    main.send({ kind: 'PAUSED', lease });
    mesh.router.fence(() => this.confirm(lease));
    await confirmed.promise;
    if (session.hasEnded) return false;
    main.sendPacked({ kind: 'MOVED', lease, session: session.handOver(belongings) });
    return true;
  }

  confirm(lease: number): void {
    const departure = this.#underWay.get(lease);
    if (departure && --departure.unconfirmed === 0) departure.confirmed.resolve();
  }

  settle(lease: number): void {
    this.#underWay.get(lease)?.session.settle();
    this.remove(lease);
  }

  /** For a session that has ended here, stays here, or has settled elsewhere. */
  remove(lease: number): void {
    this.#next.delete(lease);
    this.#underWay.get(lease)?.confirmed.resolve();
    if (!this.#underWay.delete(lease)) return;
    // Later, because a pause runs the user's listeners.
    if (this.#next.size > 0) void Promise.resolve().then(() => this.#pauseNext());
  }

  #pauseNext(): void {
    for (const [lease, session] of this.#next) {
      if (this.#underWay.size === MAX_UNDER_WAY) return;
      this.#next.delete(lease);
      if (session.steps.isIdle) this.#pause(session);
    }
  }

  #pause(session: OwnedSession): void {
    if (session.steps.isExhausted) return; // It is about to end.
    if (this.#underWay.size === MAX_UNDER_WAY) return void this.#next.set(session.lease, session);
    this.#next.delete(session.lease);
    this.#underWay.set(session.lease, { session, unconfirmed: 2, confirmed: deferred() });
    session.steps.betweenSteps = undefined;
    session.pause(this.#reason);
  }

  #seal(session: OwnedSession): Belongings | undefined {
    try {
      return session.seal(this.#reason);
    } catch (cause) {
      const message = `Session "${session.id}" cannot move, and has drainTimeoutMs to finish: ${messageOf(cause)}`;
      this.#owner.warn(Object.assign(new SepalError('CANNOT_MOVE', message, { cause }), { sessionId: session.id }));
      this.remove(session.lease);
      return undefined;
    }
  }
}
