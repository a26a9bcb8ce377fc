// What one peer knows of the other nodes, and when each is due to be asked. No I/O, and time is an argument.
import { type Backoff, backoffMs } from '../../backoff.js';
import { withoutPeerId } from '../net/addresses.js';
import type { Announcement, Member } from '../announcement.js';
import type { UnusableNode } from './directory.js';

export const MAX_PEERS = 1_024;
export const MAX_ADDRESSES_PER_PEER = 16;
/** Changes are announced at once, so polling only renews what has not changed, and free KV bytes. */
export const POLL_MS = 10_000;
export const EXPIRY_MS = 3 * POLL_MS;
/** After a node has last answered or been named by another. */
export const FORGET_MS = 10 * 60_000;
/** The round trip is the least of these, because a busy thread on either side only ever adds to one. */
const ROUND_TRIP_SAMPLES = 4;

export const REDIAL: Backoff = { firstMs: 250, maxMs: 15_000 };

interface Entry {
  addresses: readonly string[];
  /** The last address that worked. It may be one that the node does not know it has. */
  dialledAt?: string;
  member?: Member | undefined;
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
  readonly announcement: Announcement;
  readonly address: string;
  /** We dialled `address`. Otherwise it is only the node's claim. */
  readonly dialled: boolean;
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
    return [...this.#entries].filter(([peerId]) => this.isMember(peerId, now)).map(([, { member }]) => member!);
  }

  unusableNodes(now: number): UnusableNode[] {
    return [...this.#entries]
      .filter(([peerId]) => !this.isMember(peerId, now))
      .map(([peerId, { addresses, reason = 'Its announcement expired', member, expiresAt }]) => ({
        peerId,
        addresses,
        reason,
        last: now < expiresAt ? member : undefined,
      }));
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
    entry.heardAt = now;
    if (entry.mismatched || this.isMember(peerId, now)) return false;
    return entry.failures === 0 || entry.addresses.some((address) => !known.includes(address));
  }

  /** The node's own list replaces what others said of it, and the ports of its earlier runs. */
  claim(peerId: string, addresses: readonly string[], now: number): void {
    const entry = this.#entries.get(peerId);
    if (entry) entry.addresses = entry.dialledAt ? [entry.dialledAt] : [];
    this.hear(peerId, addresses, now);
  }

  answer(peerId: string, { announcement, address, dialled, roundTripMs }: Answer, now: number): void {
    const entry = this.#entries.get(peerId);
    if (!entry) return;
    entry.roundTripsMs = [roundTripMs, ...entry.roundTripsMs].slice(0, ROUND_TRIP_SAMPLES);
    if (dialled) this.hear(peerId, [(entry.dialledAt = withoutPeerId(address))], now);
    const moved = entry.member?.address !== address;
    entry.member = { ...announcement, peerId, address, roundTripMs: Math.min(...entry.roundTripsMs) };
    Object.assign(entry, { reason: undefined, failures: 0, silent: false, mismatched: false });
    Object.assign(entry, { heardAt: now, dueAt: now + POLL_MS, expiresAt: now + EXPIRY_MS });
    if (!moved) return;
    // A node that restarted with a new identity. A mere claim to an address must not remove a member.
    for (const [otherId, other] of this.#entries) {
      const replaced = otherId !== peerId && withoutPeerId(other.member?.address ?? '') === withoutPeerId(address);
      if (replaced && (dialled || !this.isMember(otherId, now))) this.#forget(otherId);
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
    entry.dueAt = now + backoffMs(REDIAL, 1);
  }

  /** It has another version or model, and is not due again. */
  mismatch(peerId: string, reason: string): void {
    const entry = this.#entries.get(peerId);
    if (entry) Object.assign(entry, { reason, mismatched: true, member: undefined, dueAt: Infinity });
  }

  /** Expires and forgets, and hands out the nodes that are due. */
  advance(now: number): { due: string[]; expired: string[] } {
    const due = [];
    const expired = [];
    // A peer that is cut off keeps every address, because any of them may be its way back.
    const alone = this.members(now).length === 0;
    for (const [peerId, entry] of this.#entries) {
      if (entry.reason === undefined && now >= entry.expiresAt) {
        entry.reason = 'Its announcement expired';
        expired.push(peerId);
      }
      if (now - entry.heardAt >= FORGET_MS && (!alone || !entry.member)) this.#forget(peerId);
      else if (now >= entry.dueAt) {
        entry.dueAt = now + POLL_MS;
        due.push(peerId);
      }
    }
    return { due, expired };
  }

  /** When `advance` next has something to hand out. */
  wakeAt(): number {
    let at = Infinity;
    for (const { dueAt, reason, expiresAt } of this.#entries.values()) {
      at = Math.min(at, dueAt, reason === undefined ? expiresAt : Infinity);
    }
    return at;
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
