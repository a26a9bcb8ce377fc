import { fieldOf, SepalError, show } from '../../errors.js';
import type { Bound } from '../../threads/credit.js';
import type { Received } from '../../threads/link.js';
import { type Content, contentOf, type Payload } from '../../threads/payload.js';
import { type MeshMessage, PUSH_OUTCOMES, type PushOutcome, type StepId } from './events.js';
import { Fences } from './fences.js';
import { HeldPushes } from './held-pushes.js';
import { type Claim, Ownership } from './ownership.js';
import { type OnOutcome, RemoteHandler, type MeshLink } from './remote-handler.js';

/** What the router needs from the handler that it works for. */
export interface RouterHost {
  /** Whether that session is open, on whichever handler. */
  isLive(lease: number): boolean;
  /** How often that session has begun to move, on whichever handler. */
  movesOf(lease: number): number;
  /** Whether that session's queue has room, on whichever handler. */
  hasRoom(lease: number, bytes: number): boolean;
  /** Offers a push to a session of this handler, which keeps the payload. */
  deliver(lease: number, stepId: StepId | undefined, payload: Content): PushOutcome;
  /** A session of this handler and another claimed the same id at once, and the other was first. */
  onClaimLost(lease: number, id: string): void;
  /** A push has left for another handler. */
  onPushForwarded(): void;
  warn(warning: SepalError): void;
}

export interface RouterLimits {
  readonly link: Bound;
  readonly held: Bound;
  readonly holdMs: number;
}

export interface MeshGauges {
  /** Claims in this handler's copy of who owns what, its own included. */
  knownClaims: number;
  unsentAnnouncements: number;
  heldPushes: number;
  heldPushBytes: number;
  /** Pushes that wait for their session to finish a move. */
  delayedPushes: number;
  delayedPushBytes: number;
  unansweredPushes: number;
  unansweredPushBytes: number;
}

/** The owner of a claim that this handler made. */
const HERE = undefined;

type KnownClaim = Claim<RemoteHandler | typeof HERE>;

/**
 * One handler's part of the mesh: it tells the others what it owns, and takes each push to its owner in one hop.
 *
 * Before a session moves, its handler raises its count of moves, in shared memory, and then passes a fence. So a push
 * either arrives before the fence, and travels in the session's queue, or waits at its sender for the new handler's
 * NEW_SESSION.
 */
export class Router {
  readonly #host: RouterHost;
  readonly #limits: RouterLimits;
  readonly #ownership: Ownership<RemoteHandler | typeof HERE>;
  /** For ids that this handler does not know yet, and for sessions that are moving. */
  readonly #held: HeldPushes;
  readonly #delayed: HeldPushes;
  readonly #remotes = new Set<RemoteHandler>();
  readonly #fences = new Fences(this.#remotes);
  /** Claims whose handler went while their session was moving. If it ends on the way, no END_SESSION will come. */
  #orphans: KnownClaim[] = [];

  constructor(host: RouterHost, limits: RouterLimits) {
    this.#host = host;
    this.#limits = limits;
    this.#ownership = new Ownership((lease) => host.isLive(lease));
    this.#held = new HeldPushes(limits.held);
    this.#delayed = new HeldPushes(limits.link);
  }

  /** While it is, `expire` must be called now and then. */
  get isHolding(): boolean {
    return this.#held.entries + this.#delayed.entries + this.#orphans.length > 0;
  }

  /** Owns `link` from here on. Its events go to `receive`, and its closing to `disconnect`. */
  connect(link: MeshLink): RemoteHandler {
    const remote = new RemoteHandler(link, this.#limits.link);
    this.#remotes.add(remote);
    for (const { sequence, id, lease, moves } of this.#ownership.ownedBy(HERE)) {
      remote.announce({ kind: 'NEW_SESSION', id, sequence, lease, moves });
    }
    return remote;
  }

  disconnect(remote: RemoteHandler): void {
    if (!this.#remotes.delete(remote)) return;
    for (const claim of this.#ownership.ownedBy(remote)) {
      if (this.#host.isLive(claim.lease) && this.#isMoving(claim)) this.#orphans.push(claim);
      else this.#ownership.remove(claim.id, claim.sequence);
    }
    remote.close();
    this.#fences.answered(remote);
  }

  /** Calls back when every push and announcement that another handler has made by now has arrived. */
  fence(done: () => void): void {
    this.#fences.pass(done);
  }

  /** False if an earlier session is known to have this id. It never waits for another handler. */
  claim(id: string, sequence: number, lease: number): boolean {
    const holder = this.#ownership.find(id);
    if (holder && holder.sequence < sequence) return false;
    const moves = this.#host.movesOf(lease);
    for (const remote of this.#remotes) remote.announce({ kind: 'NEW_SESSION', id, sequence, lease, moves });
    this.#addClaim({ id, sequence, lease, moves, owner: HERE });
    return true;
  }

  release(id: string, sequence: number): void {
    this.#ownership.remove(id, sequence);
    for (const remote of this.#remotes) remote.announce({ kind: 'END_SESSION', id, sequence });
  }

  /** Calls `done` exactly once, perhaps before it returns. */
  push(id: string, stepId: StepId | undefined, payload: Payload, done: OnOutcome, now: () => number): void {
    let claim = this.#ownership.find(id);
    if (!claim) {
      this.drain();
      claim = this.#ownership.find(id);
    }
    this.#sendDelayed(id, claim);
    if (claim) this.#forward(claim, stepId, payload, done);
    else if (!this.#held.hold(id, stepId, payload, done, now() + this.#limits.holdMs)) done('unknown-session');
  }

  receive(remote: RemoteHandler, message: Received<MeshMessage>): void {
    switch (message.kind) {
      case 'NEW_SESSION': {
        const { id, sequence, lease, moves } = message;
        return this.#addClaim({ id, sequence, lease, moves, owner: remote });
      }
      case 'END_SESSION':
        return this.#ownership.remove(message.id, message.sequence);
      case 'PUSH': {
        const outcome = this.#host.deliver(message.lease, message.stepId, message.payload);
        return remote.link.send({ kind: 'PUSH_ANSWER', outcome: PUSH_OUTCOMES.indexOf(outcome) });
      }
      case 'PUSH_ANSWER':
        return remote.answered(PUSH_OUTCOMES[message.outcome]!);
      case 'FENCE':
        return remote.answerFence();
      case 'FENCE_ANSWER':
        return this.#fences.answered(remote);
      case 'SHUTDOWN':
        return this.disconnect(remote);
      default:
        return this.#host.warn(
          new SepalError('UNKNOWN_EVENT', `Ignored an unknown mesh event: ${show(fieldOf(message, 'kind'))}`),
        );
    }
  }

  /** Reads what the other handlers have already sent. */
  drain(): void {
    for (const remote of this.#remotes) remote.link.drain();
  }

  expire(nowMs: number): void {
    this.drain(); // After a busy spell, timers fire before ports are read, and the NEW_SESSION may be waiting there.
    for (const push of this.#held.takeDue(nowMs)) push.done('unknown-session');
    for (const id of this.#delayed.ids) this.#sendDelayed(id, this.#ownership.find(id));
    this.#orphans = this.#orphans.filter(({ id, sequence, lease, owner }) => {
      if (owner === HERE || this.#remotes.has(owner)) return false; // It has arrived.
      if (this.#host.isLive(lease)) return true;
      this.#ownership.remove(id, sequence);
      return false;
    });
  }

  shutDown(): void {
    this.expire(Infinity);
    for (const push of this.#delayed.takeDue(Infinity)) push.done('lost');
    for (const remote of this.#remotes) {
      remote.link.send({ kind: 'SHUTDOWN' });
      this.disconnect(remote);
    }
  }

  gauges(): MeshGauges {
    const sum = (of: (remote: RemoteHandler) => number): number =>
      [...this.#remotes].reduce((total, remote) => total + of(remote), 0);
    return {
      knownClaims: this.#ownership.size,
      unsentAnnouncements: sum((remote) => remote.unsentAnnouncements),
      heldPushes: this.#held.entries,
      heldPushBytes: this.#held.bytes,
      delayedPushes: this.#delayed.entries,
      delayedPushBytes: this.#delayed.bytes,
      unansweredPushes: sum((remote) => remote.unansweredPushes),
      unansweredPushBytes: sum((remote) => remote.unansweredBytes),
    };
  }

  #addClaim(claim: KnownClaim): void {
    const losers = this.#ownership.add(claim);
    const winner = this.isHolding && this.#ownership.find(claim.id);
    if (winner) {
      this.#sendDelayed(claim.id, winner);
      for (const push of this.#held.take(claim.id)) this.#forward(winner, push.stepId, push.payload, push.done);
    }
    for (const { owner, lease, id } of losers) if (owner === HERE) this.#host.onClaimLost(lease, id);
  }

  #isMoving({ lease, moves }: KnownClaim): boolean {
    return this.#host.movesOf(lease) !== moves;
  }

  /** `claim` is the one that has the id now. */
  #sendDelayed(id: string, claim: KnownClaim | undefined): void {
    if (this.#delayed.entries === 0 || (claim && this.#isMoving(claim))) return;
    for (const { stepId, payload, done } of this.#delayed.take(id)) {
      if (claim) this.#forward(claim, stepId, payload, done);
      else done('unknown-session');
    }
  }

  #forward(claim: KnownClaim, stepId: StepId | undefined, payload: Payload, done: OnOutcome): void {
    const { id, owner, lease } = claim;
    // Checked before sending, so that pushes to a full queue do not fill the link that other sessions need.
    if (!this.#host.hasRoom(lease, payload.byteLength)) done('queue-full');
    else if (this.#isMoving(claim)) {
      if (!this.#delayed.hold(id, stepId, payload, done, Infinity)) done('queue-full');
    } else if (owner === HERE) done(this.#host.deliver(lease, stepId, contentOf(payload)));
    else if (owner.push(lease, stepId, payload, done)) this.#host.onPushForwarded();
    else done('queue-full');
  }
}
