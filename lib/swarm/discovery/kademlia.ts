import { randomBytes } from 'node:crypto';
import type { NewStreamOptions, PeerId, PeerInfo } from '@libp2p/interface';
import type { KadDHT, KadDHTComponents } from '@libp2p/kad-dht';
import { noop, onAbort } from '../../async.js';
import { LARGEST_MS } from '../../limits.js';
import { connectionTo } from '../net/connections.js';
import { prepareForLibp2p } from '../net/host.js';
import { MAX_PEERS } from './table.js';

export const KADEMLIA = '/sepal/kad/1.0.0';

/** Every peer needs every node. One reply names this many, and lookups of random keys find any more over time. */
const PEERS_PER_REPLY = 128;
const LOOKUP_TIMEOUT_MS = 5_000;

/** Parts of kad-dht that are not on its interface. A spec fails if they move. */
export interface PeerFinder extends KadDHT {
  readonly rpc: { readonly handlers: Record<string, unknown> };
  readonly routingTable: {
    readonly size: number;
    readonly closestPeerTagger: { peerSetSize: number };
    add(peer: PeerId, options: { signal: AbortSignal }): Promise<void>;
    remove(peer: PeerId): Promise<void>;
  };
}

/** Turns off what a DHT that only finds peers has no use for. No option does. */
export function onlyFindingPeers(dht: KadDHT): PeerFinder {
  const finder = dht as PeerFinder;
  // These calls would let any peer fill this node's memory with records.
  for (const call of ['PUT_VALUE', 'ADD_PROVIDER']) delete finder.rpc.handlers[call];
  // This would hold the 20 closest peers that it ever met, also after they have left, and have libp2p redial them.
  finder.routingTable.closestPeerTagger.peerSetSize = 0;
  return finder;
}

/** The roster dials, in ways that libp2p does not know. A dial by the DHT would only make a second connection. */
function withoutDials(components: KadDHTComponents): KadDHTComponents {
  const manager = components.connectionManager;
  const connectionManager = {
    isDialable: manager.isDialable.bind(manager),
    openStream: (peer: PeerId, protocol: string, options: NewStreamOptions) =>
      connectionTo(manager, peer)?.newStream(protocol, options) ?? Promise.reject(new Error('It is not connected')),
  };
  return { __proto__: components, connectionManager } as never;
}

/** The DHT, which stores nothing and only finds peers. The host that is given `service` starts and stops it. */
export class Kademlia {
  readonly service: (components: KadDHTComponents) => KadDHT;
  /** Only these are named to others, so that nodes that left, and other models' swarms, do not spread. */
  readonly #members = new Set<string>();
  #dht!: PeerFinder;

  private constructor({ kadDHT }: typeof import('@libp2p/kad-dht'), serves: boolean) {
    const create = kadDHT({
      protocol: KADEMLIA,
      clientMode: !serves,
      kBucketSize: PEERS_PER_REPLY,
      // The default drops loopback and private addresses.
      peerInfoMapper: (peer) => (this.#members.has(peer.id.toString()) ? peer : { ...peer, multiaddrs: [] }),
      // Otherwise a lookup waits for a first peer, and for the DHT's own first query.
      allowQueryWithZeroPeers: true,
      // The directory decides when to look up.
      initialQuerySelfInterval: LARGEST_MS,
    });
    this.service = (components) => (this.#dht = onlyFindingPeers(create(withoutDials(components))));
  }

  static async load(serves: boolean): Promise<Kademlia> {
    prepareForLibp2p();
    return new Kademlia(await import('@libp2p/kad-dht'), serves);
  }

  get size(): number {
    return this.#dht.routingTable.size;
  }

  /** Resolves when lookups here, and replies to others, include the peer. The DHT would get there only later. */
  async add(peer: PeerId, signal: AbortSignal): Promise<void> {
    this.#members.add(peer.toString());
    await this.#dht.routingTable.add(peer, { signal }).catch(noop);
  }

  remove(peer: PeerId): void {
    this.#members.delete(peer.toString());
    this.#dht.routingTable.remove(peer).catch(noop);
  }

  /** Reports each peer once, as it is named. It ends when all of `awaited` have replied, and never rejects. */
  async lookUp(awaited: readonly string[], found: (peer: PeerInfo) => void, signal: AbortSignal): Promise<void> {
    if (awaited.length === 0 || signal.aborted) return;
    const waiting = new Set(awaited);
    const seen = new Set<string>();
    const stop = new AbortController();
    const timer = setTimeout(() => stop.abort(), LOOKUP_TIMEOUT_MS);
    const unwatch = onAbort(signal, () => stop.abort());
    try {
      for await (const event of this.#dht.getClosestPeers(randomBytes(32), { signal: stop.signal })) {
        if (event.name !== 'PEER_RESPONSE' && event.name !== 'QUERY_ERROR') continue;
        for (const peer of event.name === 'PEER_RESPONSE' ? event.closer : []) {
          if (seen.has(peer.id.toString()) || seen.size >= MAX_PEERS) continue;
          seen.add(peer.id.toString());
          found(peer);
        }
        waiting.delete(event.from.toString());
        if (waiting.size === 0) break;
      }
    } catch {
      // It was stopped. What it had found stands.
    } finally {
      clearTimeout(timer);
      unwatch();
    }
  }
}
