import type { KadDHT, KadDHTComponents } from '@libp2p/kad-dht';
import type { Multiaddr } from '@multiformats/multiaddr';
import { noop } from '../../async.js';
import { loopbackLast } from '../net/addresses.js';
import type { Announcement, Links, OwnModel } from '../announcement.js';
import type { Link } from '../wire/report.js';
import type { Directory, KnownPeer } from './directory.js';
import { Discovery } from './discovery.js';
import { enter, type JoiningDirectory } from './enter.js';
import { Kademlia } from './kademlia.js';
import { Lan } from './lan.js';
import { joinCommand, planReach, type ReachOptions } from './reach.js';
import { watchAddresses } from '../net/address-watch.js';
import { RelayService } from '../net/relay-service.js';
import { createHost, type Host } from '../net/host.js';
import { loadIdentity, readSwarmKey } from '../net/keys.js';
import { type Logger, SILENT } from '../log.js';

export interface NetworkOptions extends ReachOptions {
  /** A file that keeps the peer ID. It is made if it is missing. */
  readonly identity?: string | undefined;
  /** With `petals`: the name of the model's blocks, in place of Petals' default for its name. */
  readonly dhtPrefix?: string | undefined;
  readonly logger?: Logger | undefined;
  /** @internal Awaited after the first look for peers, before a node loads blocks. It says how to add a node. */
  readonly onJoined?: ((network: Network) => Promise<void>) | undefined;
  /** @internal A node fails to start if nobody answers, as a client does. */
  readonly needsPeer?: boolean | undefined;
  /** @internal Relays, and uses relays, on loopback too. */
  readonly relaysOnLoopback?: boolean | undefined;
}

/** The options of a peer that only dials. */
export type JoinOptions = Omit<NetworkOptions, 'listen' | 'announce' | 'open'>;

export const JOIN_OPTIONS = [
  'join',
  'lan',
  'swarmKey',
  'identity',
  'petals',
  'dhtPrefix',
  'logger',
  'onJoined',
  'remembered',
  'needsPeer',
  'relaysOnLoopback',
];

export interface Role {
  /** A node listens, and is a DHT server. Anything else only dials. */
  readonly serves: boolean;
  /** Without it, nodes of any model are members. */
  readonly model?: OwnModel | undefined;
  /** A node's, as it stands now. */
  readonly announcement?: (() => Announcement) | undefined;
  /** Called once the host has started, before anything is dialled. A node registers `rpc_info` here. */
  readonly serve?: ((host: Host, network: Network) => Promise<void>) | undefined;
}

/** Another network's way of finding peers, on the same host as Sepal's own. */
export interface Overlay {
  /** The host starts and stops it. */
  readonly service: (components: KadDHTComponents) => KadDHT;
  /** Takes over the addresses to join. Returns a directory of its own members and Sepal's together. */
  attach(host: Host, discovery: Discovery, join: readonly Multiaddr[]): JoiningDirectory;
  start(): Promise<void>;
  announceChange(): Promise<void>;
  gauges(): Record<string, number>;
  close(): void;
}

export type LoadOverlay = (options: NetworkOptions, role: Role) => Promise<Overlay>;

export interface Network {
  readonly host: Host;
  readonly directory: Directory;
  /** Where peers can dial it, loopback last. Each ends in the peer ID. */
  addresses(): string[];
  /** The nodes and relays that answer. Those that a newcomer is likeliest to reach come first. */
  peers(): KnownPeer[];
  /** Calls back when `peers` has changed. Returns the function that stops. */
  watchPeers(callback: () => void): () => void;
  /** Its connections to those. */
  links(): Link[];
  /** For its reply to `rpc_info`, if it relays. */
  readonly announcedLinks: () => Links | undefined;
  /** Where relays are used: connects to a known member in whatever way it can. It never rejects. */
  readonly reach: ((peerId: string) => Promise<void>) | undefined;
  /** It dials nothing but loopback. */
  readonly loopbackOnly: boolean;
  /** Has every connected peer fetch our announcement again, and waits a short while for that. It never rejects. */
  announceChange(): Promise<void>;
  gauges(): Record<string, number>;
  /** Closes the directory and stops the host. */
  close(): Promise<void>;
}

/** Starts a host and joins a swarm. The caller owns the network, and releases it with `close()`. */
export async function startNetwork(options: NetworkOptions, role: Role, loadOverlay?: LoadOverlay): Promise<Network> {
  const { serves, model, serve } = role;
  const { logger = SILENT } = options;
  const { join, remembered, ...reach } = planReach(options, serves);
  // A relay could bring a stranger to a peer that keeps to loopback, and Petals' swarms are public.
  const usesRelays = options.relaysOnLoopback ?? (!reach.loopbackOnly && !options.petals);
  const overlay = await loadOverlay?.(options, role);
  const swarmKey = options.swarmKey === undefined ? undefined : await readSwarmKey(options.swarmKey, logger);
  const privateKey = options.identity === undefined ? undefined : await loadIdentity(options.identity, logger);
  const kademlia = await Kademlia.load(serves);
  const lan = new Lan();
  const services = { dht: kademlia.service, lan: lan.service, ...(overlay && { overlay: overlay.service }) };
  const host = await createHost({ ...reach, usesRelays, swarmKey, privateKey, services });
  // Held until the start has succeeded, so that a mismatch that ends it is not told twice.
  let mismatches: string[] | undefined = [];
  const onMismatch = (reason: string): unknown =>
    mismatches?.push(reason) ??
    logger.warn({}, `${reason} Once that is put right, have it join this peer, or restart this one.`);
  const discovery = new Discovery({
    host,
    kademlia,
    model,
    logger,
    serves,
    join: overlay ? [] : join,
    remembered,
    usesRelays,
    onMismatch,
    loopbackOnly: reach.loopbackOnly,
  });
  const directory = overlay?.attach(host, discovery, join) ?? discovery;
  const relay = serves && usesRelays ? new RelayService(host, (peer) => discovery.isPeer(peer), logger) : undefined;
  const unwatchAddresses = reach.loopbackOnly ? noop : watchAddresses(host, () => void discovery.announceChange());

  let closed: Promise<void> | undefined;
  const network: Network = {
    host,
    directory,
    loopbackOnly: reach.loopbackOnly,
    addresses: () => loopbackLast(host.getMultiaddrs().map(String)),
    peers: () => discovery.peers(),
    watchPeers(callback) {
      let last = JSON.stringify(discovery.peers());
      return discovery.watch(() => last !== (last = JSON.stringify(discovery.peers())) && callback());
    },
    links: () => discovery.links(),
    announcedLinks: () => relay && discovery.announcedLinks(),
    reach: usesRelays ? (peerId) => discovery.reach(peerId) : undefined,
    announceChange: () => Promise.all([discovery.announceChange(), overlay?.announceChange()]).then(noop),
    gauges: () => ({ ...discovery.gauges(), ...relay?.gauges(), ...overlay?.gauges() }),
    close() {
      unwatchAddresses();
      discovery.close();
      relay?.close();
      overlay?.close();
      return (closed ??= lan.close().then(() => host.stop()));
    },
  };
  try {
    if (serves && !reach.loopbackOnly && !swarmKey) {
      logger.warn({}, 'This node is open: anyone who can reach it can join, read prompts and falsify answers');
    }
    await serve?.(host, network);
    await relay?.start();
    await discovery.start();
    await overlay?.start();
    if (options.lan) await lan.start(serves, (peer) => void discovery.offer(peer));
    // Whoever has the key is of the same swarm, so with one, another model is no sign of a stale address.
    await enter(directory, options, serves).finally(() => swarmKey && remembered.length > 0 && discovery.checkModel());
    await options.onJoined?.(network);
  } catch (error) {
    await network.close();
    throw error;
  }
  for (const reason of mismatches) logger.warn({}, reason);
  mismatches = undefined;
  for (const address of options.onJoined ? [] : network.addresses()) {
    logger.info({}, `To add a node: ${joinCommand(model?.model ?? 'MODEL', address, options)}`);
  }
  return network;
}
