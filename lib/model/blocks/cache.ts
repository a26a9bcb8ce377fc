import { ggml, type Tensor } from '../native/ggml.js';
import type { HeldBuffer, Runner } from '../native/runner.js';
import { bytesOf, cacheType, KV_STEP_TOKENS, kvBytes, type ValueType } from '../sizes.js';
import type { LoadedBlocks } from './layout.js';

interface BlockCache {
  readonly held: HeldBuffer;
  readonly capacity: number;
}

/**
 * One sequence's keys and values. Each block has a buffer of its own, so growing holds only one block twice.
 * Rows past `length` hold anything, another session's too: no graph may read them.
 */
export class KvCache {
  readonly start: number;
  readonly end: number;
  readonly type: ValueType;
  /** Tokens. Lowering it rewinds. */
  length = 0;
  readonly #runner: Runner;
  readonly #model: LoadedBlocks;
  readonly #blocks: BlockCache[] = [];

  constructor(runner: Runner, model: LoadedBlocks, start: number, end: number) {
    this.#runner = runner;
    this.#model = model;
    this.start = start;
    this.end = end;
    this.type = cacheType(model.weights);
  }

  /** Tokens that every block has room for. */
  get capacity(): number {
    return Math.min(...this.#blocks.map(({ capacity }) => capacity));
  }

  /** Makes room for `tokens`, and for more up to `maxTokens`. It resets the runner. A failure loses nothing. */
  ensure(tokens: number, maxTokens: number): void {
    const { config, weights } = this.#model;
    for (let i = 0; i < this.end - this.start; i++) {
      const old = this.#blocks[i];
      if (old && old.capacity >= tokens) continue;
      const steps = Math.ceil(Math.max(tokens, 2 * (old?.capacity ?? 0)) / KV_STEP_TOKENS);
      const capacity = Math.min(steps * KV_STEP_TOKENS, maxTokens);
      const held = this.#runner.allocate(capacity * kvBytes(config, weights), "a session's KV cache");
      this.#blocks[i] = { held, capacity };
      if (!old) continue;
      this.#copy(old, { held, capacity });
      this.#runner.free(old.held);
    }
  }

  /** `other` is of the same blocks, and this has room for its tokens. It resets the runner. */
  copyFrom(other: KvCache): void {
    this.length = other.length;
    this.#blocks.forEach((block, i) => this.#copy(other.#blocks[i]!, block));
  }

  /** A block's rows as [head size, capacity, key heads then value heads], and the bytes from one head to the next. */
  tensor(block: number): [Tensor, number] {
    const { headSize, kvHeads } = this.#model.config;
    const { held, capacity } = this.#blocks[block - this.start]!;
    return [this.#runner.place(held, 0, this.type, headSize, capacity, 2 * kvHeads), this.#headBytes(capacity)];
  }

  free(): void {
    for (const { held } of this.#blocks.splice(0)) this.#runner.free(held);
  }

  #copy(from: BlockCache, to: BlockCache): void {
    const { headSize, kvHeads } = this.#model.config;
    for (let head = 0; this.length > 0 && head < 2 * kvHeads; head++) {
      this.#runner.reset();
      const rows = ({ held, capacity }: BlockCache): Tensor =>
        this.#runner.place(held, head * this.#headBytes(capacity), this.type, headSize, this.length);
      ggml.backend_tensor_copy(rows(from), rows(to));
    }
  }

  #headBytes(capacity: number): number {
    return bytesOf(this.type, capacity * this.#model.config.headSize);
  }
}
