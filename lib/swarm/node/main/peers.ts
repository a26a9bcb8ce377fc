import { SepalError } from '../../../errors.js';
import type { Session } from '../../../pool/types.js';
import type { Seniority } from '../../seniority.js';
import { type Claim, KvBudget } from './kv-budget.js';
import type { NodeLimits } from './options.js';
import { PausedRequests } from './paused-requests.js';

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
export class PeerUsage {
  sessions = 0;
  pushStreams = 0;
  readonly #perSecond: number;
  /** When its frames so far would all have come at the allowed rate. It may be up to a second ahead of that. */
  #dueAtMs = 0;

  constructor(
    readonly id: string,
    perSecond: number,
  ) {
    this.#perSecond = perSecond;
  }

  /** Counts a frame and returns 0, or returns how long to wait before asking again. */
  pace(nowMs: number): number {
    const dueAtMs = Math.max(this.#dueAtMs, nowMs) + 1000 / this.#perSecond;
    const waitMs = dueAtMs - nowMs - 1000;
    if (waitMs > 0) return Math.ceil(waitMs);
    this.#dueAtMs = dueAtMs;
    return 0;
  }

  /** Counts a frame that cannot wait, or throws. */
  admit(nowMs: number): void {
    const retryAfterMs = this.pace(nowMs);
    if (retryAfterMs === 0) return;
    const message = `One peer may send this node ${this.#perSecond} frames a second`;
    throw new SepalError('PEER_LIMIT', message, { retryAfterMs });
  }
}

/** All that a node's main thread knows of a session. */
export interface NodeSession extends Claim {
  readonly session: Session;
  /** It was opened during a drain, and has not shown that its request was here before. It gets no room. */
  isLate: boolean;
}

/** The node's sessions, and each peer's limits. It does no I/O. */
export class Peers {
  readonly budget: KvBudget;
  readonly paused = new PausedRequests();
  /** By the pool's session id. */
  readonly sessions = new Map<string, NodeSession>();
  readonly #limits: Limits;
  readonly #peers = new Map<string, PeerUsage>();
  readonly #isConnected: (peerId: string) => boolean;

  constructor(limits: Limits, isConnected: (peerId: string) => boolean) {
    this.#limits = limits;
    this.budget = new KvBudget(limits);
    this.#isConnected = isConnected;
  }

  get size(): number {
    return this.#peers.size;
  }

  /** A peer's record lasts while it is connected, so that a new stream does not start its rate anew. */
  get(peerId: string): PeerUsage {
    let peer = this.#peers.get(peerId);
    if (!peer) this.#peers.set(peerId, (peer = new PeerUsage(peerId, this.#limits.maxPeerFramesPerSecond)));
    return peer;
  }

  /** Call it when a peer disconnects, and after each use of `get`. */
  forgetIfGone(peerId: string): void {
    const peer = this.#peers.get(peerId);
    if (peer?.sessions !== 0 || peer.pushStreams > 0 || this.#isConnected(peerId)) return;
    this.#peers.delete(peerId);
    this.paused.forget(peerId);
  }

  /** Counts a stream of the peer's, or throws. Returns the release. */
  take(peer: PeerUsage, what: 'sessions' | 'pushStreams'): () => void {
    const most = what === 'sessions' ? this.#limits.maxPeerSessions + MAX_PEER_WAITING_SESSIONS : MAX_PEER_PUSH_STREAMS;
    if (peer[what] >= most)
      throw new SepalError('PEER_LIMIT', `One peer may have ${most} ${what} open or waiting on this node`);
    peer[what]++;
    return () => peer[what]--;
  }

  /** `nowMs` is by the wall clock, like what clients say of their sessions. */
  add(session: Session, peer: PeerUsage, nowMs: number, isLate: boolean): void {
    const preempt = (reason: SepalError): void => {
      // Forgotten at once, so that a message from its handler that is on its way gets it no room.
      this.#forget(record, false);
      session.abort(reason);
    };
    const record: NodeSession = { session, peerId: peer.id, openedAtMs: nowMs, preempt, isLate };
    this.sessions.set(session.id, record);
  }

  setSeniority(record: NodeSession, seniority: Seniority): void {
    const wasPaused = this.paused.take(record.peerId, seniority.sinceMs, performance.now());
    record.isLate &&= !wasPaused && !this.#hasSession(record.peerId, seniority);
    this.budget.setSeniority(record, seniority);
  }

  /** `isDone`: its client closed it, and so does not mean to replay it. */
  remove(sessionId: string, isDone: boolean): void {
    const record = this.sessions.get(sessionId);
    if (!record) return;
    this.#forget(record, isDone);
    this.budget.release(record);
  }

  #forget({ session, peerId, seniority, isLate }: NodeSession, isDone: boolean): void {
    this.sessions.delete(session.id);
    if (isDone || isLate || !seniority || seniority.kept || this.#hasSession(peerId, seniority)) return;
    this.paused.expect(peerId, seniority.sinceMs, performance.now());
  }

  /** A request has two sessions if its route enters the node twice, or if the new one came before the old had ended. */
  #hasSession(peerId: string, { sinceMs }: Seniority): boolean {
    for (const other of this.sessions.values()) {
      if (other.seniority?.sinceMs === sinceMs && other.peerId === peerId && !other.isLate) return true;
    }
    return false;
  }
}
