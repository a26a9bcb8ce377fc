import type { Connection, PeerId } from '@libp2p/interface';
import { peerIdFromString } from '@libp2p/peer-id';
import type { Multiaddr } from '@multiformats/multiaddr';
import PQueue from 'p-queue';
import { noop, settlesWithin } from '../../async.js';
import { type SepalError, toSepalError } from '../../errors.js';
import { MODELS_KEY } from '../wire/records.js';
import { isTcpAddress, withoutPeerId, withPeerId } from '../../swarm/net/addresses.js';
import type { Member } from '../../swarm/announcement.js';
import type { UnusableNode, Directory } from '../../swarm/discovery/directory.js';
import { fetchInfo, reasonOf } from '../../swarm/discovery/ask.js';
import { connectionTo } from '../../swarm/net/connections.js';
import { dial } from '../../swarm/net/dial.js';
import type { Discovery } from '../../swarm/discovery/discovery.js';
import { coalesce } from '../../swarm/discovery/coalesce.js';
import { Watchers } from '../../swarm/discovery/watchers.js';
import type { Host } from '../../swarm/net/host.js';
import type { Logger } from '../../swarm/log.js';
import { type Dht, unixNow } from './dht.js';
import { blockKeys, type Model, readModels, readServers, type Server } from './servers.js';

const MAX_ASKS = 32;
/** What has not answered by then reaches `watch` when it does. */
const REFRESH_TIMEOUT_MS = 8_000;

interface PetalsDirectoryOptions {
  readonly host: Host;
  readonly dht: Dht;
  /** Sepal's own, without addresses to join. It is given every Sepal node that is found here. */
  readonly discovery: Discovery;
  readonly join: readonly Multiaddr[];
  /** Without it, the first that the DHT lists with this prefix, or with any. */
  readonly model: Model | undefined;
  readonly prefix: string | undefined;
  /** Resolves when peer IDs can be looked up through this peer. */
  readonly route: (peer: PeerId) => Promise<void>;
  readonly logger: Logger;
  readonly signal: AbortSignal;
}

/** A Python server, or why a record's peer cannot be used. */
type Finding = { readonly expiresAt: number } & ({ readonly member: Member } | { readonly unusable: UnusableNode });

/** The Python servers that hivemind's DHT lists, together with Sepal's own members. Its owner calls `update` from time to time. */
export class PetalsDirectory implements Directory {
  readonly #options: PetalsDirectoryOptions;
  readonly #asks = new PQueue({ concurrency: MAX_ASKS });
  readonly #findings = new Map<string, Finding>();
  /** Who is at each address that the user gave, or why nobody answers there. */
  readonly #seeds = new Map<Multiaddr, { peer?: PeerId; failure?: SepalError }>();
  readonly #watchers: Watchers;
  #model: Model | undefined;

  constructor(options: PetalsDirectoryOptions) {
    this.#options = options;
    this.#watchers = new Watchers(options.logger);
    this.#model = options.model;
  }

  gauges(): Record<string, number> {
    return { petalsServers: this.#findings.size, petalsAsks: this.#asks.size + this.#asks.pending };
  }

  members(): Member[] {
    const pythons = this.#live().flatMap((finding) => ('member' in finding ? finding.member : []));
    return [...this.#options.discovery.members(), ...pythons];
  }

  unusableNodes(): UnusableNode[] {
    const own = this.#options.discovery.unusableNodes();
    const listed = new Set([...own, ...this.members()].map(({ peerId }) => peerId));
    const others = this.#live().flatMap((finding) => ('unusable' in finding ? finding.unusable : []));
    return [...own, ...others.filter(({ peerId }) => !listed.has(peerId))];
  }

  joinFailures(): SepalError[] {
    return [...this.#seeds.values()].flatMap(({ failure }) => failure ?? []);
  }

  async refresh(): Promise<void> {
    await settlesWithin(this.update(), REFRESH_TIMEOUT_MS);
    await this.#options.discovery.refresh();
  }

  joined(): Promise<void> {
    return this.update();
  }

  watch(callback: () => void): () => void {
    const stops = [this.#options.discovery.watch(callback), this.#watchers.add(callback)];
    return () => stops.forEach((stop) => stop());
  }

  close(): void {
    this.#watchers.clear();
  }

  /** Joins wherever it has not, reads the model's records, and asks each server in them. It never rejects. */
  readonly update = coalesce(async (): Promise<void> => {
    const { dht, discovery, join, signal } = this.#options;
    await Promise.all(join.map((address) => this.#join(address)));
    const model = (this.#model ??= await this.#findModel());
    if (!model || signal.aborted) return;
    const servers = readServers(await dht.find(blockKeys(model.prefix, { start: 0, end: model.modelBlocks })));
    for (const { peerId } of discovery.members()) servers.delete(peerId);
    servers.delete(this.#options.host.peerId.toString());
    for (const peerId of this.#findings.keys()) if (!servers.has(peerId)) this.#note(peerId, undefined);
    const visit = async (peerId: string, server: Server): Promise<void> =>
      this.#note(peerId, await this.#visit(peerId, server, model));
    await this.#asks.addAll(Array.from(servers, (entry) => () => visit(...entry)));
  });

  #live(): Finding[] {
    return [...this.#findings.values()].filter(({ expiresAt }) => expiresAt > unixNow());
  }

  #note(peerId: string, finding: Finding | undefined): void {
    const before = this.#findings.get(peerId);
    if (finding) this.#findings.set(peerId, finding);
    else this.#findings.delete(peerId);
    if ([before, finding].some((each) => each && 'member' in each)) this.#watchers.notify();
  }

  async #join(address: Multiaddr): Promise<void> {
    const { host, dht, route, signal } = this.#options;
    const known = this.#seeds.get(address)?.peer;
    if (known && dht.knows(known) && connectionTo(host, known)) return;
    try {
      const { remotePeer: peer } = await dial(host, [address], signal);
      // A Python DHT node serves no blocks, and a Sepal node without --petals has no such DHT.
      const isSepal = (await this.#ask(peer).catch(noop))?.isSepal;
      await dht.ping(peer).then(
        () => route(peer).then(() => dht.introduce()),
        (error: unknown) => (isSepal ? undefined : Promise.reject(error)),
      );
      this.#seeds.set(address, { peer });
    } catch (error) {
      this.#seeds.set(address, { failure: toSepalError(error, 'PEER_UNREACHABLE') });
    }
  }

  async #findModel(): Promise<Model | undefined> {
    const { dht, prefix, logger } = this.#options;
    const [entries] = await dht.find([MODELS_KEY]);
    const models = readModels(entries!).filter((model) => model.prefix === (prefix ?? model.prefix));
    const prefixes = models.slice(0, 20).map((model) => model.prefix);
    if (models.length > 1) logger.warn({}, `Showing the first of ${prefixes.join(', ')}. Choose with --dht-prefix`);
    return models[0];
  }

  /** A Sepal node goes to Sepal's own directory, which checks its version and its model. */
  async #ask(peer: PeerId): Promise<{ isSepal: boolean; roundTripMs: number; freeTokens: number }> {
    const { host, discovery, signal } = this.#options;
    const { info, roundTripMs } = await fetchInfo(host, peer, signal);
    const isSepal = info.extras?.sepal_protocol !== undefined;
    if (isSepal) await discovery.offer({ id: peer, multiaddrs: await this.#addressesOf(peer) });
    return { isSepal, roundTripMs, freeTokens: Math.max(0, Math.floor(info.cacheTokensAvailable)) };
  }

  async #visit(peerId: string, server: Server, model: Model): Promise<Finding | undefined> {
    const { state, blocks, stepsPerSecond: throughput, expiresAt } = server;
    let peer: PeerId;
    try {
      peer = peerIdFromString(peerId);
    } catch {
      return undefined;
    }
    // Nothing says which weights it has, and its cache is counted in tokens.
    const said = { ...model, identity: 'unknown', python: true, pinned: true, kvBytes: 1, state, blocks, throughput };
    const unasked = { ...said, peerId, address: `/p2p/${peerId}`, roundTripMs: 0, freeKvBytes: 0 };
    try {
      const { isSepal, roundTripMs, freeTokens: freeKvBytes } = await this.#ask(peer);
      if (isSepal) return undefined;
      const address = withPeerId((await this.#addressesOf(peer))[0]!, peer).toString();
      return { expiresAt, member: { ...unasked, address, roundTripMs, freeKvBytes } };
    } catch (error) {
      // A Python server answers only once its blocks are loaded.
      const isLoading = state === 'joining' && (error as SepalError).code === 'UNSUPPORTED_PROTOCOL';
      if (isLoading) return { expiresAt, member: unasked };
      return { expiresAt, unusable: { peerId, addresses: [], reason: reasonOf(error), last: unasked } };
    }
  }

  /** Where it was dialled, where it says that it listens, and last the passing port that it dialled from. */
  async #addressesOf(peer: PeerId): Promise<string[]> {
    const { host } = this.#options;
    const from = (direction: Connection['direction']): Multiaddr[] =>
      host.getConnections(peer).flatMap((each) => (each.direction === direction ? [each.remoteAddr] : []));
    const stored = (await host.peerStore.get(peer).catch(noop))?.addresses.map(({ multiaddr }) => multiaddr) ?? [];
    const dialable = [...from('outbound'), ...stored].map(withoutPeerId).filter(isTcpAddress);
    return dialable.length > 0 ? dialable : from('inbound').map(withoutPeerId);
  }
}
