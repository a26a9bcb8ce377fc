import { setMaxListeners } from 'node:events';
import type { IdentifyResult, PeerId, PeerInfo } from '@libp2p/interface';
import { peerIdFromString } from '@libp2p/peer-id';
import { type Multiaddr, multiaddr } from '@multiformats/multiaddr';
import { noop, settlesWithin } from '../../async.js';
import { SepalError } from '../../errors.js';
import { isLoopback, peerIdOf } from '../net/addresses.js';
import { handshakesOf } from '../net/host.js';
import type { Links, Member } from '../announcement.js';
import type { Link } from '../wire/report.js';
import type { Directory, KnownPeer, UnusableNode } from './directory.js';
import { KADEMLIA } from './kademlia.js';
import { type Notice, NOTICE_TIMEOUT_MS, Notices } from './notices.js';
import { type Addresses, isMismatch, type Outcome, Roster, type RosterOptions } from './roster.js';
import { Seed, type SeedOptions, toSeeds } from './seed.js';
import { coalesce } from './coalesce.js';
import { REDIAL } from './table.js';
import { Watchers } from './watchers.js';

/** What has not answered by then is still asked, and reaches `watch` when it does. */
const REFRESH_TIMEOUT_MS = 3_000;
/** Each new member restarts that clock, up to this: on a busy machine, a swarm's handshakes alone take seconds. */
const MAX_REFRESH_MS = 15_000;
const RECHECK_MS = 250;
/** Notices bring news at once. This finds what they missed, such as the other side of a partition. */
const LOOKUP_INTERVAL_MS = 60_000;
const MAX_FORMER_PEERS = 16;

interface DiscoveryOptions extends Pick<RosterOptions, 'host' | 'kademlia' | 'model' | 'logger' | 'usesRelays'> {
  readonly serves: boolean;
  readonly loopbackOnly: boolean;
  readonly join: readonly Multiaddr[];
  readonly remembered: readonly Multiaddr[];
  /** Once for each node, except those that were only remembered. */
  readonly onMismatch: (reason: string) => void;
}

/** The directory of a Sepal swarm. It owns its timers and listeners, but not the host. */
export class Discovery implements Directory {
  readonly #options: DiscoveryOptions;
  readonly #stop = new AbortController();
  readonly #roster: Roster;
  readonly #notices: Notices;
  readonly #seeds: Seed[];
  readonly #remembered: Seed[];
  /** By peer ID, the oldest first. Those that have been gone for long are still dialled, in case only the way was. */
  readonly #former = new Map<string, Seed>();
  readonly #staleOptions: SeedOptions;
  readonly #watchers: Watchers;
  #newMemberAt = -Infinity;
  #wake: NodeJS.Timeout | undefined;
  #lookups: NodeJS.Timeout | undefined;

  constructor(options: DiscoveryOptions) {
    const shared = { ...options, signal: this.#stop.signal };
    // Each peer that Kademlia is verifying has a listener on it.
    setMaxListeners(0, shared.signal);
    this.#options = options;
    this.#watchers = new Watchers(options.logger);
    const onMismatch = (reason: string, peerId: string): unknown =>
      this.#former.has(peerId) ||
      this.#remembered.some(({ lastPeerId }) => lastPeerId === peerId) ||
      options.onMismatch(reason);
    const events = { onMismatch, onChange: this.#onChange, onNewMember: this.#onNewMember, onGone: this.#onGone };
    this.#roster = new Roster({ ...shared, ...events });
    this.#notices = new Notices(options.host, shared.signal);
    const seedOptions = { ...shared, meet: this.#meet, explore: this.#explore };
    this.#seeds = toSeeds(options.join, seedOptions);
    this.#staleOptions = {
      ...seedOptions,
      retriesMismatch: true,
      // Most of them are stale or behind routers. While others answer, they can only show the far side of a partition.
      backoff: () => (this.hasPeers() ? { ...REDIAL, maxMs: LOOKUP_INTERVAL_MS } : REDIAL),
    };
    this.#remembered = toSeeds(options.remembered, this.#staleOptions);
  }

  async start(): Promise<void> {
    const { host } = this.#options;
    await this.#notices.serve(this.#onNotice);
    host.addEventListener('peer:identify', this.#onIdentify);
    host.addEventListener('peer:disconnect', this.#onDisconnect);
    this.#lookups = setInterval(() => {
      void this.#explore();
      this.#roster.sweep().catch(noop);
    }, LOOKUP_INTERVAL_MS);
  }

  members(): Member[] {
    return this.#roster.table.members(performance.now());
  }

  /** Whether any node or relay answers. */
  hasPeers(): boolean {
    return this.links().length > 0;
  }

  isPeer(peer: PeerId): boolean {
    return this.#roster.table.isMember(peer.toString(), performance.now());
  }

  peers(): KnownPeer[] {
    return this.#roster.table.peers(performance.now());
  }

  links(): Link[] {
    return this.#roster.table.links(performance.now());
  }

  announcedLinks(): Links {
    return this.#roster.table.announcedLinks(performance.now());
  }

  /** Dials a peer that it knows of, through a relay if need be. It never rejects. */
  async reach(peerId: string): Promise<void> {
    await this.#roster.visit(peerId);
  }

  unusableNodes(): UnusableNode[] {
    const reason =
      "It is on another machine, and a peer on loopback dials nothing else. Use this machine's network address";
    const isOutside = ({ addresses }: UnusableNode): boolean =>
      this.#options.loopbackOnly && !addresses.every(isLoopback);
    return this.#roster.table
      .unusableNodes(performance.now())
      .map((each) => (isOutside(each) ? { ...each, reason } : each));
  }

  /** Throws if the only nodes that have answered serve another model. */
  checkModel(): void {
    if (this.#roster.modelMismatch && this.members().length === 0) throw this.#roster.modelMismatch;
  }

  /** Why each address that the user gave has failed, where it has. Remembered ones count only while nobody answers. */
  joinFailures(): SepalError[] {
    const failuresOf = (seeds: Seed[]): SepalError[] => seeds.flatMap(({ failure }) => failure ?? []);
    const remembered = failuresOf(this.hasPeers() ? [] : this.#remembered);
    return [
      ...failuresOf(this.#seeds),
      ...remembered.map((cause) => new SepalError('PEER_UNREACHABLE', cause.message, { cause })),
    ];
  }

  async refresh(): Promise<void> {
    if (this.#stop.signal.aborted) return;
    const { table } = this.#roster;
    const awaited = [this.#explore()];
    // One that was silent last time is tried as well, but one frozen machine must not slow every refresh.
    const start = (work: Promise<unknown>, silent: boolean): unknown => silent || awaited.push(work);
    for (const seed of this.#seeds) start(seed.join(), seed.silent);
    awaited.push(this.#recall(this.#remembered.filter(({ silent }) => !silent)));
    if (!this.hasPeers()) for (const seed of this.#remembered) void seed.join();
    for (const peerId of table.askable()) start(this.#roster.visit(peerId), table.get(peerId)!.silent);
    const done = Promise.all(awaited);
    const lastAt = performance.now() + MAX_REFRESH_MS;
    for (let leftMs = REFRESH_TIMEOUT_MS; leftMs > 0 && !(await settlesWithin(done, leftMs));) {
      const now = performance.now();
      // A relayed dial takes some twenty trips to the relay, which is longer than that between continents.
      const isDialling = this.#options.usesRelays && table.awaitsRelayed(now);
      leftMs = Math.min(isDialling ? now + RECHECK_MS : this.#newMemberAt + REFRESH_TIMEOUT_MS, lastAt) - now;
    }
    // A swarm that works is not given up because another has since taken over an address.
    const mismatch = this.joinFailures().find(isMismatch);
    if (mismatch && this.members().length === 0) throw mismatch;
  }

  /** Resolves when every address that the user gave has answered or failed, however long that takes. */
  async joined(): Promise<void> {
    const untried = (seeds: Seed[]): Seed[] => seeds.filter(({ failure }) => !failure);
    await Promise.all([...untried(this.#seeds).map((seed) => seed.join()), this.#recall(untried(this.#remembered))]);
  }

  watch(callback: () => void): () => void {
    return this.#watchers.add(callback);
  }

  async announceChange(): Promise<void> {
    const { host, serves } = this.#options;
    if (!serves || this.#stop.signal.aborted) return;
    const peers = host.getPeers().filter((peer) => !this.#roster.table.get(peer.toString())?.mismatched);
    await settlesWithin(Promise.all(peers.map((peer) => this.#greet(peer))), NOTICE_TIMEOUT_MS);
  }

  /** Takes a node that was found in any way. Resolves to whether this made it a member. */
  readonly offer = async ({ id, multiaddrs }: { id: PeerId; multiaddrs: Addresses }): Promise<boolean> => {
    if (this.#stop.signal.aborted || !this.#roster.hear(id, multiaddrs)) return false;
    return !(await this.#roster.visit(id.toString()));
  };

  gauges(): Record<string, number> {
    const { host, kademlia } = this.#options;
    return {
      members: this.members().length,
      knownNodes: this.#roster.table.size,
      formerPeers: this.#former.size,
      routingTableNodes: kademlia.size,
      connections: host.getConnections().length,
      handshakes: handshakesOf(host),
      ...this.#roster.gauges(),
      notices: this.#notices.pending,
      watchers: this.#watchers.size,
    };
  }

  close(): void {
    const { host } = this.#options;
    this.#stop.abort();
    host.removeEventListener('peer:identify', this.#onIdentify);
    host.removeEventListener('peer:disconnect', this.#onDisconnect);
    clearTimeout(this.#wake);
    clearInterval(this.#lookups);
    for (const seed of [...this.#seeds, ...this.#remembered, ...this.#former.values()]) seed.close();
    this.#watchers.clear();
  }

  /** Waits for these remembered seeds only until somebody has answered, and the swarm has been looked up from there. */
  async #recall(seeds: Seed[]): Promise<void> {
    if (seeds.length === 0 || this.hasPeers()) return;
    const answered = async (seed: Seed): Promise<void> => {
      await seed.join();
      if (seed.failure) throw seed.failure;
    };
    await Promise.any([...seeds, ...this.#seeds.filter(({ silent }) => !silent)].map(answered)).catch(noop);
  }

  /** Resolves to the visits that it started. */
  readonly #lookUp = coalesce(async () => {
    const visits: Promise<boolean>[] = [];
    const awaited = this.links()
      .map(({ peerId }) => peerId)
      .filter((peerId) => !this.#roster.table.get(peerId)!.silent);
    await this.#options.kademlia.lookUp(awaited, (peer: PeerInfo) => visits.push(this.offer(peer)), this.#stop.signal);
    return visits;
  });

  /** Looks up until no new member turns up, because a new one may know of more. */
  readonly #explore = async (): Promise<unknown> =>
    Promise.all((await this.#lookUp()).map(async (isNew) => (await isNew) && this.#explore()));

  /** A node is known to its seed before it looks up, so of two that join at once, at least one finds the other. */
  readonly #meet = async (peer: PeerId, addresses: Addresses): Promise<Outcome> => {
    this.#roster.hear(peer, addresses);
    const failure = await this.#roster.visit(peer.toString());
    if (!failure && this.#options.serves) await this.#greet(peer);
    return failure;
  };

  #greet(peer: PeerId): Promise<void> {
    const { host } = this.#options;
    return this.#notices.send(peer, { peerId: host.peerId.toString(), addresses: host.getMultiaddrs().map(String) });
  }

  /** Clients are in nobody's table, so a new node cannot find them. The nodes that they use tell them of it. */
  readonly #onNewMember = (peerId: string): void => {
    this.#newMemberAt = performance.now();
    this.#dropFormer(peerId);
    const { host, serves } = this.#options;
    const { table } = this.#roster;
    const clients = serves ? host.getPeers().filter((peer) => !table.get(peer.toString())) : [];
    for (const client of clients) void this.#notices.send(client, { peerId, addresses: table.get(peerId)!.addresses });
  };

  /** Behind a router, this peer cannot be dialled when the other is back, so it must not give up. */
  readonly #onGone = (address: string): void => {
    const peerId = peerIdOf(address)!;
    if (!this.#options.usesRelays || this.#former.has(peerId)) return;
    const remembered = this.#remembered.find((seed) => seed.covers(address));
    if (remembered) return void remembered.join();
    const [oldest] = this.#former.keys();
    if (this.#former.size >= MAX_FORMER_PEERS) this.#dropFormer(oldest!);
    const seed = new Seed([multiaddr(address)], this.#staleOptions);
    this.#former.set(peerId, seed);
    void seed.join();
  };

  #dropFormer(peerId: string): void {
    this.#former.get(peerId)?.close();
    this.#former.delete(peerId);
  }

  /** It is asked even after a mismatch, because a notice means that it has restarted with our model and version. */
  readonly #onNotice = async ({ peerId, addresses }: Notice, from: PeerId): Promise<void> => {
    if (this.#stop.signal.aborted) return;
    if (peerId === from.toString()) {
      this.#roster.claim(from, addresses);
      await this.#roster.visit(peerId);
    } else if (!this.#options.serves) {
      this.#roster.hear(peerIdFromString(peerId), addresses);
      if (!this.#roster.table.isMember(peerId, performance.now())) void this.#roster.visit(peerId);
    }
  };

  /** A node that dialled us. It may have restarted, so it is asked even if it is a member. */
  readonly #onIdentify = ({ detail }: CustomEvent<IdentifyResult>): void => {
    const { peerId, protocols, listenAddrs, connection } = detail;
    // Identify has just put a peer that has left back into the peer store.
    if (this.#options.host.getConnections(peerId).length === 0) return this.#roster.lose(peerId);
    if (!protocols.includes(KADEMLIA)) return;
    this.#roster.claim(peerId, listenAddrs);
    const mismatched = this.#roster.table.get(peerId.toString())?.mismatched;
    if (connection.direction === 'inbound' && !mismatched) void this.#roster.visit(peerId.toString());
  };

  readonly #onDisconnect = ({ detail: peer }: CustomEvent<PeerId>): void => {
    this.#roster.lose(peer);
    for (const seed of [...this.#seeds, ...this.#remembered]) seed.lose(peer);
  };

  readonly #onChange = (members: boolean): void => {
    if (this.#stop.signal.aborted) return;
    clearTimeout(this.#wake);
    const waitMs = Math.min(this.#roster.table.wakeAt() - performance.now(), LOOKUP_INTERVAL_MS);
    this.#wake = setTimeout(() => this.#roster.advance(), Math.max(1, Math.ceil(waitMs)));
    if (members) this.#watchers.notify();
  };
}
