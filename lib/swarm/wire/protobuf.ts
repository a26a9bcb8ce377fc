import { BinaryReader, BinaryWriter, WireType } from '@bufbuild/protobuf/wire';
import { messageOf, SepalError } from '../../errors.js';

export const NO_BYTES: Uint8Array = new Uint8Array();

/** A step's message has no more than a few dozen, so this refuses megabytes of tiny fields without reading them. */
const MAX_FIELDS = 256;

export const badMessage = (message: string): SepalError => new SepalError('BAD_MESSAGE', message);

/** Not zeroed, and never part of Node's shared pool, so its buffer can be moved to another thread. */
export const allocate = (length: number): Uint8Array<ArrayBuffer> =>
  new Uint8Array(Buffer.allocUnsafeSlow(length).buffer as ArrayBuffer, 0, length);

export const lengthOf = (parts: readonly Uint8Array[]): number => parts.reduce((sum, part) => sum + part.length, 0);

/** The one copy that encoding makes of a large field. */
export function concat(parts: readonly Uint8Array[]): Uint8Array<ArrayBuffer> {
  const bytes = allocate(lengthOf(parts));
  let at = 0;
  for (const part of parts) {
    bytes.set(part, at);
    at += part.length;
  }
  return bytes;
}

/** `finish` resets it. It only ever holds tags and short fields. */
const writer = new BinaryWriter();

/** A length-delimited field as parts for `concat`. BinaryWriter would copy the content at every level of nesting. */
export function delimited(field: number, ...content: Uint8Array[]): Uint8Array[] {
  return [writer.tag(field, WireType.LengthDelimited).uint32(lengthOf(content)).finish(), ...content];
}

export const utf8 = (text: string): Uint8Array => Buffer.from(text);

/** The field at the reader's position. Each way to read it checks the wire type first. */
export class Field {
  readonly reader: BinaryReader;
  number = 0;
  type = WireType.Varint;

  constructor(bytes: Uint8Array) {
    this.reader = new BinaryReader(bytes);
  }

  /** A view of the message's bytes. */
  bytes(): Uint8Array {
    return this.#as(WireType.LengthDelimited).bytes();
  }

  string(): string {
    return this.#as(WireType.LengthDelimited).string();
  }

  uint32(): number {
    return this.#as(WireType.Varint).uint32();
  }

  double(): number {
    return this.#as(WireType.Bit64).double();
  }

  /** Appends a repeated field, packed or not. */
  repeated(kind: 'uint32' | 'double', into: number[], max: number): void {
    const packed = this.type === WireType.LengthDelimited ? new BinaryReader(this.bytes()) : undefined;
    if (!packed) into.push(this[kind]());
    else while (packed.pos < packed.len && into.length <= max) into.push(packed[kind]());
    if (into.length > max) throw new Error(`field ${this.number} has more than ${max} values`);
  }

  #as(type: WireType): BinaryReader {
    if (this.type !== type) throw new Error(`field ${this.number} has wire type ${this.type}, not ${type}`);
    return this.reader;
  }
}

/** Calls `visit` for each field of the message called `name`, and skips those that it does not read. */
export function readFields(
  name: string,
  bytes: Uint8Array,
  visit: (field: Field) => void,
  maxFields = MAX_FIELDS,
): void {
  const field = new Field(bytes);
  const { reader } = field;
  try {
    for (let count = 1; reader.pos < reader.len; count++) {
      if (count > maxFields) throw new Error(`it has more than ${maxFields} fields`);
      [field.number, field.type] = reader.tag();
      const start = reader.pos;
      visit(field);
      if (reader.pos === start) reader.skip(field.type, field.number, 0);
    }
  } catch (error) {
    throw error instanceof SepalError ? error : badMessage(`Malformed ${name}: ${messageOf(error)}`);
  }
}

/** proto3 leaves out a field that is empty. */
export const optional = (field: number, bytes: Uint8Array): Uint8Array[] =>
  bytes.length > 0 ? delimited(field, bytes) : [];
