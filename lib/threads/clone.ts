import { isNativeError } from 'node:util/types';
import {
  clip,
  type ErrorCode,
  fieldOf,
  isErrorCode,
  isSepalError,
  messageOf,
  ownValue,
  SepalError,
  show,
  withoutStack,
} from '../errors.js';
import { Copier, MAX_MAIN_DEPTH } from './sendable.js';

/** An error as it crosses threads. Cloning an Error itself would drop its name, code and status. */
export interface PackedError {
  readonly name: string;
  readonly message: string;
  readonly stack: string | undefined;
  /** Set only for a SepalError. */
  readonly sepalCode: ErrorCode | undefined;
  readonly fields: [key: string, value: unknown][];
  readonly cause: Packed | undefined;
  /** Set only for an AggregateError. */
  readonly errors: Packed[] | undefined;
}

export type Packed = PackedError | { readonly value: unknown };

const MAX_CAUSES = 8;
// These four are for an error together with its causes.
const MAX_BYTES = 16 * 1024 * 1024;
const MAX_VALUES = 100_000;
const MAX_ERRORS = 128;
const MAX_FIELDS = 1_024;
/** An object that cannot be sent counts as at least this many bytes, because describing it is slow. */
const REFUSAL_BYTES = MAX_BYTES / 16;
/** A code or a message of this length is sent even after MAX_BYTES is used up. */
const SHORT_TEXT = 1_024;
const NOT_FIELDS = new Set(['name', 'message', 'stack', 'cause']);
const BUILT_IN = [TypeError, RangeError, SyntaxError, ReferenceError, EvalError, URIError];

/** Packs one thrown value. What cannot travel is described or left out, and the rest still arrives. */
class Packer {
  readonly #copier = new Copier(MAX_MAIN_DEPTH, MAX_BYTES, MAX_VALUES);
  #errors = 0;
  #fields = 0;

  any(thrown: unknown, depth: number): Packed {
    try {
      if (isNativeError(thrown) || thrown instanceof Error) return this.error(thrown, depth);
    } catch {
      // A proxy's trap threw.
    }
    return { value: this.#value(thrown) };
  }

  error(error: Error, depth: number): PackedError {
    this.#errors++;
    const name = fieldOf(error, 'name');
    const stack = fieldOf(error, 'stack');
    const code = ownValue(error, 'code');
    const cause = fieldOf(error, 'cause');
    return {
      name: typeof name === 'string' ? this.#text(name) : 'Error',
      message: this.#text(messageOf(error)),
      stack: typeof stack === 'string' ? this.#text(stack) : undefined,
      // By name too, because a module may have its own copy of Sepal.
      sepalCode: isErrorCode(code) && (name === 'SepalError' || isSepalError(error)) ? code : undefined,
      fields: this.#fieldsOf(error),
      cause: cause !== undefined && this.#mayFollow(depth) ? this.any(cause, depth + 1) : undefined,
      errors: this.#errorsOf(error, depth),
    };
  }

  #mayFollow(depth: number): boolean {
    return depth < MAX_CAUSES && this.#errors < MAX_ERRORS;
  }

  #fieldsOf(error: Error): PackedError['fields'] {
    const fields: PackedError['fields'] = [];
    // Listing the keys of a wide error is slow, and it may be among the members many times.
    for (const key of this.#fields < MAX_FIELDS ? Object.keys(error) : []) {
      if (this.#fields === MAX_FIELDS) break;
      const field = Object.getOwnPropertyDescriptor(error, key);
      // Getters are left behind, because one may throw.
      if (NOT_FIELDS.has(key) || !field || !('value' in field)) continue;
      this.#fields++;
      fields.push([this.#text(key), this.#value(field.value)]);
    }
    return fields;
  }

  #errorsOf(error: Error, depth: number): Packed[] | undefined {
    try {
      if (!(error instanceof AggregateError)) return undefined;
      const members = error.errors as unknown[];
      const errors: Packed[] = [];
      for (let i = 0; i < Math.min(members.length, MAX_ERRORS) && this.#mayFollow(depth); i++) {
        errors.push(this.any(members[i], depth + 1));
      }
      return errors;
    } catch {
      return undefined;
    }
  }

  #text(text: string): string {
    const kept = this.#copier.isFull ? clip(text, SHORT_TEXT) : clip(text);
    this.#copier.bytes += kept.length;
    return kept;
  }

  #value(value: unknown): unknown {
    if (typeof value === 'string' && value.length <= SHORT_TEXT) return value;
    if (value === null || value === undefined || typeof value === 'number' || typeof value === 'boolean') return value;
    const bytesBefore = this.#copier.bytes;
    try {
      // A real clone, because the error may be posted after its buffers have changed.
      return structuredClone(this.#copier.copy(value));
    } catch (error) {
      const shown = this.#copier.isFull ? `A large ${typeof value}` : clip(show(value), SHORT_TEXT);
      if (typeof value === 'object')
        this.#copier.bytes += Math.max(REFUSAL_BYTES, 3 * (this.#copier.bytes - bytesBefore));
      return this.#text(`${shown} (not sent: ${clip(messageOf(error), SHORT_TEXT)})`);
    }
  }
}

/** Never throws, whatever the error holds, and any thread can read the result. */
export const packError = (error: Error): PackedError => new Packer().error(error, 0);

/** As `packError`, for anything that can be thrown. */
export const packThrown = (thrown: unknown): Packed => new Packer().any(thrown, 0);

/** For what `packError` made of a SepalError. */
export function unpackError(packed: PackedError): SepalError {
  return unpackThrown(packed) as SepalError;
}

export function unpackThrown(packed: Packed): unknown {
  if ('value' in packed) return packed.value;
  const { name, message, stack, sepalCode, fields, errors } = packed;
  const options = packed.cause && { cause: unpackThrown(packed.cause) };
  // It gets the stack of the original.
  const error = withoutStack((): Error => {
    if (sepalCode) return new SepalError(sepalCode, message, options);
    if (errors) return new AggregateError(errors.map(unpackThrown), message, options);
    return new (BUILT_IN.find((type) => type.name === name) ?? Error)(message, options);
  });
  // Defined and not assigned, because a key may be `__proto__`.
  for (const [key, value] of fields) {
    Object.defineProperty(error, key, { value, enumerable: true, writable: true, configurable: true });
  }
  return Object.assign(error, error.name === name ? {} : { name }, { stack });
}
