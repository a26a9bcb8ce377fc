// How much KV cache each of a node's sessions may use. The table is in shared memory, so every thread reads the same
// figure, and a processor sees that a grant is revoked before it can be given a task that needs those bytes.

/** Cell 0 counts revocations. Then each slot has two cells: its grant's id or 0, and that grant's bytes. */
export type GrantMemory = BigInt64Array;

/** Reads the table, on any thread. */
export class Grants {
  readonly memory: GrantMemory;
  protected readonly slots: number;

  constructor(memory: GrantMemory) {
    this.memory = memory;
    this.slots = (memory.length - 1) / 2;
  }

  get revocations(): bigint {
    return Atomics.load(this.memory, 0);
  }

  /** Undefined once the grant is revoked. */
  bytesOf(id: number | undefined): number | undefined {
    if (id === undefined) return undefined;
    const cell = this.cellOf(id);
    // The id is read last, so the bytes cannot be those of the slot's next grant.
    const bytes = Atomics.load(this.memory, cell + 1);
    return Number(Atomics.load(this.memory, cell)) === id ? Number(bytes) : undefined;
  }

  protected cellOf(id: number): number {
    return 1 + 2 * (id % this.slots);
  }
}

/** The table's only writer. The caller keeps `size` within `slots`. */
export class GrantTable extends Grants {
  totalBytes = 0;
  /** The next id of each free slot. No id is used twice. */
  readonly #freeIds: number[];

  constructor(slots: number) {
    super(new BigInt64Array(new SharedArrayBuffer(8 * (1 + 2 * slots))));
    this.#freeIds = Array.from({ length: slots }, (_, slot) => slots + slot);
  }

  get size(): number {
    return this.slots - this.#freeIds.length;
  }

  /** Returns the id of a new grant of no bytes. */
  issue(): number {
    const id = this.#freeIds.pop()!;
    Atomics.store(this.memory, this.cellOf(id) + 1, 0n);
    Atomics.store(this.memory, this.cellOf(id), BigInt(id));
    return id;
  }

  resize(id: number, bytes: number): void {
    this.totalBytes += bytes - Number(Atomics.exchange(this.memory, this.cellOf(id) + 1, BigInt(bytes)));
  }

  revoke(id: number): void {
    this.totalBytes -= this.bytesOf(id)!;
    Atomics.store(this.memory, this.cellOf(id), 0n);
    Atomics.add(this.memory, 0, 1n);
    this.#freeIds.push(id + this.slots);
  }
}
