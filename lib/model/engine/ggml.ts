// A wrong shape or pointer given to any of these ends the process. On a worker, import and call them only under its Guard.
import { SepalError } from '../../errors.js';
import { bind, koffi, libraries, openLibrary, PACKAGE, type Pointer } from './library.js';

export type TensorPointer = Pointer<'tensor'>;
export type BufferType = Pointer<'bufferType'>;

export const base = openLibrary(/^(lib)?ggml-base\.(so|dylib|dll)$/);

export const ggml = bind(base, 'ggml_', {
  version: ' > str',
  free: 'context > void',
  set_no_alloc: 'context bool > void',
  tensor_overhead: ' > size_t',
  graph_overhead: ' > size_t',
  threadpool_params_init: 'data int > void',

  blck_size: 'int > int64',
  row_size: 'int int64 > size_t',
  get_type_traits: 'int > address',
  quantize_chunk: 'int data data int64 int64 int64 data > size_t',
  validate_row_data: 'int data size_t > bool',

  new_tensor_3d: 'context int int64 int64 int64 > tensor',
  new_tensor_4d: 'context int int64 int64 int64 int64 > tensor',
  set_name: 'tensor str > tensor',
  get_name: 'tensor > str',
  op_desc: 'tensor > str',
  nbytes: 'tensor > size_t',
  mul_mat: 'context tensor tensor > tensor',
  mul_mat_id: 'context tensor tensor tensor > tensor',
  new_graph: 'context > graph',
  build_forward_expand: 'graph tensor > void',

  backend_dev_name: 'device > str',
  backend_dev_description: 'device > str',
  backend_dev_type: 'device > int',
  backend_dev_memory: 'device data data > void',
  backend_dev_init: 'device data > backend?',
  backend_dev_backend_reg: 'device > registry',
  backend_dev_buffer_type: 'device > bufferType',
  backend_dev_supports_op: 'device tensor > bool',
  backend_reg_get_proc_address: 'registry str > address',
  backend_graph_compute: 'backend graph > int',
  backend_free: 'backend > void',

  backend_buft_alloc_buffer: 'bufferType size_t > buffer?',
  backend_alloc_ctx_tensors_from_buft: 'context bufferType > buffer?',
  backend_buffer_get_base: 'buffer > address',
  backend_buffer_get_size: 'buffer > size_t',
  backend_buffer_is_host: 'buffer > bool',
  backend_buffer_clear: 'buffer int > void',
  backend_buffer_free: 'buffer > void',
  backend_tensor_set: 'tensor data size_t size_t > void',
  backend_tensor_get: 'tensor data size_t size_t > void',
});

/** Nothing checks a foreign signature or structure, so another version could corrupt memory in silence. */
const GGML_VERSION = '0.23.0';

if (ggml.version() !== GGML_VERSION) {
  const message = `${PACKAGE} ${libraries.version} holds ggml ${ggml.version()}, but Sepal needs ${GGML_VERSION}`;
  throw new SepalError('ENGINE_UNAVAILABLE', message);
}

export const Type = { F32: 0, F16: 1, I32: 26 } as const;

/** Offsets in `struct ggml_tensor`. */
export const Field = { BUFFER: 8, SHAPE: 16, FLAGS: 148, SOURCE: 152, NAME: 256 } as const;

export const bufferOf = (tensor: TensorPointer): Pointer<'buffer'> =>
  koffi.decode(tensor, Field.BUFFER, 'void *') as Pointer<'buffer'>;

/** Always four sizes. */
export const readShape = (address: bigint): number[] =>
  Array.from(koffi.decode(address, 'int64', 4) as BigInt64Array, Number);

const init = base.func('ggml_init', 'void *', [koffi.struct({ bytes: 'size_t', memory: 'void *', noAlloc: 'bool' })]);

/** Room for this many tensors' descriptions and one graph of them. Their values live in buffers. */
export function newContext(tensors: number): Pointer<'context'> {
  const bytes = tensors * ggml.tensor_overhead() + ggml.graph_overhead();
  return init({ bytes, memory: null, noAlloc: true }) as Pointer<'context'>;
}

export function withContext<Result>(tensors: number, work: (context: Pointer<'context'>) => Result): Result {
  const context = newContext(tensors);
  try {
    return work(context);
  } finally {
    ggml.free(context);
  }
}

/** Of `to_float` in `struct ggml_type_traits`. */
const TO_FLOAT_OFFSET = 40;
const ToFloat = koffi.proto('void', ['void *', 'void *', 'int64']);

/** Turns stored values of any type into f32. `stored` must hold as many as `target`. */
export function widen(type: number, stored: Uint8Array, target: Float32Array): void {
  if (type === Type.F32) return new Uint8Array(target.buffer, target.byteOffset, target.byteLength).set(stored);
  const toFloat = koffi.decode(ggml.get_type_traits(type), TO_FLOAT_OFFSET, 'void *') as bigint | null;
  if (!toFloat) throw new SepalError('UNSUPPORTED_MODEL', `Values of ggml's type ${type} cannot be weights`);
  koffi.call(toFloat, ToFloat, stored, target, target.length);
}

export const outOfMemory = (what: string): SepalError =>
  new SepalError('OUT_OF_MEMORY', `There is no memory for ${what}`);
