import { fieldOf, SepalError, show } from '../../errors.js';
import type { Bound } from '../../threads/credit.js';
import { ownedBuffer, type Payload, type Received } from '../../threads/link.js';
import { type MeshMessage, PUSH_OUTCOMES, type PushOutcome, type StepId } from './events.js';
import { HeldPushes } from './held-pushes.js';
import { type Claim, Ownership } from './ownership.js';
import { type OnOutcome, RemoteHandler, type MeshLink } from './remote-handler.js';

/** What the router needs from the handler that it works for. */
export interface RouterHost {
  /** Whether that session is open, on whichever handler. */
  isLive(lease: number): boolean;
  /** Whether that session's queue has room, on whichever handler. */
  hasRoom(lease: number, bytes: number): boolean;
  /** Offers a push to a session of this handler, which keeps the payload. */
  deliver(lease: number, stepId: StepId | undefined, payload: Uint8Array): PushOutcome;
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
  unansweredPushes: number;
  unansweredPushBytes: number;
}

/** The owner of a claim that this handler made. */
const HERE = undefined;

/** One handler's part of the mesh: it tells the others what it owns, and takes each push to its owner in one hop. */
export class Router {
  readonly #host: RouterHost;
  readonly #limits: RouterLimits;
  readonly #ownership: Ownership<RemoteHandler | typeof HERE>;
  readonly #held: HeldPushes;
  readonly #remotes = new Set<RemoteHandler>();

  constructor(host: RouterHost, limits: RouterLimits) {
    this.#host = host;
    this.#limits = limits;
    this.#ownership = new Ownership((lease) => host.isLive(lease));
    this.#held = new HeldPushes(limits.held);
  }

  get isHolding(): boolean {
    return this.#held.entries > 0;
  }

  /** Owns `link` from here on. Its events go to `receive`, and its closing to `disconnect`. */
  connect(link: MeshLink): RemoteHandler {
    const remote = new RemoteHandler(link, this.#limits.link);
    this.#remotes.add(remote);
    for (const { sequence, id, lease } of this.#ownership.ownedBy(HERE)) {
      remote.announce({ kind: 'NEW_SESSION', id, sequence, lease });
    }
    return remote;
  }

  disconnect(remote: RemoteHandler): void {
    if (!this.#remotes.delete(remote)) return;
    for (const { id, sequence } of this.#ownership.ownedBy(remote)) this.#ownership.remove(id, sequence);
    remote.close();
  }

  /** False if an open session is known to have this id. It never waits for another handler. */
  claim(id: string, sequence: number, lease: number): boolean {
    if (this.#ownership.find(id)) return false;
    for (const remote of this.#remotes) remote.announce({ kind: 'NEW_SESSION', id, sequence, lease });
    this.#addClaim({ id, sequence, lease, owner: HERE });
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
    if (claim) this.#forward(claim, stepId, payload, done);
    else if (!this.#held.hold(id, stepId, payload, done, now() + this.#limits.holdMs)) done('unknown-session');
  }

  receive(remote: RemoteHandler, message: Received<MeshMessage>): void {
    switch (message.kind) {
      case 'NEW_SESSION':
        return this.#addClaim({ id: message.id, sequence: message.sequence, lease: message.lease, owner: remote });
      case 'END_SESSION':
        return this.#ownership.remove(message.id, message.sequence);
      case 'PUSH': {
        const outcome = this.#host.deliver(message.lease, message.stepId, message.payload);
        return remote.link.send({ kind: 'PUSH_ANSWER', outcome: PUSH_OUTCOMES.indexOf(outcome) });
      }
      case 'PUSH_ANSWER':
        return remote.answered(PUSH_OUTCOMES[message.outcome]!);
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
  }

  shutDown(): void {
    this.expire(Infinity);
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
      unansweredPushes: sum((remote) => remote.unansweredPushes),
      unansweredPushBytes: sum((remote) => remote.unansweredBytes),
    };
  }

  #addClaim(claim: Claim<RemoteHandler | typeof HERE>): void {
    const losers = this.#ownership.add(claim);
    const winner = this.isHolding && this.#ownership.find(claim.id);
    if (winner)
      for (const push of this.#held.take(claim.id)) this.#forward(winner, push.stepId, push.payload, push.done);
    for (const { owner, lease, id } of losers) if (owner === HERE) this.#host.onClaimLost(lease, id);
  }

  #forward(
    { owner, lease }: Claim<RemoteHandler | typeof HERE>,
    stepId: StepId | undefined,
    payload: Payload,
    done: OnOutcome,
  ): void {
    // Checked before sending, so that pushes to a full queue do not fill the link that other sessions need.
    if (!this.#host.hasRoom(lease, payload.byteLength)) done('queue-full');
    else if (owner === HERE) done(this.#host.deliver(lease, stepId, new Uint8Array(ownedBuffer(payload))));
    else if (owner.push(lease, stepId, payload, done)) this.#host.onPushForwarded();
    else done('queue-full');
  }
}
