import type { RemoteHandler } from './remote-handler.js';

/** Finds out when all that the other handlers have sent so far has arrived. Callers share a round trip. */
export class Fences {
  readonly #remotes: ReadonlySet<RemoteHandler>;
  #unanswered = new Set<RemoteHandler>();
  /** Those who wait for the fence that is under way, and those who came too late for it. */
  #waiting: (() => void)[] = [];
  #next: (() => void)[] = [];

  constructor(remotes: ReadonlySet<RemoteHandler>) {
    this.#remotes = remotes;
  }

  /** Calls `done` once, perhaps before it returns. */
  pass(done: () => void): void {
    this.#next.push(done);
    this.#advance();
  }

  /** Also for a handler that is gone, because nothing more can come from it. */
  answered(remote: RemoteHandler): void {
    if (this.#unanswered.delete(remote)) this.#advance();
  }

  #advance(): void {
    while (this.#unanswered.size === 0 && this.#waiting.length + this.#next.length > 0) {
      const passed = this.#waiting;
      [this.#waiting, this.#next] = [this.#next, []];
      if (this.#waiting.length > 0) this.#unanswered = new Set(this.#remotes);
      for (const { link } of this.#unanswered) link.send({ kind: 'FENCE' });
      for (const done of passed) done();
    }
  }
}
