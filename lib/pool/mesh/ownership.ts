/** One session's claim on one id. */
export interface Claim<Owner> {
  readonly id: string;
  /** From one counter for the whole pool, so the earlier claim has the lower number. */
  readonly sequence: number;
  /** Names the session to its owner, and tells any thread whether it is still open. */
  readonly lease: number;
  /** How often the session had moved when `owner` announced it. */
  readonly moves: number;
  readonly owner: Owner;
}

interface Entry<Owner> extends Claim<Owner> {
  moves: number;
  owner: Owner;
  next: Entry<Owner> | undefined;
}

/**
 * One handler's copy of which session has which id. Events from different handlers arrive in any order, so an id can
 * have several claims for a moment. Each is kept until its own END_SESSION. The lowest sequence number has the id.
 */
export class Ownership<Owner> {
  readonly #byId = new Map<string, Entry<Owner>>();
  readonly #isLive: (lease: number) => boolean;
  #size = 0;

  constructor(isLive: (lease: number) => boolean) {
    this.#isLive = isLive;
  }

  get size(): number {
    return this.#size;
  }

  /** The earliest claim whose session is open. A claim whose END_SESSION is still on its way is passed over. */
  find(id: string): Claim<Owner> | undefined {
    let entry = this.#byId.get(id);
    while (entry && !this.#isLive(entry.lease)) entry = entry.next;
    return entry;
  }

  /**
   * Returns the claims of open sessions that lose the id to this one, because it is earlier.
   * A claim that is known already only changes its owner, and only if this is news of a later move.
   */
  add({ id, sequence, lease, moves, owner }: Claim<Owner>): Claim<Owner>[] {
    let before: Entry<Owner> | undefined;
    let next = this.#byId.get(id);
    for (; next && next.sequence < sequence; next = next.next) before = next;
    if (next?.sequence === sequence) {
      if (moves > next.moves) Object.assign(next, { moves, owner });
      return [];
    }
    const entry = { id, sequence, lease, moves, owner, next };
    if (before) before.next = entry;
    else this.#byId.set(id, entry);
    this.#size++;

    const losers: Claim<Owner>[] = [];
    for (; next && this.#isLive(lease); next = next.next) if (this.#isLive(next.lease)) losers.push(next);
    return losers;
  }

  remove(id: string, sequence: number): void {
    let before: Entry<Owner> | undefined;
    let entry = this.#byId.get(id);
    for (; entry && entry.sequence !== sequence; entry = entry.next) before = entry;
    if (!entry) return;
    if (before) before.next = entry.next;
    else if (entry.next) this.#byId.set(id, entry.next);
    else this.#byId.delete(id);
    this.#size--;
  }

  ownedBy(owner: Owner): Claim<Owner>[] {
    const claims: Claim<Owner>[] = [];
    for (const first of this.#byId.values()) {
      for (let entry: Entry<Owner> | undefined = first; entry; entry = entry.next) {
        if (entry.owner === owner) claims.push(entry);
      }
    }
    return claims;
  }
}
