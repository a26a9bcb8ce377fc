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

/** A slice's place in a graph. */
interface Placed {
  readonly cache: KvCache;
  readonly tokens: number;
  /** Of its first token among the batch's. */
  readonly offset: number;
  /** The cache's length when the graph was built. */
  readonly from: number;
  /** The graph sees the cache's rows below this. */
  readonly to: number;
  readonly positions: Tensor;
  /** By window. */
  readonly masks: Map<number, { tensor: Tensor; values: Uint16Array }>;
}

/** Pairs value i with value i + half, as Hugging Face's weights expect. */
const ROPE_NEOX = 2;
const F16_MINUS_INFINITY = 0xfc00;
/** Decode steps that one graph can serve. */
const GRAPH_STEPS = 64;

const firstSeen = (position: number, window: number): number => Math.max(0, position + 1 - window);

/** Runs slices through their caches' blocks. It keeps its last graph, which most decode steps can use again. */
export class Forward {
  readonly #runner: Runner;
  readonly #model: LoadedBlocks;
  #graph: BatchGraph | undefined;

  constructor(runner: Runner, model: LoadedBlocks) {
    this.#runner = runner;
    this.#model = model;
  }

  /** Slices share a block's matrix products wherever their ranges overlap. */
  run(slices: readonly Slice[]): void {
    const edges = [...new Set(slices.flatMap(({ cache }) => [cache.start, cache.end]))].sort((a, b) => a - b);
    for (let i = 1; i < edges.length; i++) {
      const [start, end] = [edges[i - 1]!, edges[i]!];
      const covering = slices.filter(({ cache }) => cache.start <= start && end <= cache.end);
      if (covering.length === 0) continue;
      if (!this.#graph?.fits(covering, start, end)) {
        this.#graph = new BatchGraph(this.#runner, this.#model, covering, start, end);
      }
      this.#graph.run(covering);
    }
    for (const { cache, tokens } of slices) cache.length += tokens;
  }
}

/** The graph of one batch through a range of blocks. */
class BatchGraph {
  readonly #runner: Runner;
  readonly #model: LoadedBlocks;
  readonly #start: number;
  readonly #end: number;
  readonly #version: number;
  readonly #tokens: number;
  readonly #values: { hidden: Float32Array; positions: Int32Array };
  readonly #positions: Tensor;
  readonly #slices: Placed[];
  readonly #output: Tensor;

  constructor(runner: Runner, model: LoadedBlocks, slices: readonly Slice[], start: number, end: number) {
    runner.reset();
    this.#runner = runner;
    this.#model = model;
    this.#start = start;
    this.#end = end;
    this.#version = runner.version;
    this.#tokens = slices.reduce((sum, { tokens }) => sum + tokens, 0);
    const hidden = new Float32Array(this.#tokens * model.config.hiddenSize);
    const positions = new Int32Array(this.#tokens);
    this.#values = { hidden, positions };
    this.#positions = runner.input('i32', positions);
    let next = 0;
    this.#slices = slices.map(({ cache, tokens }) => {
      const [offset, from] = [next, cache.length];
      next += tokens;
      // Only the CPU's kernel for one token skips a masked row unread. Any other would let its NaN through.
      const to = tokens === 1 && runner.isCpu ? Math.min(from + GRAPH_STEPS, cache.capacity) : from + tokens;
      const own = runner.input('i32', positions.subarray(offset, next));
      return { cache, tokens, offset, from, to, positions: own, masks: new Map() };
    });
    let x = runner.input('f32', hidden, this.#tokens);
    for (let index = start; index < end; index++) x = this.#block(index, x);
    runner.build(x, graphTensors(end - start, slices.length));
    this.#output = x;
  }

  fits(slices: readonly Slice[], start: number, end: number): boolean {
    if (this.#version !== this.#runner.version || start !== this.#start || end !== this.#end) return false;
    const isIn = ({ cache, tokens }: Slice, { from, to, ...placed }: Placed): boolean =>
      cache === placed.cache && tokens === placed.tokens && from <= cache.length && cache.length + tokens <= to;
    return slices.length === this.#slices.length && slices.every((slice, i) => isIn(slice, this.#slices[i]!));
  }

  /** The slices must fit. */
  run(slices: readonly Slice[]): void {
    const { hiddenSize } = this.#model.config;
    const { hidden, positions } = this.#values;
    this.#slices.forEach(({ cache, tokens, offset, from, to, masks }, index) => {
      hidden.set(slices[index]!.hidden, offset * hiddenSize);
      for (let i = 0; i < tokens; i++) positions[offset + i] = cache.length + i;
      // Each token is denied what follows it, and what has left its window.
      for (const [window, { values }] of masks) {
        const first = firstSeen(from, window);
        values.fill(F16_MINUS_INFINITY);
        for (let i = 0; i < tokens; i++) {
          const [row, position] = [i * (to - first) - first, cache.length + i];
          values.fill(0, row + firstSeen(position, window), row + position + 1);
        }
      }
    });
    this.#runner.compute();
    this.#slices.forEach(({ offset }, i) => this.#runner.read(this.#output, offset * hiddenSize, slices[i]!.hidden));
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
    const { cache, tokens, offset, from, to } = slice;
    const own = (x: Tensor, count: number): Tensor => {
      const tokenBytes = count * headSize * 4;
      return ggml.view_3d(context, x, headSize, tokens, count, tokenBytes, headSize * 4, offset * tokenBytes);
    };
    const [stored, headBytes] = cache.tensor(index);
    // Views of the result, not of `stored`, so that the write comes first.
    const written = ggml.set_rows(context, stored, own(keysValues, 2 * kvHeads), slice.positions);

    const window = windows[index] ?? Infinity;
    const first = firstSeen(from, window);
    const span = to - first;
    const rowBytes = bytesOf(cache.type, headSize);
    const seen = (head: number): Tensor =>
      ggml.view_3d(context, written, headSize, span, kvHeads, rowBytes, headBytes, head * headBytes + first * rowBytes);
    const mask = to - from > 1 ? this.#mask(slice, span, window) : null;
    return ggml.flash_attn_ext(context, own(queries, heads), seen(0), seen(kvHeads), mask, headSize ** -0.5, 0, 0);
  }

  #mask({ tokens, masks }: Placed, span: number, window: number): Tensor {
    if (!masks.has(window)) {
      const values = new Uint16Array(tokens * span);
      masks.set(window, { tensor: this.#runner.input('f16', values, tokens), values });
    }
    return masks.get(window)!.tensor;
  }

  /** By halves, so that no token is copied once for every session. */
  #join(parts: Tensor[]): Tensor {
    if (parts.length === 1) return parts[0]!;
    const half = parts.length >> 1;
    return ggml.concat(this.#runner.context, this.#join(parts.slice(0, half)), this.#join(parts.slice(half)), 2);
  }
}
