export interface Bound {
  readonly entries: number;
  readonly bytes: number;
}

/** The one rule for every queue and link: it fits within the bound, or the queue is empty. */
export const fits = (bound: Bound, entries: number, bytes: number, moreBytes: number): boolean =>
  entries === 0 || (entries < bound.entries && bytes + moreBytes <= bound.bytes);

const ENTRIES = 0;
const BYTES = 1;
const WAITING = 2;

/**
 * What one queue holds, counted in shared memory. Both of its threads see the same figures, so freeing room
 * needs no message unless somebody waits for it. What is still inside a port is counted too.
 */
export class Credit {
  static readonly CELLS = 3;
  readonly #cells: Int32Array;
  readonly #at: number;
  readonly #bound: Bound;

  constructor(cells: Int32Array, at: number, bound: Bound) {
    this.#cells = cells;
    this.#at = at;
    this.#bound = bound;
  }

  get entries(): number {
    return Atomics.load(this.#cells, this.#at + ENTRIES);
  }

  get bytes(): number {
    return Atomics.load(this.#cells, this.#at + BYTES);
  }

  fits(bytes: number): boolean {
    const { entries } = this;
    return entries === 0 || fits(this.#bound, entries, this.bytes, bytes); // Spares an atomic load in the usual case.
  }

  /** As `fits`. After a false answer, the next `give` tells its caller to wake this side. */
  fitsOrWait(bytes: number): boolean {
    if (this.fits(bytes)) return true;
    Atomics.store(this.#cells, this.#at + WAITING, 1);
    return this.fits(bytes); // Room may have come back before the flag was seen.
  }

  /** Counts one entry if it fits. Two threads may take at once. */
  take(bytes: number): boolean {
    for (;;) {
      const entries = this.entries;
      if (entries > 0 && !fits(this.#bound, entries, this.bytes, bytes)) return false;
      if (Atomics.compareExchange(this.#cells, this.#at + ENTRIES, entries, entries + 1) === entries) break;
    }
    Atomics.add(this.#cells, this.#at + BYTES, bytes);
    return true;
  }

  /** Returns true if the other side waits for room, and must now be told. */
  give(entries: number, bytes: number): boolean {
    Atomics.sub(this.#cells, this.#at + BYTES, bytes);
    Atomics.sub(this.#cells, this.#at + ENTRIES, entries);
    return Atomics.exchange(this.#cells, this.#at + WAITING, 0) === 1;
  }
}
