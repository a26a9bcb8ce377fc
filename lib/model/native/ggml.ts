// A wrong shape or pointer given to any of these ends the process. On a worker, import and call them only under its Guard.
import { SepalError } from '../../errors.js';
import type { ValueType } from '../sizes.js';
import { bind, koffi, openLibrary, type Pointer } from './library.js';

export type Context = Pointer<'context'>;
export type Tensor = Pointer<'tensor'>;
export type Graph = Pointer<'graph'>;
export type NativeBuffer = Pointer<'buffer'>;
export type BufferType = Pointer<'bufferType'>;

export const base = openLibrary(/^(lib)?ggml-base\.(so|dylib|dll)$/);

export const ggml = bind(base, 'ggml_', {
  version: ' > str',
  log_set: 'address data > void',
  free: 'context > void',
  reset: 'context > void',
  set_no_alloc: 'context bool > void',
  tensor_overhead: ' > size_t',
  graph_overhead_custom: 'size_t bool > size_t',
  threadpool_params_init: 'data int > void',

  bf16_to_fp32_row: 'data data int64 > void',
  fp16_to_fp32_row: 'data data int64 > void',
  quantize_chunk: 'int data data int64 int64 int64 data > size_t',

  new_tensor_3d: 'context int int64 int64 int64 > tensor',
  set_input: 'tensor > void',
  set_output: 'tensor > void',
  view_3d: 'context tensor int64 int64 int64 size_t size_t size_t > tensor',
  reshape_2d: 'context tensor int64 int64 > tensor',
  reshape_3d: 'context tensor int64 int64 int64 > tensor',
  concat: 'context tensor tensor int > tensor',
  add: 'context tensor tensor > tensor',
  mul: 'context tensor tensor > tensor',
  mul_mat: 'context tensor tensor > tensor',
  rms_norm: 'context tensor float > tensor',
  swiglu: 'context tensor > tensor',
  set_rows: 'context tensor tensor tensor > tensor',
  rope_ext: 'context tensor tensor tensor? int int int float float float float float float > tensor',
  flash_attn_ext: 'context tensor tensor tensor tensor? float float float > tensor',
  op_desc: 'tensor > str',

  new_graph_custom: 'context size_t bool > graph',
  build_forward_expand: 'graph tensor > void',
  graph_n_nodes: 'graph > int',
  graph_node: 'graph int > tensor',
  gallocr_new: 'bufferType > allocator',
  gallocr_reserve: 'allocator graph > bool',
  gallocr_alloc_graph: 'allocator graph > bool',
  gallocr_free: 'allocator > void',

  backend_dev_name: 'device > str',
  backend_dev_description: 'device > str',
  backend_dev_memory: 'device data data > void',
  backend_dev_init: 'device data > backend?',
  backend_dev_backend_reg: 'device > registry',
  backend_dev_buffer_type: 'device > bufferType',
  backend_dev_supports_op: 'device tensor > bool',
  backend_reg_get_proc_address: 'registry str > address',
  backend_graph_compute: 'backend graph > int',
  backend_free: 'backend > void',

  backend_buft_name: 'bufferType > str',
  backend_buft_alloc_buffer: 'bufferType size_t > buffer?',
  backend_alloc_ctx_tensors_from_buft: 'context bufferType > buffer?',
  backend_buffer_get_base: 'buffer > address',
  backend_buffer_get_size: 'buffer > size_t',
  backend_buffer_free: 'buffer > void',
  backend_tensor_alloc: 'buffer tensor address > int',
  backend_tensor_set: 'tensor data size_t size_t > void',
  backend_tensor_get: 'tensor data size_t size_t > void',
  backend_tensor_copy: 'tensor tensor > void',
});

const TYPE_IDS = { f32: 0, f16: 1, q4_0: 2, q8_0: 8, i32: 26, bf16: 30 };

export const typeId = (type: ValueType | 'i32'): number => TYPE_IDS[type];

/** The first size is the one that is contiguous in memory. */
export const newTensor = (context: Context, type: ValueType | 'i32', a: number, b = 1, c = 1): Tensor =>
  ggml.new_tensor_3d(context, TYPE_IDS[type], a, b, c);

const init = base.func('ggml_init', 'void *', [koffi.struct({ bytes: 'size_t', memory: 'void *', noAlloc: 'bool' })]);

/** Room for this many tensors' descriptions and one graph of them. Their values live in buffers. */
export function newContext(tensors: number): Context {
  const bytes = tensors * ggml.tensor_overhead() + ggml.graph_overhead_custom(tensors, false);
  return init({ bytes, memory: null, noAlloc: true }) as Context;
}

export const outOfMemory = (what: string): SepalError =>
  new SepalError('OUT_OF_MEMORY', `There is no memory for ${what}`);
