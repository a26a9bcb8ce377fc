// The messages of one field in hivemind's runtime.proto. Decoded bytes are views of the input.
import { concat, NO_BYTES, optional, readFields, utf8 } from './protobuf.js';

/** One bytes or string field of a message. The others are stepped over. */
export function readField(name: string, bytes: Uint8Array, number: number): Uint8Array {
  let value = NO_BYTES;
  readFields(name, bytes, (field) => {
    if (field.number === number) value = field.bytes();
  });
  return value;
}

const decoder = new TextDecoder();
const encodeText = (text: string): Uint8Array => concat(optional(1, utf8(text)));

export const encodeExpertUid = encodeText;
export const decodeExpertUid = (bytes: Uint8Array): string => decoder.decode(readField('ExpertUID', bytes, 1));

export const encodeRpcError = encodeText;
export const decodeRpcError = (bytes: Uint8Array): string => decoder.decode(readField('RPCError', bytes, 1));

export const encodeExpertInfo = (serialized: Uint8Array): Uint8Array => concat(optional(1, serialized));
export const decodeExpertInfo = (bytes: Uint8Array): Uint8Array => readField('ExpertInfo', bytes, 1);
