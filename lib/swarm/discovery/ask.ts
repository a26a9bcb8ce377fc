// The two things that discovery does to one peer: dial it, and fetch its announcement.
import type { Connection, PeerId } from '@libp2p/interface';
import type { Multiaddr } from '@multiformats/multiaddr';
import { onAbort } from '../../async.js';
import { messageOf, SepalError } from '../../errors.js';
import { decodeInfo, type Info } from '../wire/info.js';
import { encodeExpertUid } from '../wire/messages.js';
import { RPC_INFO } from '../wire/protocols.js';
import { isLoopback, withPeerId } from '../net/addresses.js';
import { readAnnouncement } from '../announcement.js';
import type { Host } from '../net/host.js';
import { checkAlive } from '../net/muxer.js';
import { callUnary } from '../net/unary.js';
import type { Answer } from './table.js';

/** For each address, which libp2p tries in turn. */
const DIAL_TIMEOUT_MS = 6_000;
const ASK_TIMEOUT_MS = 5_000;

/** The one that libp2p gives to a dial. */
export const connectionTo = (host: Host, peer: PeerId): Connection | undefined =>
  host.getConnections(peer).find(checkAlive);

export async function dial(host: Host, addresses: Multiaddr[], signal: AbortSignal): Promise<Connection> {
  signal.throwIfAborted();
  if (addresses.length === 0) throw new SepalError('PEER_UNREACHABLE', 'No address of it is known');
  const stop = new AbortController();
  const timer = setTimeout(() => stop.abort(), addresses.length * DIAL_TIMEOUT_MS);
  const unwatch = onAbort(signal, () => stop.abort());
  try {
    return await host.dial(addresses, { signal: stop.signal });
  } catch (cause) {
    const first: unknown = cause instanceof AggregateError ? cause.errors[0] : cause;
    const denied = (first as Error | undefined)?.name === 'DialDeniedError';
    const why = stop.signal.aborted ? 'no answer' : denied ? 'only loopback is dialled from here' : messageOf(first);
    throw new SepalError('PEER_UNREACHABLE', `Cannot reach ${addresses[0]!.toString()}: ${why}`, { cause });
  } finally {
    clearTimeout(timer);
    unwatch();
  }
}

const hostOf = (address: string): string | undefined => address.split('/')[2];

/** An inbound connection comes from a passing port, so the node's own addresses stand in for it. */
function addressOf({ direction, remoteAddr, remotePeer }: Connection, claimed: readonly string[]): string {
  const from = remoteAddr.toString();
  const likely = claimed.find((each) => hostOf(each) === hostOf(from)) ?? claimed.find((each) => !isLoopback(each));
  return withPeerId(direction === 'outbound' ? from : (likely ?? claimed[0] ?? from), remotePeer).toString();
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
  const address = addressOf(connection, claimed);
  const announcement = readAnnouncement(info, address);
  return { announcement, address, dialled: connection.direction === 'outbound', roundTripMs };
}

/** Why a peer cannot be used. It is printed, and may hold the peer's own text. */
export const reasonOf = (error: unknown): string => messageOf(error).replace(/\p{Cc}+/gu, ' ');
