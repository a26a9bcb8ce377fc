import { type Bound, Credit } from '../threads/credit.js';

export const MAX_SLOTS = 2 ** 22;

const GENERATION = 0;
const MOVES = 1;
const STEPS = 2;
const REPLIES = STEPS + Credit.CELLS;
const CELLS_PER_SLOT = REPLIES + Credit.CELLS;
const GENERATIONS = 2 ** 31;

/** A mask, because leases soon pass 2 ** 31, and `%` is slow on such numbers. */
export const slotOf = (lease: number): number => lease & (MAX_SLOTS - 1);
const cellOf = (lease: number): number => slotOf(lease) * CELLS_PER_SLOT;
const generationOf = (lease: number): number => Math.floor(lease / MAX_SLOTS);

/**
 * A table in shared memory, with a slot for each session: whether it is open, how often it has moved, and how full
 * its two queues are. A lease is one number that names a slot and its generation. The generation rises when the session ends, so a late
 * message never reaches the slot's next session. Pages that no session has used take no memory.
 */
export class Leases {
  readonly #counter: BigInt64Array;
  readonly #cells: Int32Array;
  readonly #queue: Bound;

  static allocate(maxSessions: number): SharedArrayBuffer {
    return new SharedArrayBuffer(8 + maxSessions * CELLS_PER_SLOT * 4);
  }

  constructor(memory: SharedArrayBuffer, limits: { maxQueueEntries: number; maxQueueBytes: number }) {
    this.#counter = new BigInt64Array(memory, 0, 1);
    this.#cells = new Int32Array(memory, 8);
    this.#queue = { entries: limits.maxQueueEntries, bytes: limits.maxQueueBytes };
  }

  /** A sequence number for an open or a claim, from one counter for the whole pool. */
  nextSequence(): number {
    return Number(Atomics.add(this.#counter, 0, 1n));
  }

  /** Main thread only. The handler of the slot's last session must have sent ENDED, or exited. */
  grant(slot: number): number {
    const at = cellOf(slot);
    this.#cells.fill(0, at + MOVES, at + CELLS_PER_SLOT);
    return Atomics.load(this.#cells, at + GENERATION) * MAX_SLOTS + slot;
  }

  /** Marks the session as ended. Either thread may call it, and a second call does nothing. */
  revoke(lease: number): void {
    const generation = generationOf(lease);
    Atomics.compareExchange(this.#cells, cellOf(lease) + GENERATION, generation, (generation + 1) % GENERATIONS);
  }

  isLive(lease: number): boolean {
    return Atomics.load(this.#cells, cellOf(lease) + GENERATION) === generationOf(lease);
  }

  movesOf(lease: number): number {
    return Atomics.load(this.#cells, cellOf(lease) + MOVES);
  }

  /** Only the session's handler calls it, as the session leaves. */
  countMove(lease: number): void {
    Atomics.add(this.#cells, cellOf(lease) + MOVES, 1);
  }

  steps(lease: number): Credit {
    return new Credit(this.#cells, cellOf(lease) + STEPS, this.#queue);
  }

  replies(lease: number): Credit {
    return new Credit(this.#cells, cellOf(lease) + REPLIES, this.#queue);
  }
}
