import { invalid, SepalError, show } from '../../errors.js';
import { allocate, badMessage, NO_BYTES } from '../../swarm/wire/protobuf.js';

/** Row-major and little-endian, as every platform that Sepal runs on is. Unchecked until it is converted. */
export interface Tensor {
  readonly buffer: Uint8Array;
  readonly size: readonly number[];
  readonly dtype: string;
  readonly compression: number;
}

export type FloatType = 'float32' | 'float16' | 'bfloat16';

/** What a step sends for the deep prompts and `hypo_ids` that it does not have. */
export const NO_PROMPTS: Tensor = { buffer: NO_BYTES, size: [0], dtype: 'float32', compression: 0 };
export const NO_HYPO_IDS: Tensor = { ...NO_PROMPTS, dtype: 'int64' };

const COMPRESSIONS = ['NONE', 'MEANSTD_16BIT', 'FLOAT16', 'QUANTILE_8BIT', 'UNIFORM_8BIT', 'BLOCKWISE_8BIT'];

/** The bytes for each element. hivemind's older layout stores bfloat16 as float32. */
const FLOAT_WIDTHS = { float32: [4], float16: [2], bfloat16: [2, 4] };
const INTEGER_WIDTHS = { int64: [8] };

const countOf = (size: readonly number[]): number => size.reduce((count, length) => count * length, 1);
const bytesOf = (view: ArrayBufferView): Uint8Array => new Uint8Array(view.buffer, view.byteOffset, view.byteLength);

export const isPlaceholder = (tensor: Tensor): boolean => tensor.size.includes(0);

/** Checks a tensor's size against its buffer, before anything is allocated, and returns the bytes per element. */
function widthOf({ buffer, size, dtype, compression }: Tensor, widths: Record<string, number[]>): number {
  if (compression !== 0) {
    const name = COMPRESSIONS[compression] ?? compression;
    throw new SepalError('UNSUPPORTED_TENSOR', `Tensor compression ${name} is not supported; send NONE`);
  }
  if (!Object.hasOwn(widths, dtype)) {
    const expected = Object.keys(widths).join(' or ');
    throw new SepalError('UNSUPPORTED_TENSOR', `This tensor's dtype must be ${expected}, not ${show(dtype)}`);
  }
  const count = countOf(size);
  const width = widths[dtype]!.find((bytes) => bytes * count === buffer.length);
  if (width) return width;
  const needed = count * widths[dtype]![0]!;
  throw badMessage(`A ${dtype} tensor of size [${size.join(', ')}] needs ${needed} bytes, not ${buffer.length}`);
}

function fromHalf(half: number): number {
  const exponent = (half >> 10) & 31;
  const fraction = half & 1023;
  let magnitude = fraction === 0 ? Infinity : NaN;
  if (exponent === 0) magnitude = fraction / 2 ** 24;
  else if (exponent < 31) magnitude = ((1024 + fraction) * (1 << exponent)) / 2 ** 25;
  return half & 0x8000 ? -magnitude : magnitude;
}

/** Drops the low bits and rounds to the nearest, ties to even, as PyTorch does. */
const roundShift = (bits: number, shift: number): number =>
  (bits + (1 << (shift - 1)) - 1 + ((bits >>> shift) & 1)) >>> shift;

const INFINITY_BITS = 0x7f80_0000;

/** These two take the bits of a float32 that is not negative. */
const NARROW = {
  bfloat16: (bits: number): number => (bits > INFINITY_BITS ? 0x7fc0 : roundShift(bits, 16)),
  float16(this: void, bits: number): number {
    if (bits > INFINITY_BITS) return 0x7e00;
    const exponent = (bits >>> 23) - 112;
    if (exponent > 0) return Math.min(0x7c00, roundShift(bits - (112 << 23), 13));
    return exponent < -10 ? 0 : roundShift((bits & 0x7f_ffff) | 0x80_0000, 14 - exponent);
  },
};

/** Always a copy that owns its buffer: a protobuf field is not aligned, and the result may be moved to a thread. */
export function toFloat32(tensor: Tensor): Float32Array<ArrayBuffer> {
  const width = widthOf(tensor, FLOAT_WIDTHS);
  const { buffer, dtype } = tensor;
  const count = buffer.length / width;
  const bytes = allocate(4 * count);
  const values = new Float32Array(bytes.buffer, 0, count);
  if (width === 4) bytes.set(buffer);
  else if (dtype === 'float16') {
    for (let i = 0; i < count; i++) values[i] = fromHalf(buffer[2 * i]! | (buffer[2 * i + 1]! << 8));
  } else {
    const bits = new Uint32Array(bytes.buffer, 0, count);
    for (let i = 0; i < count; i++) bits[i] = (buffer[2 * i]! << 16) | (buffer[2 * i + 1]! << 24);
  }
  return values;
}

/** A float32 tensor is a view of `values`, so encode it before they change. */
export function fromFloat32(values: Float32Array, size: readonly number[], dtype: FloatType = 'float32'): Tensor {
  if (countOf(size) !== values.length) throw invalid('size', `the shape of ${values.length} values`, size);
  if (dtype === 'float32') return { buffer: bytesOf(values), size, dtype, compression: 0 };
  const narrow = NARROW[dtype];
  const bits = new Uint32Array(values.buffer, values.byteOffset, values.length);
  const halves = new Uint16Array(values.length);
  for (let i = 0; i < halves.length; i++) halves[i] = ((bits[i]! >>> 16) & 0x8000) | narrow(bits[i]! & 0x7fff_ffff);
  return { buffer: bytesOf(halves), size, dtype, compression: 0 };
}

export function toInt64(tensor: Tensor): BigInt64Array {
  widthOf(tensor, INTEGER_WIDTHS);
  return new BigInt64Array(new Uint8Array(tensor.buffer).buffer);
}

export function fromInt64(values: BigInt64Array): Tensor {
  return { buffer: bytesOf(values), size: [values.length], dtype: 'int64', compression: 0 };
}
