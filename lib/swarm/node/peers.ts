import { SepalError } from '../../errors.js';
import type { Session } from '../../pool/types.js';
import { type Claim, KvBudget } from './kv-budget.js';
import type { NodeLimits } from './options.js';

type Limits = Pick<
  NodeLimits,
  'kvBudgetBytes' | 'maxPeerKvPercent' | 'maxSessions' | 'maxPeerSessions' | 'maxPeerFramesPerSecond'
>;

/** A node keeps one to each next node. More are for the moment when a broken one is replaced. */
const MAX_PEER_PUSH_STREAMS = 4;
/** Sessions that may wait in line for a slot, beyond `maxSessions` and `maxPeerSessions`. */
export const MAX_WAITING_SESSIONS = 4096;
const MAX_PEER_WAITING_SESSIONS = 512;

/** What one peer holds of this node. */
export class Peer {
  sessions = 0;
  pushStreams = 0;
  readonly #perSecond: number;
  /** When its frames so far are paid for. Up to a second's worth may come at once. */
  #paidAtMs = 0;

  constructor(
    readonly id: string,
    perSecond: number,
  ) {
    this.#perSecond = perSecond;
  }

  /** Counts a frame and returns 0, or returns how long to wait before asking again. */
  pace(nowMs: number): number {
    const paidAtMs = Math.max(this.#paidAtMs, nowMs) + 1000 / this.#perSecond;
    const waitMs = paidAtMs - nowMs - 1000;
    if (waitMs > 0) return Math.ceil(waitMs);
    this.#paidAtMs = paidAtMs;
    return 0;
  }

  /** For what cannot wait. */
  admit(nowMs: number): void {
    const retryAfterMs = this.pace(nowMs);
    if (retryAfterMs === 0) return;
    const message = `One peer may send this node ${this.#perSecond} frames a second`;
    throw new SepalError('PEER_LIMIT', message, { retryAfterMs });
  }
}

export interface Holder extends Claim {
  readonly session: Session;
}

/** Who holds what, and each peer's limits. It does no I/O. */
export class Peers {
  readonly budget: KvBudget;
  /** By the pool's session id. */
  readonly holders = new Map<string, Holder>();
  readonly #limits: Limits;
  readonly #peers = new Map<string, Peer>();
  readonly #isConnected: (peerId: string) => boolean;

  constructor(limits: Limits, isConnected: (peerId: string) => boolean) {
    this.#limits = limits;
    this.budget = new KvBudget(limits.kvBudgetBytes, limits.maxPeerKvPercent, limits);
    this.#isConnected = isConnected;
  }

  get size(): number {
    return this.#peers.size;
  }

  /** A peer's record lasts while it is connected, so that a new stream does not start its rate anew. */
  get(peerId: string): Peer {
    let peer = this.#peers.get(peerId);
    if (!peer) this.#peers.set(peerId, (peer = new Peer(peerId, this.#limits.maxPeerFramesPerSecond)));
    return peer;
  }

  /** Call it when a peer disconnects, and after each use of `get`. */
  forgetIfGone(peerId: string): void {
    const peer = this.#peers.get(peerId);
    if (peer?.sessions === 0 && peer.pushStreams === 0 && !this.#isConnected(peerId)) this.#peers.delete(peerId);
  }

  /** Counts a stream of the peer's, or throws. Returns the release. */
  take(peer: Peer, what: 'sessions' | 'pushStreams'): () => void {
    const most = what === 'sessions' ? this.#limits.maxPeerSessions + MAX_PEER_WAITING_SESSIONS : MAX_PEER_PUSH_STREAMS;
    if (peer[what] >= most)
      throw new SepalError('PEER_LIMIT', `One peer may have ${most} ${what} open or waiting on this node`);
    peer[what]++;
    return () => peer[what]--;
  }

  /** `nowMs` is by the wall clock, like what clients say of their sessions. */
  add(session: Session, peer: Peer, nowMs: number): void {
    const preempt = (reason: SepalError): void => {
      // What its handler has yet to ask for must find no holder.
      this.holders.delete(session.id);
      session.abort(reason);
    };
    this.holders.set(session.id, { session, peerId: peer.id, openedAtMs: nowMs, bytes: 0, preempt });
  }

  remove(sessionId: string): void {
    const holder = this.holders.get(sessionId);
    this.holders.delete(sessionId);
    if (holder) this.budget.release(holder);
  }
}
