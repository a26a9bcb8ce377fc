// Fetches one peer's announcement.
import type { Connection, PeerId } from '@libp2p/interface';
import { messageOf } from '../../errors.js';
import { decodeInfo, type Info } from '../wire/info.js';
import { encodeExpertUid } from '../wire/messages.js';
import { RPC_INFO } from '../wire/protocols.js';
import { hostOf, isLoopback, withPeerId } from '../net/addresses.js';
import { readMember } from '../announcement.js';
import type { Host } from '../net/host.js';
import { relayOf } from '../net/connections.js';
import { callUnary } from '../net/unary.js';
import type { Answer } from './table.js';

const ASK_TIMEOUT_MS = 5_000;

/** An inbound connection comes from a passing port, and a relayed one from the relay, so the node's claims stand in. */
function placeOf(
  connection: Connection,
  claimed: readonly string[],
): Pick<Answer, 'address' | 'dialled' | 'isElsewhere'> {
  const { direct, direction, remoteAddr, remotePeer } = connection;
  const from = remoteAddr.toString();
  const dialled = direct && direction === 'outbound';
  const seen = dialled ? from : claimed.find((each) => direct && hostOf(each) === hostOf(from));
  const address = seen ?? claimed.find((each) => !isLoopback(each)) ?? claimed[0] ?? from;
  return { address: withPeerId(address, remotePeer).toString(), dialled, isElsewhere: seen === undefined };
}

export async function fetchInfo(
  host: Host,
  peer: PeerId,
  signal: AbortSignal,
): Promise<{ info: Info; roundTripMs: number }> {
  let roundTripMs = 0;
  const reply = await callUnary(host, peer, RPC_INFO, encodeExpertUid(''), {
    timeoutMs: ASK_TIMEOUT_MS,
    signal,
    onRoundTrip: (ms) => (roundTripMs = ms),
  });
  return { info: decodeInfo(reply), roundTripMs };
}

export async function ask(
  host: Host,
  connection: Connection,
  claimed: readonly string[],
  signal: AbortSignal,
): Promise<Answer> {
  const { info, roundTripMs } = await fetchInfo(host, connection.remotePeer, signal);
  const place = placeOf(connection, claimed);
  return { ...readMember(info, place.address), ...place, via: relayOf(connection), roundTripMs };
}

/** Why a peer cannot be used. It is printed, and may hold the peer's own text. */
export const reasonOf = (error: unknown): string => messageOf(error).replace(/\p{Cc}+/gu, ' ');
