import { invalid } from '../../errors.js';
import type { Runner } from '../native/runner.js';
import { KvCache } from './cache.js';
import type { Slice } from './graph.js';
import type { LoadedBlocks } from './layout.js';

/** A session's sequences, which have a cache each. Between two tasks they are equally long. */
export class Sequences {
  readonly start: number;
  readonly end: number;
  readonly #hiddenSize: number;
  #caches: KvCache[];

  constructor(runner: Runner, model: LoadedBlocks, start: number, end: number, count: number) {
    this.start = start;
    this.end = end;
    this.#hiddenSize = model.config.hiddenSize;
    this.#caches = Array.from({ length: count }, () => new KvCache(runner, model, start, end));
  }

  get count(): number {
    return this.#caches.length;
  }

  /** The tokens that every sequence has. A task fills the last one last. */
  get length(): number {
    return this.#caches.at(-1)!.length;
  }

  get totalTokens(): number {
    return this.#caches.reduce((sum, { length }) => sum + length, 0);
  }

  ensure(tokens: number, maxTokens: number): void {
    for (const cache of this.#caches) cache.ensure(tokens, maxTokens);
  }

  rewind(tokens: number): void {
    for (const cache of this.#caches) cache.length = Math.min(cache.length, tokens);
  }

  checkParents(parents: unknown): void {
    const isSequence = (parent: unknown): boolean => Number.isInteger(parent) && (parent as number) in this.#caches;
    if (Array.isArray(parents) && parents.length === this.count && Array.from(parents).every(isSequence)) return;
    throw invalid('parents', `${this.count} integers from 0 to ${this.count - 1}`, parents);
  }

  /** Sequence i goes on from `parents[i]`. A parent's first child takes its cache, and the others copy it into one that is left. */
  branch(parents: readonly number[]): void {
    const old = this.#caches;
    const unclaimed = new Set(parents);
    const left = old.filter((_, i) => !unclaimed.has(i));
    this.#caches = parents.map((parent) => {
      if (unclaimed.delete(parent)) return old[parent]!;
      const cache = left.pop()!;
      cache.copyFrom(old[parent]!);
      return cache;
    });
  }

  /** `hidden` holds one sequence's tokens after another. Cuts out `count` of them, from token number `first`. */
  slices(hidden: Float32Array, first: number, count: number): Slice[] {
    const each = hidden.length / this.#hiddenSize / this.count;
    const slices: Slice[] = [];
    for (let at = first, end; at < first + count; at = end) {
      const sequence = Math.floor(at / each);
      end = Math.min(first + count, (sequence + 1) * each);
      const part = hidden.subarray(at * this.#hiddenSize, end * this.#hiddenSize);
      slices.push({ cache: this.#caches[sequence]!, tokens: end - at, hidden: part });
    }
    return slices;
  }

  free(): void {
    for (const cache of this.#caches) cache.free();
  }
}
