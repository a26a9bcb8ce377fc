// What a node's main thread and its handlers agree on. A session's metadata says which call of Petals' it serves.
import { concat, utf8 } from '../../swarm/wire/protobuf.js';

export interface InferenceCall {
  readonly kind: 'inference';
}

export interface ForwardCall {
  readonly kind: 'forward';
  /** For the request's parts together. */
  readonly maxBytes: number;
  /** Of each reply. */
  readonly chunkBytes: number;
}

export type Call = InferenceCall | ForwardCall;

/** A request for `rpc_push`, and the server that it is for. */
export interface Push {
  readonly peerId: string;
  readonly request: Uint8Array;
}

/** No protobuf starts with this byte, so it tells a push from a reply to the client. */
const PUSH_MARK = 0;
const PREFIX_BYTES = 3;

/** A handler gives the main thread its pushes among its replies: the mark, the peer ID's length, the ID and the request. */
export function packPush({ peerId, request }: Push): Uint8Array {
  const id = utf8(peerId);
  return concat([Uint8Array.of(PUSH_MARK, id.length >> 8, id.length & 255), id, request]);
}

/** Undefined for a reply to the client. */
export function unpackPush(output: Uint8Array): Push | undefined {
  if (output[0] !== PUSH_MARK) return undefined;
  const end = PREFIX_BYTES + ((output[1]! << 8) | output[2]!);
  return { peerId: new TextDecoder().decode(output.subarray(PREFIX_BYTES, end)), request: output.subarray(end) };
}
