import { type ErrorCode, isErrorCode, messageOf, SepalError, show } from '../errors.js';

/** An error as it crosses threads. Cloning an Error itself would drop its name, code and status. */
export interface PackedError {
  readonly name: string;
  readonly message: string;
  readonly stack: string | undefined;
  readonly fields: Record<string, unknown>;
  readonly cause?: Packed | undefined;
}

type Packed = PackedError | { readonly value: unknown };

const MAX_CAUSES = 8;
const SAFE_DEPTH = 500;
const BUILT_IN = [TypeError, RangeError, SyntaxError, ReferenceError, EvalError, URIError];

function cloneable(value: unknown): unknown {
  try {
    return structuredClone(value);
  } catch {
    return show(value);
  }
}

/** Never throws, whatever the error holds. */
export function packError(error: Error, depth = 0): PackedError {
  const { cause } = error;
  // Getters are left behind, because one may throw.
  const own = Object.entries(Object.getOwnPropertyDescriptors(error)).filter(
    ([key, field]) => key !== 'cause' && field.enumerable && 'value' in field,
  );
  const fields = Object.fromEntries(own.map(([key, field]) => [key, cloneable(field.value)]));
  const packed = { name: String(error.name), message: messageOf(error), stack: error.stack?.toString(), fields };
  if (cause === undefined || depth === MAX_CAUSES) return packed;
  return { ...packed, cause: cause instanceof Error ? packError(cause, depth + 1) : { value: cloneable(cause) } };
}

/** For what `packError` made of a SepalError. */
export function unpackError(packed: PackedError): SepalError {
  return unpack(packed) as SepalError;
}

function unpack(packed: Packed): unknown {
  if ('value' in packed) return packed.value;
  const { name, message, stack, fields } = packed;
  const options = packed.cause && { cause: unpack(packed.cause) };
  const error =
    name === 'SepalError' && isErrorCode(fields.code)
      ? new SepalError(fields.code, message, options)
      : new (BUILT_IN.find((type) => type.name === name) ?? Error)(message, options);
  return Object.assign(error, error.name === name ? {} : { name }, { stack }, fields);
}

export function notCloneable(what: string, cause: unknown, code: ErrorCode = 'INVALID_ARGUMENT'): SepalError {
  return new SepalError(code, `${what} cannot be sent to another thread: ${messageOf(cause)}`, { cause });
}

/** About how many bytes a clone of `value` holds. A view counts its whole buffer, because that is what is cloned. */
export function cloneBytes(value: unknown): number {
  if (typeof value === 'string') return value.length;
  return typeof value === 'object' && value !== null ? bytesOf(new Set([value])) : 8;
}

/**
 * As `cloneBytes`, and throws for a value that is nested too deeply to arrive. Reading a clone takes more stack than
 * writing it, and a port drops a message that it cannot read.
 */
export function checkedCloneBytes(value: unknown): number {
  if (typeof value !== 'object' || value === null) return cloneBytes(value);
  const objects = new Set<object>([value]);
  const bytes = bytesOf(objects);
  if (objects.size > SAFE_DEPTH) {
    let wrapped = value;
    for (let i = 0; i < SAFE_DEPTH; i++) wrapped = { wrapped }; // A margin for the events around it.
    structuredClone(wrapped);
  }
  return bytes;
}

/** Adds every object that it reaches to `objects`. */
function bytesOf(objects: Set<object>): number {
  let bytes = 0;
  const visit = (item: unknown): void => {
    bytes += typeof item === 'string' ? item.length : 8;
    if (typeof item === 'object' && item !== null) objects.add(item);
  };
  for (const object of objects) {
    if (object instanceof ArrayBuffer) bytes += object.byteLength;
    else if (ArrayBuffer.isView(object)) visit(object.buffer);
    else if (object instanceof Map || object instanceof Set) for (const item of object) visit(item);
    else for (const item of Object.values(object)) visit(item);
  }
  return bytes;
}
