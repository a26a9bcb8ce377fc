// What one peer knows of the other nodes and relays, and when each is due to be asked. No I/O, and time is an argument.
import { type Backoff, backoffMs } from '../../backoff.js';
import { isLoopback, withoutPeerId } from '../net/addresses.js';
import { type Announcement, type Links, type Member, shortId } from '../announcement.js';
import type { Neighbour } from '../rules/links.js';
import type { Link } from '../wire/report.js';
import type { KnownPeer, UnusableNode } from './directory.js';

export const MAX_PEERS = 1_024;
export const MAX_ADDRESSES_PER_PEER = 16;
/** Changes are announced at once, so polling only renews what has not changed, and free KV bytes. */
export const POLL_MS = 10_000;
export const EXPIRY_MS = 3 * POLL_MS;
/** After a node has last answered or been named by another. */
export const FORGET_MS = 10 * 60_000;
/** The round trip is the least of these, because a busy thread on either side only ever adds to one. */
const ROUND_TRIP_SAMPLES = 4;
/** A peer that has lost its connections may take this long to be back at a relay. */
const NEWS_MS = POLL_MS;

export const REDIAL: Backoff = { firstMs: 250, maxMs: 15_000 };

interface Entry {
  addresses: readonly string[];
  /** The last address that worked. It may be one that the node does not know it has. */
  dialledAt?: string;
  /** These are from its last answer. A relay has no `member`. */
  member?: Member | undefined;
  link?: Link | undefined;
  theirLinks?: Links | undefined;
  isElsewhere?: boolean | undefined;
  answeredAt?: number;
  /** When it was last named or lost. Links that were announced before then may lack it. */
  newsAt: number;
  /** Why it is not a member. A member has none. */
  reason: string | undefined;
  expiresAt: number;
  heardAt: number;
  dueAt: number;
  failures: number;
  /** Its last failure was a long wait, so it is frozen or behind a black hole. */
  silent: boolean;
  mismatched: boolean;
  roundTripsMs: number[];
}

export interface Answer {
  /** A relay has none. */
  readonly announcement?: Announcement;
  readonly links?: Links | undefined;
  readonly address: string;
  /** We dialled `address`. Otherwise it is only the node's claim. */
  readonly dialled: boolean;
  /** The connection does not come from the host in `address`, which may thus be a private one of another home. */
  readonly isElsewhere?: boolean;
  readonly via?: string | undefined;
  readonly roundTripMs: number;
}

export class PeerTable {
  readonly #entries = new Map<string, Entry>();
  readonly #onForget: (peerId: string) => void;

  constructor(onForget: (peerId: string) => void) {
    this.#onForget = onForget;
  }

  get size(): number {
    return this.#entries.size;
  }

  get(peerId: string): Readonly<Entry> | undefined {
    return this.#entries.get(peerId);
  }

  isMember(peerId: string, now: number): boolean {
    const entry = this.#entries.get(peerId);
    return entry !== undefined && entry.reason === undefined && now < entry.expiresAt;
  }

  members(now: number): Member[] {
    return this.#live(now).flatMap(({ member }) => member ?? []);
  }

  /** To the members, and to the relays. */
  links(now: number): Link[] {
    return this.#live(now).map(({ link }) => link!);
  }

  announcedLinks(now: number): Links {
    const links: Links = { direct: {}, relayed: {} };
    for (const { peerId, via, roundTripMs } of this.links(now)) {
      // A whole number takes one byte, and a fraction nine.
      links[via ? 'relayed' : 'direct'][shortId(peerId)] = Math.round(roundTripMs);
    }
    return links;
  }

  /** Relays come first, and then the nodes that need no relay themselves. */
  peers(now: number): KnownPeer[] {
    const rank = ({ link, isElsewhere, theirLinks }: Entry): number =>
      (isElsewhere ? 4 : 0) + (link!.isRelay ? 0 : 2) + Math.min(1, Object.keys(theirLinks?.relayed ?? {}).length);
    return this.#live(now)
      .sort((a, b) => rank(a) - rank(b))
      .map(({ link, addresses, isElsewhere }) => {
        const { peerId, address, isRelay } = link!;
        // Another machine's loopback leads to the dialler's own.
        const claims = addresses.filter((each) => !isLoopback(each)).sort();
        const all = new Set([address, ...claims.map((each) => `${each}/p2p/${peerId}`)]);
        return { peerId, addresses: [...all], isRelay, dialable: !isElsewhere };
      });
  }

  /** Whether a neighbour says that it is connected to this peer. */
  hasRelay(peerId: string, now: number): boolean {
    return this.neighbours(peerId, now).some(({ links }) => shortId(peerId) in links.direct);
  }

  /** Whether a first dial is under way to a peer that is known to be there, since a neighbour is connected to it. */
  awaitsRelayed(now: number): boolean {
    return [...this.#entries].some(
      ([peerId, { link, failures, mismatched }]) =>
        !link && failures === 0 && !mismatched && this.hasRelay(peerId, now),
    );
  }

  /** Those that could be asked to relay to a peer. */
  neighbours(peerId: string, now: number): Neighbour[] {
    const newsAt = this.#entries.get(peerId)?.newsAt ?? now;
    return this.#live(now).flatMap(({ link, theirLinks: links, answeredAt }) =>
      links && !link!.via && link!.peerId !== peerId
        ? { ...link!, links, isStale: answeredAt! < newsAt + NEWS_MS }
        : [],
    );
  }

  unusableNodes(now: number): UnusableNode[] {
    return [...this.#entries]
      .filter(([peerId]) => !this.isMember(peerId, now))
      .map(
        ([
          peerId,
          { addresses, reason = 'Its announcement expired', member, link, expiresAt, failures, silent, mismatched },
        ]) => ({
          peerId,
          addresses,
          reason,
          mayAnswer: !link && !mismatched && (failures === 0 || silent),
          last: now < expiresAt ? member : undefined,
        }),
      );
  }

  askable(): string[] {
    return [...this.#entries].filter(([, entry]) => !entry.mismatched).map(([peerId]) => peerId);
  }

  /** Somebody named this node. Returns whether that is a reason to ask it before it is due. */
  hear(peerId: string, addresses: readonly string[], now: number): boolean {
    let entry = this.#entries.get(peerId);
    if (!entry) {
      if (!this.#makeRoom(now)) return false;
      entry = {
        addresses: [],
        reason: 'It has not answered yet',
        expiresAt: 0,
        heardAt: now,
        newsAt: now,
        dueAt: now + POLL_MS,
        failures: 0,
        silent: false,
        mismatched: false,
        roundTripsMs: [],
      };
      this.#entries.set(peerId, entry);
    }
    const known = entry.addresses;
    entry.addresses = [...new Set([...addresses, ...known])].slice(0, MAX_ADDRESSES_PER_PEER);
    entry.heardAt = entry.newsAt = now;
    if (entry.mismatched || this.isMember(peerId, now)) return false;
    return entry.failures === 0 || entry.addresses.some((address) => !known.includes(address));
  }

  /** The node's own list replaces what others said of it, and the ports of its earlier runs. */
  claim(peerId: string, addresses: readonly string[], now: number): void {
    const entry = this.#entries.get(peerId);
    if (entry) entry.addresses = entry.dialledAt ? [entry.dialledAt] : [];
    this.hear(peerId, addresses, now);
  }

  answer(peerId: string, answer: Answer, now: number): void {
    const { announcement, links, address, dialled, isElsewhere, via, roundTripMs } = answer;
    const entry = this.#entries.get(peerId);
    if (!entry) return;
    if (links && !via && !this.isMember(peerId, now)) this.#retryThrough(links, now);
    if (entry.link?.via !== via) entry.roundTripsMs = [];
    entry.roundTripsMs = [roundTripMs, ...entry.roundTripsMs].slice(0, ROUND_TRIP_SAMPLES);
    if (dialled) this.hear(peerId, [(entry.dialledAt = withoutPeerId(address))], now);
    const moved = entry.link?.address !== address;
    const path = { peerId, address, roundTripMs: Math.min(...entry.roundTripsMs), ...(via && { via }) };
    entry.link = { ...path, isRelay: !announcement };
    entry.member = announcement && { ...announcement, ...path };
    Object.assign(entry, { theirLinks: links, isElsewhere, answeredAt: now });
    Object.assign(entry, { reason: undefined, failures: 0, silent: false, mismatched: false });
    Object.assign(entry, { heardAt: now, dueAt: now + POLL_MS, expiresAt: now + EXPIRY_MS });
    if (!moved || isElsewhere) return;
    // A node that restarted with a new identity. A mere claim to an address must not remove a member.
    for (const [otherId, other] of this.#entries) {
      const replaced = otherId !== peerId && withoutPeerId(other.link?.address ?? '') === withoutPeerId(address);
      if (replaced && !other.isElsewhere && (dialled || !this.isMember(otherId, now))) this.#forget(otherId);
    }
  }

  /** A member's data was arriving at that time, and a newer announcement may be waiting behind it. */
  prolong(peerId: string, at: number): void {
    const entry = this.#entries.get(peerId);
    if (!entry || entry.reason !== undefined) return;
    entry.heardAt = Math.max(entry.heardAt, at);
    entry.expiresAt = Math.max(entry.expiresAt, at + EXPIRY_MS);
  }

  /** A member stays one until its announcement expires: it may only be slow. */
  fail(peerId: string, reason: string, silent: boolean, now: number): void {
    const entry = this.#entries.get(peerId);
    if (!entry || entry.mismatched) return;
    if (!this.isMember(peerId, now)) entry.reason = reason;
    entry.silent = silent;
    entry.dueAt = now + backoffMs(REDIAL, ++entry.failures);
  }

  /** Its last connection closed. */
  lose(peerId: string, now: number): void {
    const entry = this.#entries.get(peerId);
    if (!entry || entry.reason !== undefined) return;
    entry.reason = 'Its connection closed';
    entry.newsAt = now;
    entry.dueAt = now + backoffMs(REDIAL, 1);
  }

  /** It has another version or model, and is not due again. */
  mismatch(peerId: string, reason: string): void {
    const entry = this.#entries.get(peerId);
    if (entry) Object.assign(entry, { reason, mismatched: true, member: undefined, link: undefined, dueAt: Infinity });
  }

  /** Expires and forgets, and hands out the nodes that are due. `gone` has the addresses that last led to forgotten ones. */
  advance(now: number): { due: string[]; expired: string[]; gone: string[] } {
    const gone = [];
    const due = [];
    const expired = [];
    // A peer that is cut off keeps every address, because any of them may be its way back.
    const alone = this.#live(now).length === 0;
    for (const [peerId, entry] of this.#entries) {
      if (entry.reason === undefined && now >= entry.expiresAt) {
        entry.reason = 'Its announcement expired';
        expired.push(peerId);
      }
      if (now - entry.heardAt >= FORGET_MS && (!alone || !entry.link)) {
        if (entry.dialledAt) gone.push(`${entry.dialledAt}/p2p/${peerId}`);
        this.#forget(peerId);
      } else if (now >= entry.dueAt) {
        entry.dueAt = now + POLL_MS;
        due.push(peerId);
      }
    }
    return { due, expired, gone };
  }

  /** When `advance` next has something to hand out. */
  wakeAt(): number {
    let at = Infinity;
    for (const { dueAt, reason, expiresAt } of this.#entries.values()) {
      at = Math.min(at, dueAt, reason === undefined ? expiresAt : Infinity);
    }
    return at;
  }

  /** A new neighbour may be the way to those that could not be reached. */
  #retryThrough({ direct }: Links, now: number): void {
    for (const [peerId, entry] of this.#entries) {
      if (entry.failures === 0 || entry.mismatched || !(shortId(peerId) in direct)) continue;
      entry.failures = 0;
      entry.dueAt = Math.min(entry.dueAt, now + REDIAL.firstMs);
    }
  }

  #live(now: number): Entry[] {
    return [...this.#entries].filter(([peerId]) => this.isMember(peerId, now)).map(([, entry]) => entry);
  }

  /** Gives up the unusable node that has not been heard of for longest, and never a member. */
  #makeRoom(now: number): boolean {
    if (this.#entries.size < MAX_PEERS) return true;
    let oldest: [string, number] | undefined;
    for (const [peerId, { heardAt }] of this.#entries) {
      if (!this.isMember(peerId, now) && heardAt < (oldest?.[1] ?? Infinity)) oldest = [peerId, heardAt];
    }
    if (oldest) this.#forget(oldest[0]);
    return oldest !== undefined;
  }

  #forget(peerId: string): void {
    this.#entries.delete(peerId);
    this.#onForget(peerId);
  }
}
