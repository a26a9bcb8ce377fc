import type { Connection, PeerId } from '@libp2p/interface';
import { peerIdFromString } from '@libp2p/peer-id';
import type { Multiaddr } from '@multiformats/multiaddr';
import PQueue from 'p-queue';
import { noop } from '../../async.js';
import { type SepalError, toSepalError } from '../../errors.js';
import { isTcpAddress, loopbackLast, withoutPeerId, withPeerId } from '../net/addresses.js';
import { checkModel, type OwnModel, shortId } from '../announcement.js';
import type { Host } from '../net/host.js';
import type { Logger } from '../log.js';
import { msSinceBacklog } from '../net/traffic.js';
import { connectionTo } from '../net/connections.js';
import { ask, reasonOf } from './ask.js';
import type { Kademlia } from './kademlia.js';
import { coalesce } from './coalesce.js';
import { Paths } from './paths.js';
import { type Answer, PeerTable } from './table.js';

const MAX_DIALS = 32;
const MAX_ASKS = 64;
/** A failure that took this long was silence, not a refusal. */
export const SILENCE_MS = 2_000;

export interface RosterOptions {
  readonly host: Host;
  readonly kademlia: Kademlia;
  readonly model: OwnModel | undefined;
  readonly logger: Logger;
  readonly signal: AbortSignal;
  readonly usesRelays: boolean;
  /** After each change to the table. `members` says whether it touched a member. */
  readonly onChange: (members: boolean) => void;
  readonly onNewMember: (peerId: string) => void;
  /** The table has forgotten a peer that could be dialled at this address. */
  readonly onGone: (address: string) => void;
  /** Once for each node. */
  readonly onMismatch: (reason: string, peerId: string) => void;
}

/** Why a node did not answer, or undefined if it did. */
export type Outcome = SepalError | undefined;

export const isMismatch = (outcome: Outcome): boolean =>
  outcome?.code === 'VERSION_MISMATCH' || outcome?.code === 'MODEL_MISMATCH';

export type Addresses = readonly (Multiaddr | string)[];

const usable = (addresses: Addresses): string[] => loopbackLast(addresses.map(withoutPeerId).filter(isTcpAddress));

/** Dials and asks are apart, so that a dial into a black hole does not hold up a node that has dialled us. */
interface Work {
  readonly peer: PeerId;
  readonly ask: () => Promise<Outcome>;
  dialling?: Promise<Outcome> | undefined;
}

/** Keeps the table, Kademlia's table and libp2p's peer store in step with what the nodes answer. */
export class Roster {
  /** The last that any node gave. */
  modelMismatch: SepalError | undefined;
  readonly table = new PeerTable((peerId) => this.#forget(peerId));
  readonly #options: RosterOptions;
  readonly #paths: Paths;
  readonly #work = new Map<string, Work>();
  readonly #dials = new PQueue({ concurrency: MAX_DIALS });
  readonly #asks = new PQueue({ concurrency: MAX_ASKS });

  constructor(options: RosterOptions) {
    this.#options = options;
    this.#paths = new Paths(options, this.table);
  }

  gauges(): Record<string, number> {
    const dials = this.#dials.size + this.#dials.pending + this.#paths.pending;
    return { dials, asks: this.#asks.size + this.#asks.pending };
  }

  /** Returns whether the node should be asked now. */
  hear(peer: PeerId, addresses: Addresses): boolean {
    // No connection can prove an ID that is a URL.
    if (peer.type === 'url' || peer.equals(this.#options.host.peerId)) return false;
    return this.table.hear(peer.toString(), usable(addresses), performance.now());
  }

  /** For addresses that the node itself gave. */
  claim(peer: PeerId, addresses: Addresses): void {
    this.table.claim(peer.toString(), usable(addresses), performance.now());
  }

  /** Dials if need be, and fetches an announcement that is made after this call. It never rejects. */
  async visit(peerId: string): Promise<Outcome> {
    if (!this.table.get(peerId)) return undefined;
    let work = this.#work.get(peerId);
    if (!work) {
      const peer = peerIdFromString(peerId);
      this.#work.set(peerId, (work = { peer, ask: coalesce(() => this.#asks.add(() => this.#ask(peer))) }));
    }
    const { peer } = work;
    if (connectionTo(this.#options.host, peer)) return work.ask();
    const failure = await (work.dialling ??= this.#dials.add(() => this.#dial(peer)));
    work.dialling = undefined;
    return failure ?? work.ask();
  }

  /** The peer's last connection closed. */
  lose(peer: PeerId): void {
    const { kademlia, logger, onChange } = this.#options;
    const peerId = peer.toString();
    if (!this.table.get(peerId)) return this.#forget(peerId);
    const wasMember = this.table.isMember(peerId, performance.now());
    this.#paths.forget(peerId);
    this.table.lose(peerId, performance.now());
    kademlia.remove(peer);
    if (wasMember)
      logger.info(
        { peerId, members: this.table.members(performance.now()).length },
        `The ${this.#nameOf(peerId)} left`,
      );
    onChange(wasMember);
  }

  /** Asks those that are due, and drops announcements that have expired. */
  advance(): void {
    const { due, expired, gone } = this.table.advance(performance.now());
    for (const peerId of due) {
      const connection = connectionTo(this.#options.host, peerIdFromString(peerId));
      this.table.prolong(peerId, performance.now() - msSinceBacklog(connection));
      void this.visit(peerId);
    }
    for (const peerId of expired) {
      this.#options.kademlia.remove(peerIdFromString(peerId));
      this.#options.logger.info({ peerId }, `The ${this.#nameOf(peerId)} stopped answering`);
    }
    for (const address of gone) this.#options.onGone(address);
    this.#options.onChange(expired.length > 0);
  }

  /** libp2p stores every peer that a Kademlia reply names, also those that the table never took. */
  async sweep(): Promise<void> {
    const { host } = this.#options;
    for (const { id } of await host.peerStore.all()) {
      const wanted = id.equals(host.peerId) || this.table.get(id.toString()) || host.getConnections(id).length > 0;
      if (!wanted) await host.peerStore.delete(id);
    }
  }

  async #dial(peer: PeerId): Promise<Outcome> {
    const { host } = this.#options;
    const startedAt = performance.now();
    try {
      await this.#paths.dial(peer);
      return undefined;
    } catch (error) {
      return connectionTo(host, peer) ? undefined : this.#fail(peer, error, startedAt);
    }
  }

  async #ask(peer: PeerId): Promise<Outcome> {
    const { host, model, signal } = this.#options;
    const startedAt = performance.now();
    let failure: unknown = `The connection to ${peer.toString()} closed`;
    // A node that restarted may be connected twice. What came by a connection that has closed since is stale.
    for (let tries = 0, connection; tries < 3 && (connection = connectionTo(host, peer)); tries++) {
      try {
        const entry = this.table.get(peer.toString());
        const answer = await ask(host, connection, entry?.addresses ?? [], signal);
        if (connection.status !== 'open') continue;
        if (model && answer.announcement) checkModel(answer.announcement, answer.address, model);
        await this.#admit(connection, answer);
        return undefined;
      } catch (error) {
        failure = error;
        // A machine that lost power leaves a connection that looks open, and libp2p prefers it to the new one.
        const superseded = host.getConnections(peer).at(-1)?.timeline.open ?? 0;
        if ((error as SepalError).code === 'PEER_TIMEOUT' && superseded - connection.timeline.open > SILENCE_MS) {
          connection.abort(error as Error);
        }
        if (connection.status === 'open') break;
      }
    }
    return this.#fail(peer, failure, startedAt);
  }

  async #admit(connection: Connection, answer: Answer): Promise<void> {
    const peer = connection.remotePeer;
    const { host, kademlia, logger, signal, onChange, onNewMember } = this.#options;
    const peerId = peer.toString();
    const entry = this.table.get(peerId);
    if (!entry) return;
    const isNew = !this.table.isMember(peerId, performance.now());
    this.table.answer(peerId, answer, performance.now());
    const added = kademlia.add(peer, signal);
    this.#paths.improve(connection, () => void this.visit(peerId));
    onChange(true);
    if (isNew) {
      const { address, via } = answer;
      logger.info(
        { address, ...(via && { via }) },
        `Found the ${this.#nameOf(peerId)} ${via ? `through ${shortId(via)}` : `at ${withoutPeerId(address)}`}`,
      );
      onNewMember(peerId);
      // Kademlia's replies take addresses from the peer store, which identify may not have filled yet.
      const multiaddrs = entry.addresses.map((address) => withPeerId(address, peer));
      await host.peerStore.merge(peer, { multiaddrs });
    }
    await added;
  }

  #fail(peer: PeerId, thrown: unknown, startedAt: number): SepalError {
    const { kademlia, logger, signal, onChange, onMismatch } = this.#options;
    const error = toSepalError(thrown, 'PEER_LOST');
    if (signal.aborted) return error;
    const peerId = peer.toString();
    const now = performance.now();
    const wasMember = this.table.isMember(peerId, now);
    const reason = reasonOf(error);
    if (error.code === 'MODEL_MISMATCH') this.modelMismatch = error;
    if (isMismatch(error)) {
      if (!this.table.get(peerId)?.mismatched) onMismatch(reason, peerId);
      this.table.mismatch(peerId, reason);
      kademlia.remove(peer);
    } else {
      logger.debug({ peerId }, reason);
      this.table.fail(peerId, reason, now - startedAt >= SILENCE_MS, now);
    }
    onChange(wasMember && isMismatch(error));
    return error;
  }

  #nameOf(peerId: string): string {
    return `${this.table.get(peerId)?.link?.isRelay ? 'relay' : 'node'} ${shortId(peerId)}`;
  }

  #forget(peerId: string): void {
    const peer = peerIdFromString(peerId);
    this.#work.delete(peerId);
    this.#paths.forget(peerId);
    this.#options.kademlia.remove(peer);
    this.#options.host.peerStore.delete(peer).catch(noop);
  }
}
