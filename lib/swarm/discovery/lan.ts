import type { PeerDiscovery, PeerInfo, Startable } from '@libp2p/interface';
import type { MulticastDNSComponents } from '@libp2p/mdns';

const SERVICE_NAME = '_sepal._udp.local';
const QUERY_INTERVAL_MS = 5_000;
/** Wi-Fi loses multicast packets, so the first query is repeated while a start still listens. */
const EARLY_QUERIES_MS = [1_000, 2_000];

/** The library's socket is not on its interface. */
type Mdns = PeerDiscovery & Startable & { readonly mdns: { query(name: string, type: 'PTR'): void } };

/** mDNS. It is started apart from its host, so that a node is not advertised before it can answer. */
export class Lan {
  #components!: MulticastDNSComponents;
  #mdns: Mdns | undefined;
  #timers: NodeJS.Timeout[] = [];

  readonly service = (components: MulticastDNSComponents): object => {
    this.#components = components;
    return {};
  };

  async start(serves: boolean, found: (peer: PeerInfo) => void): Promise<void> {
    const { mdns } = await import('@libp2p/mdns');
    const create = mdns({ serviceTag: SERVICE_NAME, interval: QUERY_INTERVAL_MS, broadcast: serves });
    this.#mdns = create(this.#components) as Mdns;
    this.#mdns.addEventListener('peer', ({ detail }) => found(detail));
    await this.#mdns.start();
    const { mdns: socket } = this.#mdns;
    this.#timers = EARLY_QUERIES_MS.map((ms) => setTimeout(() => socket.query(SERVICE_NAME, 'PTR'), ms));
  }

  async close(): Promise<void> {
    for (const timer of this.#timers) clearTimeout(timer);
    await this.#mdns?.stop();
  }
}
