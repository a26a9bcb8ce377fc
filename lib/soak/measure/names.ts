/** The most threads and processes that get a name, and so a place in the samples. */
export const MAX_NAMES = 256;
/** A thread that starts in mid-run is left alone for this long: it may be one of many that do one job and end. */
const SETTLE_MS = 1000;

interface Entry {
  sinceMs: number;
  name?: string;
}

/** Numbers the threads of each kind from 1. A thread keeps its name for life, and its successor inherits it. */
export class Names {
  /** Some thread was refused a name. */
  isFull = false;
  readonly #entries = new Map<string, Entry>();
  readonly #everGiven = new Set<string>();
  #seen = new Set<string>();
  #isFirstRound = true;

  /** The name of the thread with this `id`, if it is to be measured. `format` makes a name of a number. */
  of(id: string, format: (number: number) => string): string | undefined {
    this.#seen.add(id);
    let entry = this.#entries.get(id);
    if (!entry) this.#entries.set(id, (entry = { sinceMs: this.#isFirstRound ? -Infinity : performance.now() }));
    if (entry.name !== undefined || performance.now() < entry.sinceMs + SETTLE_MS) return entry.name;
    const taken = new Set([...this.#entries.values()].map(({ name }) => name));
    let number = 1;
    while (taken.has(format(number))) number++;
    const name = format(number);
    if (this.#everGiven.size >= MAX_NAMES && !this.#everGiven.has(name)) return void (this.isFull = true);
    this.#everGiven.add(name);
    return (entry.name = name);
  }

  /** Frees the names of the threads that `of` was not asked about since the last call. */
  endRound(): void {
    for (const id of this.#entries.keys()) if (!this.#seen.has(id)) this.#entries.delete(id);
    this.#seen = new Set();
    this.#isFirstRound = false;
  }

  /** The program has been started again. */
  reset(): void {
    this.#entries.clear();
    this.#isFirstRound = true;
  }
}
