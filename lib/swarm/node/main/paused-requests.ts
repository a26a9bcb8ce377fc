/** Longer than a client's longest pause between two tries, with time to open a session. */
const RETURN_MS = 5_000;
/** Past it, the request that left first is forgotten. */
const MAX_REQUESTS = 8_192;

/**
 * Requests whose session was cut off a moment ago. One that was paused, here or by another node, will open another,
 * so a draining node waits for it and lets it in. It does no I/O.
 */
export class PausedRequests {
  /** When each is given up, the earliest first. */
  readonly #requests = new Map<string, { peerId: string; untilMs: number }>();

  expect(peerId: string, sinceMs: number, nowMs: number): void {
    this.take(peerId, sinceMs, nowMs);
    this.#requests.set(`${peerId} ${sinceMs}`, { peerId, untilMs: nowMs + RETURN_MS });
    if (this.#requests.size > MAX_REQUESTS) this.#requests.delete(this.#requests.keys().next().value!);
  }

  /** Returns whether the request was expected. */
  take(peerId: string, sinceMs: number, nowMs: number): boolean {
    this.#expire(nowMs);
    return this.#requests.delete(`${peerId} ${sinceMs}`);
  }

  count(nowMs: number): number {
    this.#expire(nowMs);
    return this.#requests.size;
  }

  /** For a peer that has gone. */
  forget(peerId: string): void {
    for (const [key, request] of this.#requests) if (request.peerId === peerId) this.#requests.delete(key);
  }

  #expire(nowMs: number): void {
    for (const [key, { untilMs }] of this.#requests) {
      if (untilMs > nowMs) return;
      this.#requests.delete(key);
    }
  }
}
