import { badMessage, concat, delimited, readFields, utf8 } from './protobuf.js';

/** hivemind's limit on an envelope. Its daemon answers a larger one with silence. */
export const MAX_UNARY_BYTES = 4 * 1024 * 1024;
export const CALL_ID_BYTES = 16;

export interface UnaryCall {
  readonly callId: Uint8Array;
  /** The callee's peer ID as a multihash. Who is calling is known from the connection, never from here. */
  readonly peer: Uint8Array;
  readonly protocol: string;
  readonly data: Uint8Array;
}

type UnaryReply = { readonly callId: Uint8Array } & ({ readonly data: Uint8Array } | { readonly error: string });

const CALL = 3;
const REPLY = 4;

/** Empty fields are written too, here and in a reply: without them Python drops the message. */
export function encodeCall({ callId, peer, protocol, data }: UnaryCall): Uint8Array {
  const call = [...delimited(1, peer), ...delimited(2, utf8(protocol)), ...delimited(3, data)];
  return concat([...delimited(1, callId), ...delimited(CALL, ...call)]);
}

export function encodeReply(reply: UnaryReply): Uint8Array {
  const result = 'data' in reply ? delimited(1, reply.data) : delimited(2, utf8(reply.error));
  return concat([...delimited(1, reply.callId), ...delimited(REPLY, ...result)]);
}

function open(name: string, bytes: Uint8Array, bodyField: number): { callId: Uint8Array; body: Uint8Array } {
  let callId: Uint8Array | undefined;
  let body: Uint8Array | undefined;
  readFields(name, bytes, (field) => {
    if (field.number === 1) callId = field.bytes();
    else if (field.number === bodyField) body = field.bytes();
  });
  if (callId?.length !== CALL_ID_BYTES) throw badMessage(`A ${name} must have a callId of ${CALL_ID_BYTES} bytes`);
  if (!body) throw badMessage(`The envelope holds no ${name}`);
  return { callId, body };
}

export function decodeCall(bytes: Uint8Array): UnaryCall {
  const { callId, body } = open('unary call', bytes, CALL);
  const call: { peer?: Uint8Array; protocol?: string; data?: Uint8Array } = {};
  readFields('unary call', body, (field) => {
    if (field.number === 1) call.peer = field.bytes();
    else if (field.number === 2) call.protocol = field.string();
    else if (field.number === 3) call.data = field.bytes();
  });
  const { peer, protocol, data } = call;
  if (!peer || protocol === undefined || !data) throw badMessage('A unary call must have peer, proto and data');
  return { callId, peer, protocol, data };
}

export function decodeReply(bytes: Uint8Array): UnaryReply {
  const { callId, body } = open('unary reply', bytes, REPLY);
  let reply: UnaryReply | undefined;
  readFields('unary reply', body, (field) => {
    if (field.number === 1) reply = { callId, data: field.bytes() };
    else if (field.number === 2) reply = { callId, error: field.string() };
  });
  if (!reply) throw badMessage('A unary reply must have a response or an error');
  return reply;
}
