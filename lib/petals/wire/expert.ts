// The requests and replies of hivemind's runtime.proto. Decoded bytes are views of the input; an encoded message owns its buffer.
import { BinaryWriter, WireType } from '@bufbuild/protobuf/wire';
import { badMessage, concat, delimited, NO_BYTES, optional, readFields, utf8 } from '../../swarm/wire/protobuf.js';
import { NO_HYPO_IDS, NO_PROMPTS, type Tensor } from './tensor.js';

export interface ExpertResponse {
  readonly tensors: readonly Tensor[];
  /** msgpack, or empty. */
  readonly metadata: Uint8Array;
}

/** One without tensors ends the session. */
export interface ExpertRequest extends ExpertResponse {
  readonly uid: string;
}

/** A step has three tensors of up to four dimensions. */
const MAX_TENSORS = 16;
const MAX_DIMENSIONS = 8;

function encodeTensor({ buffer, size, dtype, compression }: Tensor): Uint8Array[] {
  const writer = new BinaryWriter();
  if (size.length > 0) {
    writer.tag(2, WireType.LengthDelimited).fork();
    for (const length of size) writer.uint32(length);
    writer.join();
  }
  if (dtype) writer.tag(4, WireType.LengthDelimited).string(dtype);
  if (compression) writer.tag(5, WireType.Varint).uint32(compression);
  return delimited(2, ...optional(1, buffer), writer.finish());
}

/** Every step carries both. */
const PLACEHOLDERS = new Map([NO_PROMPTS, NO_HYPO_IDS].map((tensor) => [tensor, [concat(encodeTensor(tensor))]]));

function decodeTensor(bytes: Uint8Array): Tensor {
  const tensor = { buffer: NO_BYTES, size: [] as number[], dtype: '', compression: 0 };
  readFields('Tensor', bytes, (field) => {
    if (field.number === 1) tensor.buffer = field.bytes();
    else if (field.number === 2) field.repeated('uint32', tensor.size, MAX_DIMENSIONS);
    else if (field.number === 4) tensor.dtype = field.string();
    else if (field.number === 5) tensor.compression = field.uint32();
  });
  return tensor;
}

function decodeExpert(name: string, bytes: Uint8Array): ExpertRequest {
  const message = { uid: '', tensors: [] as Tensor[], metadata: NO_BYTES };
  readFields(name, bytes, (field) => {
    if (field.number === 1) message.uid = field.string();
    else if (field.number === 3) message.metadata = field.bytes();
    else if (field.number === 2 && message.tensors.push(decodeTensor(field.bytes())) > MAX_TENSORS) {
      throw badMessage(`An ${name} may hold at most ${MAX_TENSORS} tensors`);
    }
  });
  return message;
}

export function encodeRequest(request: Partial<ExpertRequest>): Uint8Array<ArrayBuffer> {
  const { uid = '', tensors = [], metadata = NO_BYTES } = request;
  const parts = uid ? delimited(1, utf8(uid)) : [];
  for (const tensor of tensors) parts.push(...(PLACEHOLDERS.get(tensor) ?? encodeTensor(tensor)));
  return concat([...parts, ...optional(3, metadata)]);
}

export const decodeRequest = (bytes: Uint8Array): ExpertRequest => decodeExpert('ExpertRequest', bytes);

export function encodeResponse({
  tensors = [],
  metadata = NO_BYTES,
}: Partial<ExpertResponse>): Uint8Array<ArrayBuffer> {
  return encodeRequest({ tensors, metadata });
}

export function decodeResponse(bytes: Uint8Array): ExpertResponse {
  const { tensors, metadata } = decodeExpert('ExpertResponse', bytes);
  return { tensors, metadata };
}
