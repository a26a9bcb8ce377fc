// How a peer reaches a member: directly if it can, and otherwise through a member that both are connected to.
import type { Connection, PeerId } from '@libp2p/interface';
import { peerIdFromString } from '@libp2p/peer-id';
import type { Multiaddr } from '@multiformats/multiaddr';
import PQueue from 'p-queue';
import { noop, onAbort } from '../../async.js';
import { type Backoff, backoffMs } from '../../backoff.js';
import { withPeerId } from '../net/addresses.js';
import { carrierTo } from '../net/connections.js';
import { dial, dialAny } from '../net/dial.js';
import type { Host } from '../net/host.js';
import { pickRelays } from '../rules/links.js';
import { POLL_MS, type PeerTable } from './table.js';

/** Between two tries of the addresses of a member that is relayed. Each is made at a poll. */
const RETRY_DIRECT: Backoff = { firstMs: POLL_MS / 2, maxMs: 300_000 };
const MAX_DIRECT_DIALS = 16;
/** By then the other end has the direct connection too, and opens nothing more on the relayed one. */
const SETTLE_MS = 2_000;

interface PathOptions {
  readonly host: Host;
  readonly signal: AbortSignal;
  readonly usesRelays: boolean;
}

export class Paths {
  readonly #options: PathOptions;
  readonly #table: PeerTable;
  /** Apart from first dials, which these would hold up: most of them end in silence. */
  readonly #dials = new PQueue({ concurrency: MAX_DIRECT_DIALS });
  /** Dials that began before any member was known to be connected to the peer. Each can be told to start again. */
  readonly #blind = new Map<string, AbortController>();
  /** For each relayed member: when its addresses are due to be tried again. */
  readonly #retries = new Map<string, { addresses: string; tries: number; dueAt: number }>();

  constructor(options: PathOptions, table: PeerTable) {
    this.#options = options;
    this.#table = table;
  }

  get pending(): number {
    return this.#dials.size + this.#dials.pending;
  }

  /** One at a time for each peer. */
  async dial(peer: PeerId): Promise<Connection> {
    const { host, signal, usesRelays } = this.#options;
    const peerId = peer.toString();
    signal.throwIfAborted();
    const [direct, relayed] = [this.#direct(peer), usesRelays ? this.#relayed(peer) : []];
    const wasRelayed = this.#table.get(peerId)?.link?.via !== undefined;
    const stop = new AbortController();
    const unwatch = onAbort(signal, () => stop.abort());
    if (usesRelays && !this.#table.hasRelay(peerId, performance.now())) this.#blind.set(peerId, stop);
    try {
      return await dial(host, wasRelayed ? [...relayed, ...direct] : [...direct, ...relayed], stop.signal);
    } catch (error) {
      if (!stop.signal.aborted) throw error;
    } finally {
      this.#blind.delete(peerId);
      unwatch();
    }
    return this.dial(peer);
  }

  /** After each answer. Both ends do this, so a connection becomes direct if either can dial the other. */
  improve(answeredOn: Connection, onDirect: () => void): void {
    const { host, signal } = this.#options;
    const peer = answeredOn.remotePeer;
    if (answeredOn.direct) {
      for (const [peerId, stop] of this.#blind) if (this.#table.hasRelay(peerId, performance.now())) stop.abort();
      this.forget(peer.toString());
      if (Date.now() - answeredOn.timeline.open < SETTLE_MS) return;
      // Sessions stay where they began, so a relayed connection is closed only once it is unused.
      const unused = host.getConnections(peer).filter(({ direct, streams }) => !direct && streams.length === 0);
      return unused.forEach((each) => void each.close().catch((error: Error) => each.abort(error)));
    }
    const direct = this.#direct(peer);
    const addresses = direct.map(String).sort().join();
    const last = this.#retries.get(peer.toString());
    const retry = last?.addresses === addresses ? last : { addresses, tries: 0, dueAt: 0 };
    if (performance.now() < retry.dueAt) return;
    retry.dueAt = Infinity;
    this.#retries.set(peer.toString(), retry);
    this.#dials
      .add(async () => carrierTo(host, peer) ?? dialAny(host, direct, signal))
      .finally(() => (retry.dueAt = performance.now() + backoffMs(RETRY_DIRECT, ++retry.tries)))
      .then(onDirect, noop);
  }

  forget(peerId: string): void {
    this.#retries.delete(peerId);
  }

  #direct(peer: PeerId): Multiaddr[] {
    return (this.#table.get(peer.toString())?.addresses ?? []).map((address) => withPeerId(address, peer));
  }

  #relayed(peer: PeerId): Multiaddr[] {
    const peerId = peer.toString();
    const carriers = new Map<string, Connection>();
    const neighbours = this.#table.neighbours(peerId, performance.now()).filter((each) => {
      const carrier = carrierTo(this.#options.host, peerIdFromString(each.peerId));
      return carrier && carriers.set(each.peerId, carrier);
    });
    return pickRelays(neighbours, peerId).map((relay) =>
      carriers.get(relay)!.remoteAddr.encapsulate(`/p2p-circuit/p2p/${peerId}`),
    );
  }
}
