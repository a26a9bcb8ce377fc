import type { ProcessorLimits } from './types.js';

type Shape = Pick<ProcessorLimits, 'concurrency' | 'maxBatchSize'>;

const OFFERED = 1;

/**
 * The shared memory of one life of a processor. Each call in flight has a slot: one cell that says whether the
 * processor has taken the call, and a cancel flag for each of its tasks.
 */
export class CallFlags {
  readonly #cells: Int32Array;
  readonly #shape: Shape;

  static allocate({ concurrency, maxBatchSize }: Shape): Int32Array {
    return new Int32Array(new SharedArrayBuffer(4 * concurrency * (1 + maxBatchSize)));
  }

  constructor(cells: Int32Array, shape: Shape) {
    this.#cells = cells;
    this.#shape = shape;
  }

  flagOf(slot: number, position: number): number {
    return this.#shape.concurrency + slot * this.#shape.maxBatchSize + position;
  }

  placeOf(flag: number): [slot: number, position: number] {
    const { concurrency, maxBatchSize } = this.#shape;
    return [Math.floor((flag - concurrency) / maxBatchSize), (flag - concurrency) % maxBatchSize];
  }

  offer(slot: number, tasks: number): void {
    this.#cells.fill(0, this.flagOf(slot, 0), this.flagOf(slot, tasks));
    Atomics.store(this.#cells, slot, OFFERED);
  }

  /** True for only one of the two: the processor that begins the call, or the scheduler that takes it back. */
  take(slot: number): boolean {
    return Atomics.exchange(this.#cells, slot, 0) === OFFERED;
  }

  cancel(flag: number): void {
    Atomics.store(this.#cells, flag, 1);
  }

  cancelAll(): void {
    for (let flag = this.flagOf(0, 0); flag < this.#cells.length; flag++) this.cancel(flag);
  }

  isCancelled(flag: number): boolean {
    return Atomics.load(this.#cells, flag) === 1;
  }

  /** Blocks the thread. */
  sleep(flag: number, ms: number): void {
    Atomics.wait(this.#cells, flag, 0, ms);
  }
}
