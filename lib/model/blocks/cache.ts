import { SepalError } from '../../errors.js';
import { sum } from '../../sum.js';
import { Context, type LifeHandles, type Run } from '../engine/context.js';
import { llama } from '../engine/llama.js';
import { releasable, returnFreedPages } from '../engine/pages.js';
import { MAX_SEQUENCES } from '../sizes.js';
import { type Budget, type Capacity, capacityFor, isOversized, isSparse, overflows } from './capacity.js';

/** One sequence's keys and values, and a recurrent model's state. */
export class Sequence {
  /** The tokens that the cache has. */
  length = 0;
  /** While it is in the context. */
  id: number | undefined;
  /** The number of the last call that ran it. */
  usedAt = 0;
  /** While it is parked outside the context. */
  parked: (ArrayBuffer & Disposable) | undefined;
}

export type Step = Omit<Run, 'id' | 'position'> & { readonly sequence: Sequence };

/** A sequence that none of this many calls has run is idle. */
const IDLE_CALLS = 16;

/**
 * The cache of all sequences on one thread. libllama allocates a context's cache whole, so this makes a context that
 * fits, and moves the sequences to a new one when it no longer does. Sequences past libllama's limit take turns.
 */
export class KvCache implements Disposable {
  readonly #context: Context;
  readonly #budget: Budget;
  readonly #windowTokens: number;
  /** The least recently used first. */
  readonly #resident = new Set<Sequence>();
  #freeIds: number[] = [];
  #parkedBytes = 0;
  #calls = 0;
  /** The most tokens that the context has held since it was last empty. Attention reads that many cells. */
  #spanCells = 0;
  #capacity: Capacity = { cells: 0, sequences: 0 };

  constructor(handles: LifeHandles, budget: Budget) {
    this.#context = new Context(handles);
    this.#budget = budget;
    this.#windowTokens = llama.model_n_swa(handles.model);
  }

  get isRecurrent(): boolean {
    return this.#context.isRecurrent;
  }

  get isSolitary(): boolean {
    return Boolean(this.#budget.isSolitary);
  }

  get gauges(): Capacity & { resident: number; parkedBytes: number } {
    return { ...this.#capacity, resident: this.#resident.size, parkedBytes: this.#parkedBytes };
  }

  /** Brings these sequences into the context, with room for this many more tokens. A failure loses nothing. */
  admit(sequences: readonly Sequence[], moreTokens: number): void {
    const absent = sequences.filter(({ id }) => id === undefined);
    for (const sequence of sequences) if (this.#resident.delete(sequence)) this.#resident.add(sequence);
    for (const oldest of this.#resident) {
      if (this.#resident.size + absent.length <= (this.isSolitary ? 1 : MAX_SEQUENCES)) break;
      this.#park(oldest);
    }
    const need = this.#need(absent, moreTokens);
    if (need.cells > this.#capacity.cells || need.sequences > this.#capacity.sequences) {
      if (overflows(need, this.#budget)) throw new SepalError('BUDGET_FULL', 'The KV cache is full');
      const leavingBytes = sum(absent.map(({ parked }) => parked?.byteLength ?? 0));
      this.#resize(capacityFor(need, this.#budget, this.#parkedBytes - leavingBytes));
    }
    for (const sequence of absent) this.#restore(sequence);
    this.#spanCells = Math.max(this.#spanCells, need.cells);
  }

  /** The sequences must have been admitted. The outputs are valid until the next call. */
  run(steps: readonly Step[]): Float32Array[] {
    const runs = steps.map(({ sequence, ...step }) => ({ ...step, id: sequence.id!, position: sequence.length }));
    this.#calls++;
    try {
      return this.#context.run(runs);
    } finally {
      for (const { sequence } of steps) {
        sequence.usedAt = this.#calls;
        sequence.length = llama.memory_seq_pos_max(this.#context.memory, sequence.id!) + 1;
      }
    }
  }

  /** Whether a sequence of this length can surely be rewound. */
  canRewindAt(length: number): boolean {
    return !this.isRecurrent && (this.#windowTokens === 0 || length < this.#windowTokens);
  }

  /** False, with no change, where a recurrent state or a sliding window no longer has what that would need. */
  rewind(sequence: Sequence, position: number): boolean {
    if (position >= sequence.length) return true;
    if (position === 0) return (this.remove(sequence), true);
    this.admit([sequence], 0);
    if (!this.#hasWindowAt(sequence, position)) return false;
    if (!llama.memory_seq_rm(this.#context.memory, sequence.id!, position, -1)) return false;
    sequence.length = position;
    return true;
  }

  /** Both must have been admitted. */
  copy(from: Sequence, to: Sequence): void {
    llama.memory_seq_rm(this.#context.memory, to.id!, -1, -1);
    llama.memory_seq_cp(this.#context.memory, from.id!, to.id!, -1, -1);
    to.length = from.length;
  }

  /**
   * A new sequence with the first `length` tokens of this one, or undefined where the cache cannot give that. The two
   * share cells only until one is parked, so each counts with its whole length.
   */
  copyStart(from: Sequence, length: number): Sequence | undefined {
    if (this.isRecurrent || this.isSolitary || from.length < length) return undefined;
    const to = new Sequence();
    // With no more room yet: to grow, the cache parks the original, which then keeps only its window.
    this.admit([from, to], 0);
    if (!this.#hasWindowAt(from, length)) return void this.remove(to);
    llama.memory_seq_cp(this.#context.memory, from.id!, to.id!, 0, length);
    to.length = length;
    to.usedAt = this.#calls;
    return to;
  }

  /** Leaves it empty, and holding nothing. */
  remove(sequence: Sequence): void {
    this.#evict(sequence);
    this.#dropParked(sequence);
    sequence.length = 0;
  }

  /** Parks everything if idle sequences and gaps make up most of what attention reads. Those in use come back close together. */
  compact(): void {
    // A parked sequence keeps only its window, and could then not be rewound.
    if (this.#calls % IDLE_CALLS !== 0 || this.#windowTokens > 0) return;
    const inUse = [...this.#resident].filter(({ usedAt }) => usedAt > this.#calls - IDLE_CALLS);
    if (!isSparse(this.#spanCells, sum(inUse.map(({ length }) => length)), this.#budget)) return;
    for (const sequence of this.#resident) this.#park(sequence);
  }

  /** Gives memory back if most of the cache is empty. */
  shrink(): void {
    // With room for twice as much, so that the next session does not make it grow again.
    const { cells, sequences } = this.#need([], 0);
    const fitting = capacityFor({ cells: 2 * cells, sequences }, this.#budget, this.#parkedBytes);
    if (isOversized(this.#capacity, fitting)) this.#resize(fitting);
  }

  /** Parks every sequence, and zeroes the cache. Attention reads unused cells too, and a NaN times 0 is NaN. */
  wipe(): void {
    for (const sequence of this.#resident) this.#park(sequence);
    llama.memory_clear(this.#context.memory, true);
  }

  [Symbol.dispose](): void {
    this.#context[Symbol.dispose]();
  }

  /** Whether an admitted sequence still has all that a token at this position attends to. */
  #hasWindowAt({ id }: Sequence, position: number): boolean {
    const oldestNeeded = Math.max(0, position - this.#windowTokens + 1);
    return this.#windowTokens === 0 || llama.memory_seq_pos_min(this.#context.memory, id!) <= oldestNeeded;
  }

  #need(absent: readonly Sequence[], moreTokens: number): Capacity {
    const all = [...this.#resident, ...absent];
    return { cells: sum(all.map(({ length }) => length)) + moreTokens, sequences: all.length };
  }

  #resize(wanted: Capacity): void {
    const [before, sequences] = [this.#capacity, [...this.#resident]];
    const make = (capacity: Capacity): void => {
      this.#capacity = { cells: 0, sequences: 0 };
      this.#context.resize(capacity.cells, capacity.sequences);
      this.#capacity = capacity;
      this.#freeIds = Array.from({ length: capacity.sequences }, (_, id) => id).reverse();
      for (const sequence of sequences) this.#restore(sequence);
    };
    for (const sequence of sequences) this.#park(sequence);
    try {
      make(wanted);
    } catch (error) {
      if (before.cells > 0 && this.#capacity.cells === 0) make(before);
      throw error;
    }
    if (wanted.cells < before.cells) returnFreedPages();
  }

  #park(sequence: Sequence): void {
    if (sequence.length > 0) {
      const { pointer } = this.#context;
      const state = releasable(Number(llama.state_seq_get_size(pointer, sequence.id!)));
      llama.state_seq_get_data(pointer, state, state.byteLength, sequence.id!);
      sequence.parked = state;
      this.#parkedBytes += state.byteLength;
    }
    this.#evict(sequence);
  }

  #restore(sequence: Sequence): void {
    const { parked } = sequence;
    const id = this.#freeIds.at(-1)!;
    if (parked && !llama.state_seq_set_data(this.#context.pointer, parked, parked.byteLength, id)) {
      throw new SepalError('TASK_FAILED', "libllama could not take a session's cache back");
    }
    sequence.id = this.#freeIds.pop();
    this.#resident.add(sequence);
    this.#dropParked(sequence);
  }

  #evict(sequence: Sequence): void {
    if (!this.#resident.delete(sequence)) return;
    llama.memory_seq_rm(this.#context.memory, sequence.id!, -1, -1);
    this.#freeIds.push(sequence.id!);
    sequence.id = undefined;
    if (this.#resident.size === 0) this.#spanCells = 0;
  }

  #dropParked(sequence: Sequence): void {
    this.#parkedBytes -= sequence.parked?.byteLength ?? 0;
    sequence.parked?.[Symbol.dispose]();
    sequence.parked = undefined;
  }
}
