import { SepalError, show } from '../../errors.js';
import type { Bound } from '../../threads/credit.js';
import { ownedBuffer, type Payload, type Received } from '../../threads/link.js';
import { MeshEvent, type MeshMessage, PUSH_OUTCOMES, type PushOutcome, type StepId } from './events.js';
import { HeldPushes } from './held.js';
import { type Claim, Ownership } from './ownership.js';
import { type OnOutcome, Peer, type PeerLink } from './peer.js';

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
    for (const { number, id, lease } of this.#ownership.ownedBy(HERE)) {
      peer.announce([MeshEvent.NEW_SESSION, number, id, lease, undefined]);
    }
    return peer;
  }

  disconnect(peer: Peer): void {
    if (!this.#peers.delete(peer)) return;
    for (const { id, number } of this.#ownership.ownedBy(peer)) this.#ownership.remove(id, number);
    peer.close();
  }

  /** False if an open session is known to have this id. It never waits for another handler. */
  claim(id: string, number: number, lease: number): boolean {
    if (this.#ownership.find(id)) return false;
    for (const peer of this.#peers) peer.announce([MeshEvent.NEW_SESSION, number, id, lease, undefined]);
    this.#learn({ id, number, lease, owner: HERE });
    return true;
  }

  release(id: string, number: number): void {
    this.#ownership.remove(id, number);
    for (const peer of this.#peers) peer.announce([MeshEvent.END_SESSION, number, id, undefined, undefined]);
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

  receive(peer: Peer, ...[kind, a, b, value, payload]: Received<MeshMessage>): void {
    switch (kind) {
      case MeshEvent.NEW_SESSION:
        return this.#learn({ id: b, number: a, lease: value, owner: peer });
      case MeshEvent.END_SESSION:
        return this.#ownership.remove(b, a);
      case MeshEvent.PUSH: {
        const outcome = PUSH_OUTCOMES.indexOf(this.#host.deliver(a, b, payload));
        return peer.link.send(MeshEvent.PUSH_ANSWER, outcome, undefined, undefined, undefined);
      }
      case MeshEvent.PUSH_ANSWER:
        return peer.answered(PUSH_OUTCOMES[a]!);
      case MeshEvent.SHUTDOWN:
        return this.disconnect(peer);
      default:
        return this.#host.warn(new SepalError('UNKNOWN_EVENT', `Ignored an unknown mesh event: ${show(kind)}`));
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
      peer.link.send(MeshEvent.SHUTDOWN, undefined, undefined, undefined, undefined);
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
