import type { Transferable } from 'node:worker_threads';
import {
  isAnyArrayBuffer,
  isArrayBuffer,
  isBigIntObject,
  isDate,
  isMap,
  isNativeError,
  isProxy,
  isRegExp,
  isSet,
  isStringObject,
} from 'node:util/types';
import { type ErrorCode, messageOf, ownValue, SepalError } from '../errors.js';
import type { Parcel } from './payload.js';

/**
 * Cloning recurses, and reading takes more stack than writing, so a port can accept what the other end cannot read.
 * A worker reads about 7,000 levels.
 */
const MAX_DEPTH = 2_000;
/** For what the main thread may have to read. Its stack ends at about 1,750 levels. */
export const MAX_MAIN_DEPTH = 1_000;

/** A value that another thread is sure to be able to read. Posting it runs none of the user's code. */
export interface Sendable<Value = unknown> {
  readonly value: Value;
  /** About how many bytes a clone holds. A view counts its whole buffer, because that is what is cloned. */
  readonly bytes: number;
  /** It holds a buffer or a date of the original's, so a later change to that would show. */
  readonly isShared?: boolean;
}

const isDense = (array: unknown[], values: number): boolean => {
  if (array.length !== values) return false;
  for (let i = 0; i < values; i++) if (!(i in array)) return false;
  return true;
};

/** Rounded up to a power of two. Its digits would take far longer to count. */
function bigIntBytes(value: bigint): number {
  let bytes = 8;
  while (BigInt.asIntN(8 * bytes, value) !== value) bytes *= 2;
  return bytes;
}

/**
 * Goes through a value in the order in which it would be cloned, and copies its containers on the way, so that a
 * getter cannot give the port something other than what was checked. Buffers are not copied.
 */
export class Copier {
  /** Of everything that it has read so far, also in values that it refused. */
  bytes = 0;
  /** Its last copy holds a buffer or a date of the original's. */
  isShared = false;
  readonly #maxDepth: number;
  readonly #maxBytes: number;
  readonly #maxValues: number;
  /** The items, entries and fields that it has met. An empty object has few bytes, but takes long to clone. */
  #values = 0;
  #copies = new Map<object, unknown>();
  /** It met something that only a real clone can judge, such as an instance of a class. */
  #unsure = false;

  constructor(maxDepth: number, maxBytes: number, maxValues = Infinity) {
    this.#maxDepth = maxDepth;
    this.#maxBytes = maxBytes;
    this.#maxValues = maxValues;
  }

  get isFull(): boolean {
    return this.bytes > this.#maxBytes || this.#values > this.#maxValues;
  }

  /** Throws for a value that might not arrive. `around` levels of it are Sepal's own, and do not count. */
  copy<Value>(value: Value, around = 0, transfer?: readonly Transferable[]): Value {
    const [bytesBefore, valuesBefore] = [this.bytes, this.#values];
    const copy = this.#walk(value, around, transfer);
    if (!this.#unsure) return copy as Value;
    // This also finds what can be written but not read, such as an Error that is its own cause.
    const clone = structuredClone(value, transfer && { transfer: [...transfer] });
    this.bytes = bytesBefore;
    this.#values = valuesBefore;
    this.#walk(clone, around);
    this.isShared = false;
    return clone;
  }

  #walk(value: unknown, around: number, moved?: readonly Transferable[]): unknown {
    this.#unsure = false;
    if (this.#copies.size > 0) this.#copies = new Map();
    if (moved) for (const item of moved) if (!isArrayBuffer(item)) this.#copies.set(item, item);
    return this.#visit(value, -around);
  }

  #count(bytes: number, values = 0): void {
    this.bytes += bytes;
    this.#values += values;
    if (this.bytes > this.#maxBytes) throw new RangeError(`it holds over ${this.#maxBytes} bytes`);
    if (this.isFull) throw new RangeError(`it holds over ${this.#maxValues} values`);
  }

  /** Before the fields are read. A key is cloned anew for each object that has it. */
  #countKeys(keys: readonly string[]): void {
    this.#count(0, keys.length);
    for (const key of keys) this.#count(key.length);
  }

  /** One frame for each level, so that the main thread's stack is enough. */
  #visit(value: unknown, depth: number): unknown {
    this.#count(typeof value === 'string' ? value.length : typeof value === 'bigint' ? bigIntBytes(value) : 8);
    if (typeof value !== 'object' || value === null) {
      if (typeof value === 'function' || typeof value === 'symbol') this.#unsure = true;
      return value;
    }
    const known = this.#copies.get(value);
    if (known) return known;
    if (ArrayBuffer.isView(value)) {
      this.#countBuffer(value.buffer);
      return value;
    }
    if (depth++ === this.#maxDepth) throw new RangeError(`it is nested more than ${this.#maxDepth} levels deep`);

    let inside: unknown[] = [];
    if (isProxy(value)) this.#unsure = true;
    else if (Array.isArray(value)) {
      this.#count(0, value.length);
      inside = Object.values(value);
      if (isDense(value, inside.length)) {
        // Built by `push`, because V8 writes an array that was made with a length as it does a sparse one: slowly.
        const copy: unknown[] = [];
        this.#copies.set(value, copy);
        for (let i = 0; i < inside.length; i++) copy.push(this.#visit(inside[i], depth));
        return copy;
      }
      this.#countKeys(Object.keys(value));
      this.#unsure = true;
    } else if (isStringObject(value) || isBigIntObject(value) || isRegExp(value)) {
      // Only this is cloned. The fields of a String are its characters.
      inside = [isRegExp(value) ? value.source : value.valueOf()];
      this.#unsure = true;
    } else if ((Object.getPrototypeOf(value) ?? Object.prototype) === Object.prototype) {
      // Listed before it is copied, which takes several times as long.
      if (this.#maxValues < Infinity) this.#count(0, Object.keys(value).length);
      const copy: Record<string, unknown> = { ...value };
      const keys = Object.keys(copy);
      for (const key of keys) this.#count(key.length);
      this.#copies.set(value, copy);
      for (let i = 0; i < keys.length; i++) copy[keys[i]!] = this.#visit(copy[keys[i]!], depth);
      return copy;
    } else if (isAnyArrayBuffer(value)) {
      this.#countBuffer(value);
      return value;
    } else if (isMap(value)) {
      this.#count(0, 2 * Reflect.get(Map.prototype, 'size', value));
      const copy = new Map<unknown, unknown>();
      this.#copies.set(value, copy);
      for (const entry of Array.from(Map.prototype.entries.call(value))) {
        copy.set(this.#visit(entry[0], depth), this.#visit(entry[1], depth));
      }
      return copy;
    } else if (isSet(value)) {
      this.#count(0, Reflect.get(Set.prototype, 'size', value));
      const copy = new Set<unknown>();
      this.#copies.set(value, copy);
      for (const item of Array.from(Set.prototype.values.call(value))) copy.add(this.#visit(item, depth));
      return copy;
    } else if (isNativeError(value)) {
      // In newer versions of Node, `stack` is an accessor.
      inside = [ownValue(value, 'message'), value.stack, ownValue(value, 'cause')];
      this.#count(0, inside.length);
      this.#unsure = true;
    } else if (isDate(value)) this.isShared = true;
    else {
      this.#countKeys(Object.keys(value));
      inside = Object.values(value);
      this.#unsure = true;
    }
    this.#copies.set(value, value);
    for (let i = 0; i < inside.length; i++) this.#visit(inside[i], depth);
    return value;
  }

  #countBuffer(buffer: ArrayBufferLike): void {
    if (this.#copies.has(buffer)) return;
    this.#copies.set(buffer, buffer);
    if (!isArrayBuffer(buffer)) return; // Shared memory is not cloned.
    this.isShared = true;
    if (buffer.byteLength === 0) void new Uint8Array(buffer); // Throws if it is detached.
    this.#count(buffer.byteLength);
  }
}

export function notCloneable(what: string, cause: unknown, code: ErrorCode = 'INVALID_ARGUMENT'): SepalError {
  return new SepalError(code, `${what} cannot be sent to another thread: ${messageOf(cause)}`, { cause });
}

/** Every value of a user's passes here, or through `packError`, on its way to a port. `what` names it in the error. */
export function sendable<Value>(
  what: string,
  value: Value,
  code?: ErrorCode,
  maxBytes = Infinity,
  maxDepth = MAX_DEPTH,
): Sendable<Value> {
  if (typeof value === 'string' && value.length <= maxBytes) return { value, bytes: value.length };
  if (value === undefined || typeof value === 'number') return { value, bytes: 8 };
  const copier = new Copier(maxDepth, maxBytes);
  try {
    return { value: copier.copy(value), bytes: copier.bytes, isShared: copier.isShared };
  } catch (error) {
    if (!copier.isFull) throw notCloneable(what, error, code);
    const message = `${what} of ${copier.bytes} bytes or more is over maxPayloadBytes (${maxBytes})`;
    throw new SepalError('PAYLOAD_TOO_LARGE', message);
  }
}

/** As `sendable`, for a value that is posted later, perhaps to the main thread. No change to the original reaches it. */
export function toParcel(what: string, original: unknown, maxBytes = Infinity): Parcel {
  const { value, bytes, isShared } = sendable(what, original, 'INVALID_ARGUMENT', maxBytes, MAX_MAIN_DEPTH);
  try {
    return { value: isShared ? structuredClone(value) : value, byteLength: bytes };
  } catch (error) {
    throw notCloneable(what, error);
  }
}

/** As `sendable`, for the object that a thread starts with. The ports in it may move, so only the result is of use. */
export function sendableStart(data: unknown, transfer: readonly Transferable[]): [unknown, readonly Transferable[]] {
  try {
    return new Copier(MAX_DEPTH, Infinity).copy<[unknown, readonly Transferable[]]>([data, transfer], 2, transfer);
  } catch (error) {
    throw notCloneable('Its data', error);
  }
}
