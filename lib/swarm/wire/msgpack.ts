import { decode, Encoder, ExtData, ExtensionCodec } from '@msgpack/msgpack';
import { messageOf, SepalError, show } from '../../errors.js';
import { badMessage, concat } from './protobuf.js';

/** A route of a hundred nodes takes about a tenth of this. */
export const MAX_MSGPACK_BYTES = 256 * 1024;
/** An extension and the array in it are two levels. hivemind's messages have about ten. */
const MAX_DEPTH = 32;

export const TUPLE = 0x40;
export const DICTIONARY = 0x50;
const DESCRIPTOR = 0x51;
/** hivemind's extensions, which each hold more msgpack. */
const EXTENSIONS = [TUPLE, DICTIONARY, DESCRIPTOR];

const extensionCodec = new ExtensionCodec();
for (const type of EXTENSIONS) {
  extensionCodec.register({ type, encode: () => null, decode: (bytes) => decode(bytes, { extensionCodec }) });
}

const encoder = new Encoder({ ignoreUndefined: true });

export const pack = (value: unknown): Uint8Array => encoder.encode(value);

/** Python reads these as a tuple and a BatchTensorDescriptor. Here they come back as an array and a map. */
export const tuple = (...items: unknown[]): ExtData => new ExtData(TUPLE, pack(items));
export const descriptor = (fields: object): ExtData => new ExtData(DESCRIPTOR, pack(fields));

// The library writes a whole number as an integer, unless all of a message's are floats. A message that needs both
// kinds is put together from packed parts.
const floatEncoder = new Encoder({ forceIntegerToFloat: true });
const header = (type: number, count: number): Uint8Array => Uint8Array.of(type, count >> 8, count & 255);

export const packFloat = (value: number): Uint8Array => floatEncoder.encode(value);
export const packList = (...items: Uint8Array[]): Uint8Array => concat([header(0xdc, items.length), ...items]);
export const packExtension = (type: number, content: Uint8Array): Uint8Array => pack(new ExtData(type, content));

export function packMap(fields: Record<string, Uint8Array>): Uint8Array {
  const entries = Object.entries(fields);
  return concat([header(0xde, entries.length), ...entries.flatMap(([key, value]) => [pack(key), value])]);
}

/** What follows a type byte: a count in `countBytes`, or a fixed one, and then that many units. */
type Layout = readonly [unit: 'byte' | 'extension' | 'item' | 'pair', countBytes: number, count?: number];

const counted = (unit: Layout[0], ...widths: number[]): Layout[] => widths.map((width) => [unit, width]);
const fixed = (unit: Layout[0], ...counts: number[]): Layout[] => counts.map((count) => [unit, 0, count]);
const upTo = (length: number): number[] => Array.from({ length }, (_, i) => i);

/** From 0x80 to 0xdf. The other type bytes are small integers. */
const LAYOUTS = [
  fixed('pair', ...upTo(16)),
  fixed('item', ...upTo(16)),
  fixed('byte', ...upTo(32)), // str
  fixed('byte', 0, 0, 0, 0), // nil, unused, false, true
  counted('byte', 1, 2, 4), // bin
  counted('extension', 1, 2, 4),
  fixed('byte', 4, 8, 1, 2, 4, 8, 1, 2, 4, 8), // float, uint, int
  fixed('extension', 1, 2, 4, 8, 16),
  counted('byte', 1, 2, 4), // str
  counted('item', 2, 4),
  counted('pair', 2, 4),
].flat();

/**
 * Returns where the value at `at` ends. The library has no depth limit and allocates each array at its declared
 * length, so a few kilobytes could take gigabytes. After this walk, everything declared is known to be there.
 */
function skipValue(bytes: Uint8Array, at: number, end: number, depth: number): number {
  if (depth > MAX_DEPTH) throw new Error(`it is nested more than ${MAX_DEPTH} deep`);
  if (at >= end) throw new Error('it ends early');
  const type = bytes[at++]!;
  if (type < 0x80 || type > 0xdf) return at;
  const [unit, countBytes, fixedCount = 0] = LAYOUTS[type - 0x80]!;
  let count = fixedCount;
  for (let i = 0; i < countBytes; i++) count = count * 256 + (bytes[at++] ?? 0);
  if (unit === 'extension') at++;
  if (at + count > end) throw new Error('it ends early');
  if (unit === 'item' || unit === 'pair') {
    for (let left = unit === 'pair' ? 2 * count : count; left > 0; left--) at = skipValue(bytes, at, end, depth + 1);
    return at;
  }
  if (unit === 'extension' && EXTENSIONS.includes(bytes[at - 1]!)) {
    skipValue(bytes, at, at + count, depth + 1);
  }
  return at + count;
}

/** Decodes the value called `name`, from a peer. */
export function unpack(name: string, bytes: Uint8Array): unknown {
  if (bytes.length > MAX_MSGPACK_BYTES) {
    const message = `The ${name} has ${bytes.length} bytes, over the limit of ${MAX_MSGPACK_BYTES}`;
    throw new SepalError('PAYLOAD_TOO_LARGE', message);
  }
  try {
    skipValue(bytes, 0, bytes.length, 0);
    return decode(bytes, { extensionCodec });
  } catch (error) {
    throw badMessage(`The ${name} is not valid msgpack: ${messageOf(error)}`);
  }
}

export function unpackMap(name: string, bytes: Uint8Array): Record<string, unknown> {
  const value = unpack(name, bytes);
  if (value === null || Object.getPrototypeOf(value) !== Object.prototype) {
    throw badMessage(`The ${name} must be a map, not ${show(value)}`);
  }
  return value as Record<string, unknown>;
}
