import { fieldOf, SepalError, show } from '../../errors.js';
import type { Bound } from '../../threads/credit.js';
import { ownedBuffer, type Payload, type Received } from '../../threads/link.js';
import { type MeshMessage, PUSH_OUTCOMES, type PushOutcome, type StepId } from './events.js';
import { HeldPushes } from './held-pushes.js';
import { type Claim, Ownership } from './ownership.js';
import { type OnOutcome, Peer, type PeerLink } from './remote-handler.js';

/** What the router needs from the handler that it works for. */
export interface RouterHost {
  /** Whether that session is open, on whichever handler. */
  isLive(lease: number): boolean;
  /** Whether that session's queue has room, on whichever handler. */
  hasRoom(lease: number, bytes: number): boolean;
  /** Offers a push to a session of this handler, which keeps the payload. */
  deliver(lease: number, stepId: StepId | undefined, payload: Uint8Array): PushOutcome;
  /** A claim of this handler crossed an earlier one. */
  lose(lease: number, id: string): void;
  crossed(): void;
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

const HERE = undefined;

/** One handler's part of the mesh: it tells the others what it owns, and takes each push to its owner in one hop. */
export class Router {
  readonly #host: RouterHost;
  readonly #limits: RouterLimits;
  readonly #ownership: Ownership<Peer | typeof HERE>;
  readonly #held: HeldPushes;
  readonly #peers = new Set<Peer>();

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
  connect(link: PeerLink): Peer {
    const peer = new Peer(link, this.#limits.link);
    this.#peers.add(peer);
    for (const { sequence, id, lease } of this.#ownership.ownedBy(HERE)) {
      peer.announce({ kind: 'NEW_SESSION', id, sequence, lease });
    }
    return peer;
  }

  disconnect(peer: Peer): void {
    if (!this.#peers.delete(peer)) return;
    for (const { id, sequence } of this.#ownership.ownedBy(peer)) this.#ownership.remove(id, sequence);
    peer.close();
  }

  /** False if an open session is known to have this id. It never waits for another handler. */
  claim(id: string, sequence: number, lease: number): boolean {
    if (this.#ownership.find(id)) return false;
    for (const peer of this.#peers) peer.announce({ kind: 'NEW_SESSION', id, sequence, lease });
    this.#learn({ id, sequence, lease, owner: HERE });
    return true;
  }

  release(id: string, sequence: number): void {
    this.#ownership.remove(id, sequence);
    for (const peer of this.#peers) peer.announce({ kind: 'END_SESSION', id, sequence });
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

  receive(peer: Peer, message: Received<MeshMessage>): void {
    switch (message.kind) {
      case 'NEW_SESSION':
        return this.#learn({ id: message.id, sequence: message.sequence, lease: message.lease, owner: peer });
      case 'END_SESSION':
        return this.#ownership.remove(message.id, message.sequence);
      case 'PUSH': {
        const outcome = this.#host.deliver(message.lease, message.stepId, message.payload);
        return peer.link.send({ kind: 'PUSH_ANSWER', outcome: PUSH_OUTCOMES.indexOf(outcome) });
      }
      case 'PUSH_ANSWER':
        return peer.answered(PUSH_OUTCOMES[message.outcome]!);
      case 'SHUTDOWN':
        return this.disconnect(peer);
      default:
        return this.#host.warn(
          new SepalError('UNKNOWN_EVENT', `Ignored an unknown mesh event: ${show(fieldOf(message, 'kind'))}`),
        );
    }
  }

  /** Reads what the other handlers have already sent. */
  drain(): void {
    for (const peer of this.#peers) peer.link.drain();
  }

  expire(nowMs: number): void {
    this.drain(); // A thread that was busy finds its timer due before it reads its ports.
    for (const push of this.#held.takeDue(nowMs)) push.done('unknown-session');
  }

  shutDown(): void {
    this.expire(Infinity);
    for (const peer of this.#peers) {
      peer.link.send({ kind: 'SHUTDOWN' });
      this.disconnect(peer);
    }
  }

  gauges(): MeshGauges {
    const sum = (of: (peer: Peer) => number): number => [...this.#peers].reduce((total, peer) => total + of(peer), 0);
    return {
      knownClaims: this.#ownership.size,
      unsentAnnouncements: sum((peer) => peer.unsentAnnouncements),
      heldPushes: this.#held.entries,
      heldPushBytes: this.#held.bytes,
      unansweredPushes: sum((peer) => peer.unansweredPushes),
      unansweredPushBytes: sum((peer) => peer.unansweredBytes),
    };
  }

  #learn(claim: Claim<Peer | typeof HERE>): void {
    const beaten = this.#ownership.add(claim);
    const winner = this.isHolding && this.#ownership.find(claim.id);
    if (winner)
      for (const push of this.#held.take(claim.id)) this.#forward(winner, push.stepId, push.payload, push.done);
    for (const { owner, lease, id } of beaten) if (owner === HERE) this.#host.lose(lease, id);
  }

  #forward(
    { owner, lease }: Claim<Peer | typeof HERE>,
    stepId: StepId | undefined,
    payload: Payload,
    done: OnOutcome,
  ): void {
    // Refused here, a flood at one full queue takes no room on the link from that session's neighbours.
    if (!this.#host.hasRoom(lease, payload.byteLength)) done('queue-full');
    else if (owner === HERE) done(this.#host.deliver(lease, stepId, new Uint8Array(ownedBuffer(payload))));
    else if (owner.push(lease, stepId, payload, done)) this.#host.crossed();
    else done('queue-full');
  }
}
