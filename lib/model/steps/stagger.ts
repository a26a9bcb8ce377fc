/**
 * Answers that share a ring tend to travel as one batch, and then only one node works at a time. So a node of a ring
 * of N takes at most one Nth of them at once, and passes those on while it computes the next. It does no I/O.
 */
export class Stagger {
  /** By session: the number of the last batch that it was ready for. */
  readonly #lastSeen = new Map<number, number>();
  #batches = 0;

  /** How many of these sessions' decode steps to run now. `nodes` is the length of the shortest of their rings. */
  howMany(sessions: readonly number[], nodes: number): number {
    this.#batches++;
    for (const session of sessions) this.#lastSeen.set(session, this.#batches);
    // An answer under way comes back within a few batches for each node. The others have ended or paused.
    for (const [session, batch] of this.#lastSeen)
      if (this.#batches - batch > 2 * nodes) this.#lastSeen.delete(session);
    return Math.ceil(this.#lastSeen.size / nodes);
  }
}
