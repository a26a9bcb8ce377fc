import type { StepId } from '../mesh/events.js';

/** Which steps of one session have been taken, in bounded memory. */
export class StepIds {
  readonly #limit: number;
  #count = 0;
  /** Never forgotten, because the caller's copy of a pushed step may come any time later. */
  #pushed: Set<string> | undefined;
  #sent: Set<string> | undefined;
  /** One iterator for good: a new one would step over every deleted entry again. */
  #oldest: Iterator<string, undefined> | undefined;

  /** Remembers up to `limit` strings that were sent, and as many that were pushed. */
  constructor(limit: number) {
    this.#limit = limit;
  }

  get remembered(): number {
    return (this.#pushed?.size ?? 0) + (this.#sent?.size ?? 0);
  }

  judge(id: StepId | undefined, pushed: boolean): 'fresh' | 'duplicate' | 'out-of-order' {
    if (id === undefined) return 'fresh';
    if (typeof id === 'number') {
      if (id < this.#count) return 'duplicate';
      return pushed && id > this.#count ? 'out-of-order' : 'fresh';
    }
    if (this.#pushed?.has(id) || this.#sent?.has(id)) return 'duplicate';
    // Once one string has been forgotten, a push may be its late copy.
    const unsure = this.#oldest !== undefined || this.#pushed?.size === this.#limit;
    return pushed && unsure ? 'out-of-order' : 'fresh';
  }

  /** For a step that was judged fresh and is now queued. */
  record(id: StepId | undefined, pushed: boolean): void {
    if (id === undefined) return;
    if (typeof id === 'number') this.#count = id + 1;
    else if (pushed) (this.#pushed ??= new Set()).add(id);
    else {
      const sent = (this.#sent ??= new Set()).add(id);
      if (sent.size > this.#limit) sent.delete((this.#oldest ??= sent.values()).next().value!);
    }
  }
}
