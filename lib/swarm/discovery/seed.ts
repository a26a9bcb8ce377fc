import type { PeerId } from '@libp2p/interface';
import type { Multiaddr } from '@multiformats/multiaddr';
import { type Backoff, backoffMs } from '../../backoff.js';
import { toSepalError } from '../../errors.js';
import type { Host } from '../net/host.js';
import type { Logger } from '../log.js';
import { peerIdOf, withoutPeerId } from '../net/addresses.js';
import { connectionTo } from '../net/connections.js';
import { dial } from '../net/dial.js';
import { isMismatch, type Outcome, SILENCE_MS } from './roster.js';
import { REDIAL } from './table.js';

export interface SeedOptions {
  readonly host: Host;
  readonly logger: Logger;
  readonly signal: AbortSignal;
  /** Asks the node that was found. */
  readonly meet: (peer: PeerId, addresses: readonly Multiaddr[]) => Promise<Outcome>;
  /** Once it has answered. */
  readonly explore: () => Promise<unknown>;
  readonly backoff?: () => Backoff;
  /** For a member behind a router, which cannot be told when the node has been put right. */
  readonly retriesMismatch?: boolean;
}

/** Addresses that end in the same peer ID make one seed. */
export function toSeeds(addresses: readonly Multiaddr[], options: SeedOptions): Seed[] {
  const groups = new Map<string, Multiaddr[]>();
  for (const address of addresses) {
    const key = peerIdOf(address) ?? address.toString();
    groups.set(key, [...(groups.get(key) ?? []), address]);
  }
  return [...groups.values()].map((group) => new Seed(group, options));
}

/** A member's address that was given. It is redialled for ever, because the node behind it may change its identity. */
export class Seed {
  /** Why the last try failed. */
  failure: Outcome;
  /** The last try was a long wait for nothing. */
  silent = false;
  /** The peer that last took a connection there, whether or not it was of use. */
  lastPeerId: string | undefined;
  readonly #addresses: readonly Multiaddr[];
  readonly #options: SeedOptions;
  #peer: PeerId | undefined;
  #joining: Promise<void> | undefined;
  #failures = 0;
  #closed = false;
  #timer: NodeJS.Timeout | undefined;

  constructor(addresses: readonly Multiaddr[], options: SeedOptions) {
    this.#addresses = addresses;
    this.#options = options;
  }

  /** Does nothing while its node is connected. It never rejects. */
  async join(): Promise<void> {
    const connected = this.#peer && connectionTo(this.#options.host, this.#peer);
    if (connected) this.#failures = 0;
    if (!this.#joining && (connected || this.#isOver)) return;
    await (this.#joining ??= this.#try().finally(() => (this.#joining = undefined)));
  }

  /** Whether it dials the peer at this address. */
  covers(address: string): boolean {
    const forms = [address, withoutPeerId(address)];
    return this.#addresses.some((each) => forms.includes(each.toString()));
  }

  /** A peer's last connection closed. */
  lose(peer: PeerId): void {
    if (this.#peer?.equals(peer)) this.#retry();
  }

  close(): void {
    this.#closed = true;
    clearTimeout(this.#timer);
  }

  get #isOver(): boolean {
    return this.#closed || (isMismatch(this.failure) && !this.#options.retriesMismatch);
  }

  async #try(): Promise<void> {
    const { host, logger, signal, meet, explore } = this.#options;
    const startedAt = performance.now();
    this.#peer = undefined;
    try {
      const { remotePeer } = await dial(host, this.#addresses, signal);
      this.lastPeerId = remotePeer.toString();
      this.failure = await meet(remotePeer, this.#addresses);
      if (!this.failure) this.#peer = remotePeer;
    } catch (error) {
      this.failure = toSepalError(error, 'PEER_UNREACHABLE');
    }
    this.silent = this.failure !== undefined && performance.now() - startedAt >= SILENCE_MS;
    if (signal.aborted) return;
    if (this.failure) {
      logger.debug({}, this.failure.message);
      return this.#retry();
    }
    this.#failures = 0;
    // It may have closed before `lose` knew whose it was.
    if (!connectionTo(host, this.#peer!)) this.#retry();
    await explore();
  }

  #retry(): void {
    clearTimeout(this.#timer);
    if (this.#isOver) return;
    this.#timer = setTimeout(() => void this.join(), backoffMs(this.#options.backoff?.() ?? REDIAL, ++this.#failures));
  }
}
