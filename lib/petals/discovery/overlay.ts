import { setMaxListeners } from 'node:events';
import type { PeerId } from '@libp2p/interface';
import type { KadDHT, KadDHTComponents } from '@libp2p/kad-dht';
import type { Multiaddr } from '@multiformats/multiaddr';
import { noop, settlesWithin } from '../../async.js';
import type { BlockRange } from '../../swarm/wire/uids.js';
import type { Discovery } from '../../swarm/discovery/discovery.js';
import { onlyFindingPeers, type PeerFinder } from '../../swarm/discovery/kademlia.js';
import { coalesce } from '../../swarm/discovery/coalesce.js';
import { type Host, prepareForLibp2p } from '../../swarm/net/host.js';
import { SILENT } from '../../swarm/log.js';
import type { NetworkOptions, Overlay, Role } from '../../swarm/discovery/network.js';
import { prefixOf } from '../../swarm/wire/prefix.js';
import { Dht, unixNow } from './dht.js';
import { PetalsDirectory } from './directory.js';
import { writeEntries } from './servers.js';

/** The DHT tells nobody of a change, so it is read, and a node's records are written, this often. */
const UPDATE_INTERVAL_MS = 30_000;
const RECORD_LIFETIME_SECONDS = 120;
const ANNOUNCE_TIMEOUT_MS = 10_000;

/** Joins hivemind's DHT, lists the servers in it, and keeps a node's own records there. */
export class PetalsOverlay implements Overlay {
  /** For the host. hivemind's DHT names peers by ID alone, and libp2p's standard Kademlia finds their addresses. */
  readonly service: (components: KadDHTComponents) => KadDHT;
  readonly #options: NetworkOptions;
  readonly #role: Role;
  readonly #stop = new AbortController();
  #kademlia!: PeerFinder;
  #host!: Host;
  #dht!: Dht;
  #directory!: PetalsDirectory;
  #timer: NodeJS.Timeout | undefined;
  #written: { blocks: BlockRange | undefined; expiresAt: number } = { blocks: undefined, expiresAt: 0 };

  static async load(options: NetworkOptions, role: Role): Promise<PetalsOverlay> {
    prepareForLibp2p();
    return new PetalsOverlay(await import('@libp2p/kad-dht'), options, role);
  }

  private constructor(kad: typeof import('@libp2p/kad-dht'), options: NetworkOptions, role: Role) {
    this.#options = options;
    this.#role = role;
    setMaxListeners(0, this.#stop.signal);
    const create = kad.kadDHT({
      protocol: '/ipfs/kad/1.0.0',
      clientMode: !role.serves,
      peerInfoMapper: kad.passthroughMapper,
      allowQueryWithZeroPeers: true,
      datastorePrefix: '/petals-dht',
    });
    this.service = (components) => (this.#kademlia = onlyFindingPeers(create(components)));
  }

  /** Once the host has started. It dials nobody yet. */
  attach(host: Host, discovery: Discovery, join: readonly Multiaddr[]): PetalsDirectory {
    const { dhtPrefix, logger = SILENT } = this.#options;
    const { signal } = this.#stop;
    const { model: name, modelBlocks } = this.#role.model ?? {};
    const model = name && modelBlocks ? { model: name, modelBlocks, prefix: prefixOf(name, dhtPrefix) } : undefined;
    const route = (peer: PeerId): Promise<void> => this.#kademlia.routingTable.add(peer, { signal }).catch(noop);
    this.#host = host;
    const dht = (this.#dht = new Dht(host, signal));
    const shared = { host, dht, discovery, join, route, logger, signal };
    return (this.#directory = new PetalsDirectory({ ...shared, model, prefix: dhtPrefix }));
  }

  async start(): Promise<void> {
    if (this.#role.serves) await this.#dht.serve();
    let updating: Promise<unknown> | undefined;
    this.#timer = setInterval(() => {
      this.#dht.expire();
      void this.#write();
      updating ??= this.#directory.update().finally(() => (updating = undefined));
    }, UPDATE_INTERVAL_MS);
  }

  async announceChange(): Promise<void> {
    await settlesWithin(this.#write(), ANNOUNCE_TIMEOUT_MS);
  }

  gauges(): Record<string, number> {
    return { ...this.#dht.gauges(), ...this.#directory.gauges() };
  }

  close(): void {
    this.#stop.abort();
    clearInterval(this.#timer);
    this.#directory.close();
  }

  readonly #write = coalesce(async (): Promise<void> => {
    const announcement = this.#role.announcement?.();
    if (!announcement || this.#stop.signal.aborted) return;
    // A record replaces another only if it expires later.
    const expiresAt = Math.max(unixNow() + RECORD_LIFETIME_SECONDS, this.#written.expiresAt + 0.001);
    const node = { ...announcement, peerId: this.#host.peerId.toString() };
    const entries = writeEntries(node, this.#written.blocks, expiresAt);
    this.#written = { blocks: announcement.blocks, expiresAt };
    await this.#dht.store(entries);
  });
}
