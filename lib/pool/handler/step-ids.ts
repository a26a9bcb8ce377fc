import type { StepId } from '../mesh/events.js';
import type { PackedStepIds } from '../protocol.js';

/** Which steps of one session have been taken, in bounded memory. */
export class StepIds {
  readonly #limit: number;
  /** One more than the highest integer id so far. */
  #next = 0;
  /** Never forgotten, because the caller may send the same step any time later. */
  #pushed: Set<string> | undefined;
  #sent: Set<string> | undefined;
  /** Points at the oldest of `#sent`. It is kept because a new iterator would pass every deleted entry again. */
  #oldest: Iterator<string, undefined> | undefined;
  #hasForgotten = false;

  /** Remembers up to `limit` strings that were sent, and as many that were pushed. */
  constructor(limit: number, packed?: PackedStepIds) {
    this.#limit = limit;
    if (packed)
      ({ next: this.#next, pushed: this.#pushed, sent: this.#sent, hasForgotten: this.#hasForgotten } = packed);
  }

  pack(): PackedStepIds {
    return { next: this.#next, pushed: this.#pushed, sent: this.#sent, hasForgotten: this.#hasForgotten };
  }

  get remembered(): number {
    return (this.#pushed?.size ?? 0) + (this.#sent?.size ?? 0);
  }

  check(id: StepId | undefined, pushed: boolean): 'fresh' | 'duplicate' | 'out-of-order' {
    if (id === undefined) return 'fresh';
    if (typeof id === 'number') {
      if (id < this.#next) return 'duplicate';
      return pushed && id > this.#next ? 'out-of-order' : 'fresh';
    }
    if (this.#pushed?.has(id) || this.#sent?.has(id)) return 'duplicate';
    // A push is refused if it could repeat a forgotten id, or if there is no room to remember it.
    const cannotTrack = this.#hasForgotten || this.#pushed?.size === this.#limit;
    return pushed && cannotTrack ? 'out-of-order' : 'fresh';
  }

  /** For a step that `check` found fresh and is now queued. */
  record(id: StepId | undefined, pushed: boolean): void {
    if (id === undefined) return;
    if (typeof id === 'number') this.#next = id + 1;
    else if (pushed) (this.#pushed ??= new Set()).add(id);
    else {
      const sent = (this.#sent ??= new Set()).add(id);
      if (sent.size <= this.#limit) return;
      sent.delete((this.#oldest ??= sent.values()).next().value!);
      this.#hasForgotten = true;
    }
  }
}
