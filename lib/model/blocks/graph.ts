import { ggml, type Tensor } from '../native/ggml.js';
import type { Runner } from '../native/runner.js';
import { bytesOf } from '../sizes.js';
import type { KvCache } from './cache.js';
import { graphTensors, type Linear, type LoadedBlocks } from './layout.js';

/** One session's tokens in a batch. They follow the cache's `length`, and the cache has room for them. */
export interface Slice {
  readonly cache: KvCache;
  readonly tokens: number;
  /** Replaced, in place, by the blocks' output. */
  readonly hidden: Float32Array;
}

interface Placed extends Slice {
  /** Of its first token among the batch's. */
  readonly offset: number;
  readonly positions: Tensor;
  /** By window. */
  readonly masks: Map<number, Tensor>;
}

/** Pairs value i with value i + half, as Hugging Face's weights expect. */
const ROPE_NEOX = 2;
const F16_MINUS_INFINITY = 0xfc00;

/** Runs each slice through its cache's blocks. Slices share a block's matrix products wherever their ranges overlap. */
export function forward(runner: Runner, model: LoadedBlocks, slices: readonly Slice[]): void {
  const edges = [...new Set(slices.flatMap(({ cache }) => [cache.start, cache.end]))].sort((a, b) => a - b);
  for (let i = 1; i < edges.length; i++) {
    const [start, end] = [edges[i - 1]!, edges[i]!];
    const covering = slices.filter(({ cache }) => cache.start <= start && end <= cache.end);
    if (covering.length > 0) new BatchGraph(runner, model, covering).run(start, end);
  }
  for (const { cache, tokens } of slices) cache.length += tokens;
}

/** The graph of one batch. It is built anew each time, which lets it see exactly the rows that are filled. */
class BatchGraph {
  readonly #runner: Runner;
  readonly #model: LoadedBlocks;
  readonly #tokens: number;
  readonly #input: Tensor;
  readonly #positions: Tensor;
  readonly #slices: Placed[];

  constructor(runner: Runner, model: LoadedBlocks, slices: readonly Slice[]) {
    const { hiddenSize } = model.config;
    this.#runner = runner;
    this.#model = model;
    this.#tokens = slices.reduce((sum, { tokens }) => sum + tokens, 0);
    const hidden = new Float32Array(this.#tokens * hiddenSize);
    const positions = new Int32Array(this.#tokens);
    runner.reset();
    this.#input = runner.input('f32', hidden, this.#tokens);
    this.#positions = runner.input('i32', positions);
    let next = 0;
    this.#slices = slices.map((slice) => {
      const offset = next;
      hidden.set(slice.hidden, offset * hiddenSize);
      for (let i = 0; i < slice.tokens; i++) positions[next++] = slice.cache.length + i;
      return { ...slice, offset, positions: runner.input('i32', positions.subarray(offset, next)), masks: new Map() };
    });
  }

  run(start: number, end: number): void {
    let x = this.#input;
    for (let index = start; index < end; index++) x = this.#block(index, x);
    this.#runner.compute(x, graphTensors(end - start, this.#slices.length));
    for (const { offset, hidden } of this.#slices) this.#runner.read(x, offset * this.#model.config.hiddenSize, hidden);
  }

  #block(index: number, input: Tensor): Tensor {
    const { context } = this.#runner;
    const { heads, kvHeads, headSize, normEpsilon } = this.#model.config;
    const block = this.#model.blocks[index - this.#model.start]!;
    const norm = (x: Tensor, scale: Tensor | undefined): Tensor =>
      scale ? this.#runner.norm(x, scale, normEpsilon) : x;

    const projected = this.#linear(block.queryKeyValue, norm(input, block.attentionNorm));
    const rowBytes = headSize * 4;
    const tokenBytes = (heads + 2 * kvHeads) * rowBytes;
    const take = (first: number, count: number): Tensor =>
      ggml.view_3d(context, projected, headSize, count, this.#tokens, rowBytes, tokenBytes, first * rowBytes);
    const queries = this.#rotate(norm(take(0, heads), block.queryNorm));
    const keys = this.#rotate(norm(take(heads, kvHeads), block.keyNorm));
    const keysValues = ggml.concat(context, keys, take(heads + kvHeads, kvHeads), 1);

    const attended = this.#join(this.#slices.map((slice) => this.#attend(index, slice, queries, keysValues)));
    const flat = ggml.reshape_2d(context, attended, heads * headSize, this.#tokens);
    const x = ggml.add(context, input, this.#linear(block.output, flat));
    const gated = ggml.swiglu(context, this.#linear(block.gateUp, norm(x, block.mlpNorm)));
    return ggml.add(context, x, this.#linear(block.down, gated));
  }

  #linear({ matrix, bias }: Linear, x: Tensor): Tensor {
    const product = this.#runner.multiply(matrix, x, this.#tokens);
    return bias ? ggml.add(this.#runner.context, product, bias) : product;
  }

  #rotate(x: Tensor): Tensor {
    const { context } = this.#runner;
    const { headSize, ropeTheta, ropeScaling } = this.#model.config;
    const divisors = this.#model.ropeDivisors ?? null;
    const gain = ropeScaling?.type === 'yarn' ? ropeScaling.attentionFactor : 1;
    return ggml.rope_ext(context, x, this.#positions, divisors, headSize, ROPE_NEOX, 0, ropeTheta, 1, 0, gain, 0, 0);
  }

  /** Writes a slice's keys and values to its cache, and attends to what its tokens may see there. */
  #attend(index: number, slice: Placed, queries: Tensor, keysValues: Tensor): Tensor {
    const { context } = this.#runner;
    const { heads, kvHeads, headSize, windows } = this.#model.config;
    const { cache, tokens, offset } = slice;
    const own = (x: Tensor, count: number): Tensor => {
      const tokenBytes = count * headSize * 4;
      return ggml.view_3d(context, x, headSize, tokens, count, tokenBytes, headSize * 4, offset * tokenBytes);
    };
    const [stored, headBytes] = cache.tensor(index);
    // Views of the result, not of `stored`, so that the write comes first.
    const written = ggml.set_rows(context, stored, own(keysValues, 2 * kvHeads), slice.positions);

    const window = windows[index] ?? Infinity;
    const first = Math.max(0, cache.length + 1 - window);
    const span = cache.length + tokens - first;
    const rowBytes = bytesOf(cache.type, headSize);
    const seen = (head: number): Tensor =>
      ggml.view_3d(context, written, headSize, span, kvHeads, rowBytes, headBytes, head * headBytes + first * rowBytes);
    const mask = tokens > 1 ? this.#mask(slice, span, window) : null;
    return ggml.flash_attn_ext(context, own(queries, heads), seen(0), seen(kvHeads), mask, headSize ** -0.5, 0, 0);
  }

  /** The slice's tokens are the last of the span. Each is denied what follows it, and what has left its window. */
  #mask({ tokens, masks }: Placed, span: number, window: number): Tensor {
    if (!masks.has(window)) {
      const mask = new Uint16Array(tokens * span).fill(F16_MINUS_INFINITY);
      for (let i = 0; i < tokens; i++) {
        const end = span - tokens + i + 1;
        mask.fill(0, i * span + Math.max(0, end - window), i * span + end);
      }
      masks.set(window, this.#runner.input('f16', mask, tokens));
    }
    return masks.get(window)!;
  }

  /** By halves, so that no token is copied once for every session. */
  #join(parts: Tensor[]): Tensor {
    if (parts.length === 1) return parts[0]!;
    const half = parts.length >> 1;
    return ggml.concat(this.#runner.context, this.#join(parts.slice(0, half)), this.#join(parts.slice(half)), 2);
  }
}
