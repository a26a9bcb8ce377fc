import { SepalError } from '../../errors.js';
import type { ValueType } from '../sizes.js';
import {
  type BufferType,
  type Context,
  ggml,
  type Graph,
  type NativeBuffer,
  newTensor,
  outOfMemory,
  type Tensor,
} from './ggml.js';
import type { Pointer } from './library.js';

/** What an Engine lends to its thread. */
export interface EngineHandles {
  readonly backend: Pointer<'backend'>;
  readonly memory: BufferType;
  /** Undefined on the CPU. */
  readonly gpu: Pointer<'device'> | undefined;
  readonly context: Context;
  readonly allocator: Pointer<'allocator'>;
  /** In shared memory: each buffer that the thread has allocated and not freed, or zero. */
  readonly buffers: BigUint64Array;
  readonly guard: Int32Array;
}

export interface Matrix {
  readonly tensor: Tensor;
  readonly type: ValueType;
  readonly rows: number;
  readonly columns: number;
}

/** Up to these sizes, the CPU's f32 dot product is faster than its tiled kernel, which pays more for each result. */
const MAX_DOT_COLUMNS = 2048;
const MAX_DOT_TOKENS = 32;

export interface HeldBuffer {
  readonly buffer: NativeBuffer;
  readonly base: bigint;
  readonly slot: number;
}

/** A computing thread's use of its Engine: one graph at a time, and buffers that outlive graphs. */
export class Runner {
  readonly context: Context;
  readonly #handles: EngineHandles;
  readonly #inputs: [Tensor, ArrayBufferView][] = [];
  readonly #freeSlots: number[] = [];
  #graph: Graph | undefined;
  #version = 0;
  #usedSlots = 0;

  constructor(handles: EngineHandles) {
    this.#handles = handles;
    this.context = handles.context;
  }

  get isCpu(): boolean {
    return !this.#handles.gpu;
  }

  /** A graph that was built may run again until this changes. */
  get version(): number {
    return this.#version;
  }

  /** Forgets every tensor that was made in the context. */
  reset(): void {
    ggml.reset(this.context);
    this.#inputs.length = 0;
    this.#graph = undefined;
    this.#version++;
  }

  /** `values` must be of `type` and divide into `rows`. They are read each time the graph runs. */
  input(type: 'f32' | 'f16' | 'i32', values: Float32Array | Uint16Array | Int32Array, rows = 1): Tensor {
    const tensor = newTensor(this.context, type, values.length / rows, rows);
    ggml.set_input(tensor);
    this.#inputs.push([tensor, values]);
    return tensor;
  }

  norm(x: Tensor, scale: Tensor, epsilon: number): Tensor {
    return ggml.mul(this.context, ggml.rms_norm(this.context, x, epsilon), scale);
  }

  multiply(matrix: Matrix, x: Tensor, tokens: number): Tensor {
    const { context } = this;
    const { tensor, type, rows, columns } = matrix;
    const small = tokens > 1 && tokens <= MAX_DOT_TOKENS && columns <= MAX_DOT_COLUMNS;
    if (!small || type !== 'f32' || !this.isCpu) return ggml.mul_mat(context, tensor, x);
    // ggml tiles along the second dimension only. It still reads each weight from memory once for 16 tokens.
    const product = ggml.mul_mat(context, tensor, ggml.reshape_3d(context, x, columns, 1, tokens));
    return ggml.reshape_2d(context, product, rows, tokens);
  }

  /** Makes the graph of `output`, which has at most `tensors` tensors. */
  build(output: Tensor, tensors: number): void {
    const { allocator, gpu } = this.#handles;
    const graph = ggml.new_graph_custom(this.context, tensors, false);
    ggml.set_output(output);
    ggml.build_forward_expand(graph, output);
    // A GPU has no kernel for some shapes, and aborts if it is given one.
    for (let i = 0, nodes = gpu ? ggml.graph_n_nodes(graph) : 0; i < nodes; i++) {
      const node = ggml.graph_node(graph, i);
      if (ggml.backend_dev_supports_op(gpu!, node)) continue;
      const message = `${ggml.backend_dev_name(gpu!)} cannot run this model's ${ggml.op_desc(node)}. Use the CPU`;
      throw new SepalError('ENGINE_UNAVAILABLE', message);
    }
    if (!ggml.gallocr_reserve(allocator, graph) || !ggml.gallocr_alloc_graph(allocator, graph)) {
      throw outOfMemory("a step's intermediate values");
    }
    this.#graph = graph;
  }

  /** Runs the graph that was built since the last reset. */
  compute(): void {
    for (const [tensor, values] of this.#inputs) ggml.backend_tensor_set(tensor, values, 0, values.byteLength);
    const status = ggml.backend_graph_compute(this.#handles.backend, this.#graph!);
    if (status < 0) throw new SepalError('TASK_FAILED', `ggml failed with status ${status}`);
    if (status > 0) throw new SepalError('PROCESSOR_DIED', "The model's thread is being stopped");
  }

  /** Fills `target` from a computed f32 tensor, starting at its value number `first`. */
  read(tensor: Tensor, first: number, target: Float32Array): void {
    ggml.backend_tensor_get(tensor, target, first * 4, target.byteLength);
  }

  /** Its contents are arbitrary. */
  allocate(bytes: number, what: string): HeldBuffer {
    const { memory, buffers } = this.#handles;
    if (this.#freeSlots.length === 0 && this.#usedSlots === buffers.length) {
      throw new SepalError('BUDGET_FULL', `There is no room for ${what}: ${buffers.length} buffers are in use`);
    }
    const buffer = ggml.backend_buft_alloc_buffer(memory, bytes);
    if (!buffer) throw outOfMemory(what);
    const slot = this.#freeSlots.pop() ?? this.#usedSlots++;
    buffers[slot] = buffer;
    return { buffer, base: ggml.backend_buffer_get_base(buffer), slot };
  }

  free({ buffer, slot }: HeldBuffer): void {
    this.#handles.buffers[slot] = 0n;
    this.#freeSlots.push(slot);
    this.#version++;
    ggml.backend_buffer_free(buffer);
  }

  /** A tensor over part of a buffer. */
  place(held: HeldBuffer, offset: number, type: ValueType, a: number, b?: number, c?: number): Tensor {
    const tensor = newTensor(this.context, type, a, b, c);
    ggml.backend_tensor_alloc(held.buffer, tensor, held.base + BigInt(offset));
    return tensor;
  }
}
