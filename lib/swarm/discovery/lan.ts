import type { PeerDiscovery, PeerInfo, Startable } from '@libp2p/interface';
import type { MulticastDNSComponents } from '@libp2p/mdns';

const SERVICE_NAME = '_sepal._udp.local';
const QUERY_INTERVAL_MS = 5_000;

/** mDNS. It is started apart from its host, so that a node is not advertised before it can answer. */
export class Lan {
  #components!: MulticastDNSComponents;
  #mdns: (PeerDiscovery & Startable) | undefined;

  readonly service = (components: MulticastDNSComponents): object => {
    this.#components = components;
    return {};
  };

  async start(serves: boolean, found: (peer: PeerInfo) => void): Promise<void> {
    const { mdns } = await import('@libp2p/mdns');
    const create = mdns({ serviceTag: SERVICE_NAME, interval: QUERY_INTERVAL_MS, broadcast: serves });
    this.#mdns = create(this.#components) as PeerDiscovery & Startable;
    this.#mdns.addEventListener('peer', ({ detail }) => found(detail));
    await this.#mdns.start();
  }

  async close(): Promise<void> {
    await this.#mdns?.stop();
  }
}
