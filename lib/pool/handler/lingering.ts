import { type Deferred, deferred, settlesWithin } from '../../async.js';

/** The sessions that have ended while their handler still runs. It holds only ids, so the sessions can be collected. */
export class Lingering {
  /** By lease, oldest first. */
  readonly #recent = new Map<number, { id: string; sinceMs: number }>();
  readonly #zombies = new Set<number>();
  #allReturned: Deferred<void> | undefined;

  /** Those that are not zombies yet. */
  get recent(): number {
    return this.#recent.size;
  }

  get zombies(): number {
    return this.#zombies.size;
  }

  add(lease: number, id: string, nowMs: number): void {
    this.#recent.set(lease, { id, sinceMs: nowMs });
  }

  /** False if it was not lingering. */
  remove(lease: number): boolean {
    if (!this.#recent.delete(lease)) return this.#zombies.delete(lease);
    if (this.#recent.size === 0) this.#allReturned?.resolve();
    return true;
  }

  /** Counts those that ended by `cutoffMs` as zombies from now on, and returns their ids. */
  markZombies(cutoffMs: number): string[] {
    const ids: string[] = [];
    for (const [lease, { id, sinceMs }] of this.#recent) {
      if (sinceMs > cutoffMs) break;
      this.#recent.delete(lease);
      this.#zombies.add(lease);
      ids.push(id);
    }
    return ids;
  }

  /** For a thread's last moments. It does not wait for zombies. */
  async allReturned(timeoutMs: number): Promise<void> {
    if (this.#recent.size > 0) await settlesWithin((this.#allReturned ??= deferred()).promise, timeoutMs);
  }
}
