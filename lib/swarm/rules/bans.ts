import { backoffMs } from '../../backoff.js';
import { resolveLimits } from '../../limits.js';

const DEFAULTS = {
  /** It doubles with each failure in a row. */
  firstBanMs: 5_000,
  maxBanMs: 300_000,
  /** Past it, the peer whose last failure is oldest is forgotten. */
  maxPeers: 4_096,
};

/** The peers that one client avoids. */
export class Bans {
  readonly #limits: typeof DEFAULTS;
  /** In the order of their last failures. */
  readonly #peers = new Map<string, { failures: number; sinceMs: number; isLasting: boolean }>();

  constructor(limits: Partial<typeof DEFAULTS> = {}) {
    this.#limits = resolveLimits(limits, DEFAULTS, []);
  }

  get size(): number {
    return this.#peers.size;
  }

  /** `isLasting` is for a fault that a retry is unlikely to cure. It gets the longest ban at once. */
  fail(peerId: string, nowMs: number, isLasting = false): void {
    const { maxPeers } = this.#limits;
    const last = this.#peers.get(peerId);
    // One lost connection fails all its sessions at once, so a failure during a ban only starts that ban again.
    const failures = (last?.failures ?? 0) + (this.isBanned(peerId, nowMs) ? 0 : 1);
    isLasting ||= this.#isFaulty(peerId, nowMs);
    this.#peers.delete(peerId);
    this.#peers.set(peerId, { failures: isLasting ? Infinity : failures, sinceMs: nowMs, isLasting });
    if (this.#peers.size > maxPeers) this.#peers.delete(this.#peers.keys().next().value!);
  }

  succeed(peerId: string): void {
    this.#peers.delete(peerId);
  }

  isBanned(peerId: string, nowMs: number): boolean {
    const ban = this.#peers.get(peerId);
    const { firstBanMs: firstMs, maxBanMs: maxMs } = this.#limits;
    return ban !== undefined && nowMs < ban.sinceMs + backoffMs({ firstMs, maxMs }, ban.failures);
  }

  /** The banned peers, from the one whose last failure is oldest. */
  list(nowMs: number): string[] {
    return [...this.#peers.keys()].filter((peerId) => this.isBanned(peerId, nowMs));
  }

  /** Those that are banned for a lasting fault. */
  faulty(nowMs: number): string[] {
    return [...this.#peers.keys()].filter((peerId) => this.#isFaulty(peerId, nowMs));
  }

  #isFaulty(peerId: string, nowMs: number): boolean {
    return this.isBanned(peerId, nowMs) && this.#peers.get(peerId)!.isLasting;
  }
}
