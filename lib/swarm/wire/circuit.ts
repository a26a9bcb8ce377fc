// The relay's side of libp2p's circuit relay v2. Each message follows its length as a varint.
import { concat, delimited, readFields } from './protobuf.js';

/** From a peer to the relay, and from the relay to the destination. */
export const HOP = '/libp2p/circuit/relay/0.2.0/hop';
export const STOP = '/libp2p/circuit/relay/0.2.0/stop';

export const MAX_CIRCUIT_MESSAGE_BYTES = 4_096;

export const Status = {
  OK: 100,
  RESOURCE_LIMIT_EXCEEDED: 201,
  PERMISSION_DENIED: 202,
  CONNECTION_FAILED: 203,
  NO_RESERVATION: 204,
  UNEXPECTED_MESSAGE: 401,
} as const;

const HOP_CONNECT = 1;
const HOP_STATUS = 2;
const STOP_CONNECT = 0;

/** A varint field below 2^14. */
const small = (field: number, value: number): Uint8Array =>
  Uint8Array.of(field << 3, ...(value < 128 ? [value] : [(value & 127) | 128, value >> 7]));

/** The multihash of the peer that a HopMessage asks for, or undefined if it asks for anything else. */
export function decodeHopConnect(bytes: Uint8Array): Uint8Array | undefined {
  let type: number | undefined;
  let peer: Uint8Array | undefined;
  readFields('HopMessage', bytes, (field) => {
    if (field.number === 1) type = field.uint32();
    if (field.number === 2) readFields('Peer', field.bytes(), (part) => part.number === 1 && (peer = part.bytes()));
  });
  return type === HOP_CONNECT ? peer : undefined;
}

/** It names no limit of time or bytes, so libp2p runs every protocol on the connection. */
export const encodeHopStatus = (status: number): Uint8Array => concat([small(1, HOP_STATUS), small(5, status)]);

export const encodeStopConnect = (from: Uint8Array): Uint8Array =>
  concat([small(1, STOP_CONNECT), ...delimited(2, ...delimited(1, from))]);

export function decodeStopStatus(bytes: Uint8Array): number | undefined {
  let status: number | undefined;
  readFields('StopMessage', bytes, (field) => field.number === 4 && (status = field.uint32()));
  return status;
}
