import { show } from '../../errors.js';
import { MB } from '../../limits.js';
import { broken, isObject, parseObject, refuseLfsPointer, unsupported } from './files.js';
import { elements } from './layout.js';

/** About 100 bytes describe a tensor, so this is room for over 100,000 of them. */
export const MAX_HEADER_BYTES = 16 * MB;

export const DTYPE_BYTES = { F32: 4, F16: 2, BF16: 2 } as const;

export type Dtype = keyof typeof DTYPE_BYTES;

export const isFloatType = (dtype: string): dtype is Dtype => Object.hasOwn(DTYPE_BYTES, dtype);

interface StoredTensor {
  readonly dtype: string;
  readonly shape: readonly number[];
  /** From the start of the file. */
  readonly offset: number;
  readonly bytes: number;
}

export type Header = ReadonlyMap<string, StoredTensor>;

/** The header's length in bytes, given the file's first bytes. */
export function headerLength(path: string, start: Buffer, fileBytes: number): number {
  const text = start.toString('latin1');
  refuseLfsPointer(path, text);
  if (text.startsWith('GGUF')) throw unsupported(path, 'is a GGUF file. Give the file itself as the model');
  if (start.length < 8) throw broken(path, `is truncated: it has ${fileBytes} bytes`);
  const length = start.readBigUInt64LE();
  if (length > MAX_HEADER_BYTES) {
    throw broken(
      path,
      `is not a safetensors file, or its header is above ${MAX_HEADER_BYTES / MB} MB. It starts with ${show(text)}`,
    );
  }
  if (8 + Number(length) > fileBytes) throw broken(path, `is truncated: its ${fileBytes} bytes end inside the header`);
  return Number(length);
}

const isSizes = (value: unknown): value is number[] =>
  Array.isArray(value) && value.every((size) => Number.isSafeInteger(size) && size >= 0);

/** Checks that the tensors cover the rest of the file exactly, as the format demands. */
export function parseHeader(path: string, header: Buffer, fileBytes: number): Header {
  const dataOffset = 8 + header.length;
  const tensors = new Map<string, StoredTensor>();
  for (const [name, entry] of Object.entries(parseObject(`The header of ${path}`, header.toString()))) {
    if (name === '__metadata__') continue;
    const { dtype, shape, data_offsets: span } = isObject(entry) ? entry : {};
    if (typeof dtype !== 'string' || !isSizes(shape) || !isSizes(span) || span.length !== 2 || span[0]! > span[1]!) {
      throw broken(path, `has a malformed entry for ${show(name)}`);
    }
    const bytes = span[1]! - span[0]!;
    if (isFloatType(dtype) && bytes !== elements(shape) * DTYPE_BYTES[dtype]) {
      throw broken(
        path,
        `gives ${show(name)} ${bytes} bytes, which does not fit ${dtype} values of shape ${show(shape)}`,
      );
    }
    tensors.set(name, { dtype, shape, offset: dataOffset + span[0]!, bytes });
  }

  let end = dataOffset;
  for (const [name, { offset, bytes }] of [...tensors].sort(
    ([, a], [, b]) => a.offset - b.offset || a.bytes - b.bytes,
  )) {
    if (offset !== end) throw broken(path, `has a gap or an overlap before ${show(name)}`);
    end += bytes;
  }
  if (end > fileBytes) throw broken(path, `is truncated: it has ${fileBytes} of ${end} bytes`);
  if (end < fileBytes) throw broken(path, `has ${fileBytes - end} stray bytes after its last tensor`);
  return tensors;
}

/** Everything before the values of `tensors`, which follow in the order given. */
export function encodeHeader(tensors: readonly { name: string; dtype: Dtype; shape: readonly number[] }[]): Buffer {
  let end = 0;
  const entries = tensors.map(({ name, dtype, shape }) => {
    const span = [end, (end += elements(shape) * DTYPE_BYTES[dtype])];
    return [name, { dtype, shape, data_offsets: span }];
  });
  const json = JSON.stringify({ __metadata__: { format: 'pt' }, ...Object.fromEntries(entries) });
  const header = Buffer.alloc(8 + Math.ceil(Buffer.byteLength(json) / 8) * 8, ' ');
  header.writeBigUInt64LE(BigInt(header.length - 8));
  header.write(json, 8);
  return header;
}
