import { resolveLimits } from '../../limits.js';
import { VERSION } from '../../version.js';
import { type Member, toRelayExtras } from '../announcement.js';
import type { KnownPeer } from '../discovery/directory.js';
import { JOIN_OPTIONS, type Network, type NetworkOptions, startNetwork } from '../discovery/network.js';
import { serveUnary } from '../net/unary.js';
import { encodeInfo } from '../wire/info.js';
import { RPC_INFO } from '../wire/protocols.js';
import type { Link } from '../wire/report.js';

export type RelayOptions = Omit<NetworkOptions, 'petals' | 'dhtPrefix'>;

const OPTIONS = [...JOIN_OPTIONS, 'listen', 'announce', 'open'].filter((name) => !/^(petals|dhtPrefix)$/.test(name));

function serve({ host, announcedLinks }: Network): Promise<void> {
  return serveUnary(host, RPC_INFO, () =>
    encodeInfo({ version: `sepal ${VERSION}`, cacheTokensAvailable: 0, extras: toRelayExtras(announcedLinks()) }),
  );
}

/** A member with no model. Those that cannot dial each other meet through it, and it can be a swarm's first member. */
export class SwarmRelay implements AsyncDisposable {
  readonly #network: Network;

  /** Resolves when it listens, and has looked for the members that it was given. */
  static async start(options: RelayOptions = {}): Promise<SwarmRelay> {
    resolveLimits(options, {}, OPTIONS);
    return new SwarmRelay(await startNetwork(options, { serves: true, serve: (_, network) => serve(network) }));
  }

  private constructor(network: Network) {
    this.#network = network;
  }

  get peerId(): string {
    return this.#network.host.peerId.toString();
  }

  /** Multiaddrs, each ending in the relay's peer ID. */
  get addresses(): string[] {
    return this.#network.addresses();
  }

  /** The nodes and other relays that it is connected to. Those that a newcomer is likeliest to reach come first. */
  get peers(): KnownPeer[] {
    return this.#network.peers();
  }

  /** Calls back when `peers` has changed. Returns the function that stops. */
  watchPeers(callback: () => void): () => void {
    return this.#network.watchPeers(callback);
  }

  /** The nodes, of any model, with their announcements. */
  members(): Member[] {
    return this.#network.directory.members();
  }

  links(): Link[] {
    return this.#network.links();
  }

  /** `circuits` are the connections that it relays, and `circuitBytes` what it holds of them. */
  gauges(): Record<string, number> {
    return this.#network.gauges();
  }

  /** Ends the connections that it relays. Their ends find another relay, if there is one. */
  close(): Promise<void> {
    return this.#network.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
