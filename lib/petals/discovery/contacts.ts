import type { PeerId } from '@libp2p/interface';
import type { DhtId } from '../wire/dht.js';

/** hivemind's: of a bucket, of a reply's neighbours, and of the nodes that a walk must have asked. */
const BUCKET_SIZE = 20;
/** A full bucket gives up a node that has been silent this long. */
const STALE_MS = 600_000;
/** Others go on naming a node that has died, and each call to it may be a long wait. */
const SHUN_MS = 30_000;
const MAX_SHUNNED = 1024;

export interface Contact {
  readonly nodeId: DhtId;
  readonly peer: PeerId;
}

type Known = Contact & { readonly bucket: number; readonly heardAtMs: number };

export const nearest = <T extends { nodeId: DhtId }>(nodes: Iterable<T>, key: DhtId, count = BUCKET_SIZE): T[] =>
  Array.from(nodes, (node) => ({ node, distance: node.nodeId ^ key }))
    .sort((a, b) => Number(a.distance - b.distance))
    .slice(0, count)
    .map(({ node }) => node);

/** The routing table: up to `BUCKET_SIZE` nodes for each bit of distance. It does no I/O. */
export class Contacts {
  readonly #self: DhtId;
  /** By peer ID, the longest silent first. */
  readonly #known = new Map<string, Known>();
  readonly #shunnedUntilMs = new Map<string, number>();

  constructor(self: DhtId) {
    this.#self = self;
  }

  get size(): number {
    return this.#known.size;
  }

  get shunned(): number {
    return this.#shunnedUntilMs.size;
  }

  has(peer: PeerId): boolean {
    return this.#known.has(peer.toString());
  }

  nearest(key: DhtId, without?: PeerId): Contact[] {
    const all = nearest(this.#known.values(), key, BUCKET_SIZE + 1);
    return all.filter(({ peer }) => !without?.equals(peer)).slice(0, BUCKET_SIZE);
  }

  /** The node has answered, or called. */
  hear({ nodeId, peer }: Contact, nowMs: number): void {
    const peerId = peer.toString();
    const bucket = (nodeId ^ this.#self).toString(2).length;
    this.#known.delete(peerId);
    this.#shunnedUntilMs.delete(peerId);
    const others = [...this.#known.values()].filter((known) => known.bucket === bucket);
    if (others.length === BUCKET_SIZE) {
      if (nowMs - others[0]!.heardAtMs < STALE_MS) return;
      this.#known.delete(others[0]!.peer.toString());
    }
    this.#known.set(peerId, { nodeId, peer, bucket, heardAtMs: nowMs });
  }

  fail(peer: PeerId, nowMs: number): void {
    const peerId = peer.toString();
    this.#known.delete(peerId);
    this.#shunnedUntilMs.delete(peerId);
    for (const [oldest, untilMs] of this.#shunnedUntilMs) {
      if (untilMs > nowMs && this.#shunnedUntilMs.size < MAX_SHUNNED) break;
      this.#shunnedUntilMs.delete(oldest);
    }
    this.#shunnedUntilMs.set(peerId, nowMs + SHUN_MS);
  }

  isShunned(peer: PeerId, nowMs: number): boolean {
    return nowMs < (this.#shunnedUntilMs.get(peer.toString()) ?? 0);
  }
}
