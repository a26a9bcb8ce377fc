// GGUF headers, read and built by ggml's own code.
import { type Gguf, type Scalar, type Tensor, type Value, VALUE_TYPES, type ValueType } from '../gguf/types.js';
import { base, ggml, readShape, withContext } from './ggml.js';
import { bind, koffi, type Pointer } from './library.js';

export type Header = Pointer<'gguf'>;

export const gguf = bind(base, 'gguf_', {
  init_empty: ' > gguf',
  free: 'gguf > void',
  get_data_offset: 'gguf > size_t',
  get_n_kv: 'gguf > int64',
  get_key: 'gguf int64 > str',
  get_kv_type: 'gguf int64 > int',
  get_arr_type: 'gguf int64 > int',
  get_arr_n: 'gguf int64 > size_t',
  get_arr_data: 'gguf int64 > address',
  get_arr_str: 'gguf int64 size_t > str',
  get_val_data: 'gguf int64 > address',
  get_val_str: 'gguf int64 > str',
  get_n_tensors: 'gguf > int64',
  get_tensor_name: 'gguf int64 > str',
  get_tensor_ne: 'gguf int64 > address',
  get_tensor_type: 'gguf int64 > int',
  get_tensor_offset: 'gguf int64 > size_t',
  get_tensor_size: 'gguf int64 > size_t',
  set_arr_data: 'gguf str int data size_t > void',
  add_tensor: 'gguf tensor > void',
});

const C_TYPES: Record<ValueType, string> = {
  u8: 'uint8',
  i8: 'int8',
  u16: 'uint16',
  i16: 'int16',
  u32: 'uint32',
  i32: 'int32',
  u64: 'uint64',
  i64: 'int64',
  f32: 'float',
  f64: 'double',
  bool: 'bool',
  str: 'str',
};

const ReadParams = koffi.struct({ no_alloc: 'bool', ctx: 'void *' });
const Reader = koffi.pointer(koffi.proto('size_t', ['void *', 'void *', 'uint64', 'size_t']));
const initFromReader = base.func('gguf_init_from_callback', 'void *', [
  Reader,
  'void *',
  'size_t',
  'uint64',
  ReadParams,
]);
const initFromBuffer = base.func('gguf_init_from_buffer', 'void *', ['void *', 'size_t', ReadParams]);
const setStrings = base.func('gguf_set_arr_str', 'void', ['void *', 'str', koffi.pointer('str'), 'size_t']);

/** For a header that has been checked. */
export const parseHeader = (bytes: Uint8Array): Header | null =>
  initFromBuffer(bytes, bytes.length, { no_alloc: true, ctx: null }) as Header | null;

/** `start` is the first bytes of a file. Null if the header is malformed, and 'short' if it goes on past them. */
export function parseStart(start: Uint8Array, fileBytes: number): Header | null | 'short' {
  let isShort = false;
  const read = (_: unknown, output: bigint, offset: number, length: number): number => {
    const part = start.subarray(Number(offset), Number(offset) + Number(length));
    isShort ||= part.length < length;
    if (part.length > 0) koffi.encode(output, 'uint8', part, part.length);
    return part.length;
  };
  const header = initFromReader(read, null, 0, fileBytes, { no_alloc: true, ctx: null }) as Header | null;
  return header ?? (isShort ? 'short' : null);
}

const toScalar = (value: number | bigint | boolean): Scalar =>
  typeof value === 'boolean' || Math.abs(Number(value)) <= Number.MAX_SAFE_INTEGER
    ? typeof value === 'bigint'
      ? Number(value)
      : value
    : String(value);

const fromScalar = (type: ValueType, value: Scalar): Scalar | bigint =>
  type === 'u64' || type === 'i64' ? BigInt(value) : type === 'str' || type === 'bool' ? value : Number(value);

/** Lists are left out where `skips` says so. */
export function readKeys(header: Header, skips: (key: string) => boolean): Record<string, Value> {
  const entries: [string, Value][] = [];
  for (let id = 0; id < gguf.get_n_kv(header); id++) {
    const key = gguf.get_key(header, id);
    const isList = VALUE_TYPES[gguf.get_kv_type(header, id)] === 'array';
    if (isList && skips(key)) continue;
    const type = VALUE_TYPES[(isList ? gguf.get_arr_type : gguf.get_kv_type)(header, id)] as ValueType;
    const read = (index: number): Scalar => {
      if (type === 'str') return isList ? gguf.get_arr_str(header, id, index) : gguf.get_val_str(header, id);
      const data = (isList ? gguf.get_arr_data : gguf.get_val_data)(header, id);
      return toScalar(koffi.decode(data, index * koffi.sizeof(C_TYPES[type]), C_TYPES[type]) as number);
    };
    const value = isList ? Array.from({ length: gguf.get_arr_n(header, id) }, (_, index) => read(index)) : read(0);
    entries.push([key, { type, value }]);
  }
  return Object.fromEntries(entries);
}

export function readTensors(header: Header, file: string): Tensor[] {
  return Array.from({ length: gguf.get_n_tensors(header) }, (_, id) => {
    const [name, type] = [gguf.get_tensor_name(header, id), gguf.get_tensor_type(header, id)];
    const bytes = Number(gguf.get_tensor_size(header, id));
    const offset = gguf.get_data_offset(header) + Number(gguf.get_tensor_offset(header, id));
    const shape = readShape(gguf.get_tensor_ne(header, id));
    return { name, type, shape, bytes, stored: { name, type, file, offset, bytes } };
  });
}

function setKey(header: Header, key: string, { type, value }: Value): void {
  const cType = C_TYPES[type];
  if (typeof value !== 'object') {
    base.func(`gguf_set_val_${type}`, 'void', ['void *', 'str', cType])(header, key, fromScalar(type, value));
  } else if (type === 'str') setStrings(header, key, value, value.length);
  else {
    const size = koffi.sizeof(cType);
    const data = Buffer.alloc(size * (value.length + 1));
    value.forEach((each, index) => koffi.encode(data, index * size, cType, fromScalar(type, each)));
    gguf.set_arr_data(header, key, VALUE_TYPES.indexOf(type), data, value.length);
  }
}

/** libllama takes only each tensor's name and type from the header, and works out its shape from the keys. */
export function withHeader<Result>({ keys, tensors }: Gguf, work: (header: Header) => Result): Result {
  const header = gguf.init_empty();
  try {
    for (const [key, value] of Object.entries(keys)) setKey(header, key, value);
    withContext(tensors.length, (context) => {
      for (const { name, type, shape } of tensors) {
        const [a = 1, b = 1, c = 1, d = 1] = shape;
        gguf.add_tensor(header, ggml.set_name(ggml.new_tensor_4d(context, type, a, b, c, d), name));
      }
    });
    return work(header);
  } finally {
    gguf.free(header);
  }
}
