// Tries the ways to a peer side by side. libp2p tries them in turn, so each private address of another home, which
// leads nowhere, would cost a whole timeout.
import type { Connection, ConnectionGater, Libp2p, PeerId } from '@libp2p/interface';
import { peerIdFromString } from '@libp2p/peer-id';
import type { Multiaddr } from '@multiformats/multiaddr';
import { deferred, noop, onAbort, settlesWithin } from '../../async.js';
import { messageOf, SepalError } from '../../errors.js';
import { isCircuit, peerIdOf } from './addresses.js';
import { MAX_CIRCUITS } from './circuit.js';
import { connectionTo } from './connections.js';
import { checkAlive } from './muxer.js';

const DIRECT = { timeoutMs: 6_000, headStartMs: 150 };
/** It takes several round trips to the relay before the peer answers at all. */
const RELAYED = { timeoutMs: 10_000, headStartMs: 1_000 };
/** However many direct addresses are silent, a relay is tried after this. */
const ALL_DIRECT_MS = 600;
/** An address that has answered is probably right, so the next waits this much longer for its handshake. */
const HANDSHAKE_MS = 2_000;

/** Private parts of libp2p: its dial queue would join these dials into one. */
interface Internals {
  readonly connectionGater: ConnectionGater;
  readonly transportManager: { dial(address: Multiaddr, options: object): Promise<Connection> };
}

async function dialOne(
  host: Libp2p,
  address: Multiaddr,
  outer: AbortSignal,
  onAnswer: () => void,
): Promise<Connection> {
  const { connectionGater, transportManager } = (host as unknown as { components: Internals }).components;
  if (await connectionGater.denyDialMultiaddr?.(address)) throw new Error('only loopback is dialled from here');
  outer.throwIfAborted();
  // The socket keeps this signal, so it must not fire once the dial has succeeded.
  const stop = new AbortController();
  const timer = setTimeout(() => stop.abort(), (isCircuit(address) ? RELAYED : DIRECT).timeoutMs);
  const unwatch = onAbort(outer, () => stop.abort());
  const onProgress = ({ type }: Event): unknown => type === 'upgrader:encrypt-outbound-connection' && onAnswer();
  try {
    return await transportManager.dial(address, { signal: stop.signal, onProgress, maxOutboundStreams: MAX_CIRCUITS });
  } catch (cause) {
    throw stop.signal.aborted ? new Error('no answer', { cause }) : cause;
  } finally {
    clearTimeout(timer);
    unwatch();
  }
}

/** Two dials of one address can cross. The later connection gives way. */
function withoutTwin(host: Libp2p, connection: Connection): Connection {
  const { remotePeer, remoteAddr } = connection;
  const isTwin = (each: Connection): boolean =>
    each.direction === 'outbound' && each.remoteAddr.equals(remoteAddr) && checkAlive(each);
  const first = host.getConnections(remotePeer).find(isTwin) ?? connection;
  if (first !== connection) connection.abort(new Error('There is a connection to this address already'));
  return first;
}

/** Gives the reasons of the first direct address and of the first relayed one. `errors` are in the addresses' order. */
function unreachable(addresses: readonly Multiaddr[], errors: readonly unknown[]): SepalError {
  const direct = addresses.findIndex((address) => !isCircuit(address));
  const circuit = addresses.findIndex(isCircuit);
  const shown = direct < 0 ? circuit : direct;
  const relayed = direct < 0 || circuit < 0 ? '' : `, and no member could relay to it: ${messageOf(errors[circuit])}`;
  const message = `Cannot reach ${addresses[shown]!.toString()}: ${messageOf(errors[shown])}${relayed}`;
  return new SepalError('PEER_UNREACHABLE', message, { cause: errors[shown] });
}

/** Opens a new connection at the first of one peer's addresses that answers. Each has a head start on the next. */
export async function dialAny(host: Libp2p, addresses: readonly Multiaddr[], signal: AbortSignal): Promise<Connection> {
  signal.throwIfAborted();
  if (addresses.length === 0) throw new SepalError('PEER_UNREACHABLE', 'No address of it is known');
  const directCount = addresses.filter((address) => !isCircuit(address)).length;
  const directMs = Math.min(DIRECT.headStartMs, ALL_DIRECT_MS / directCount);
  const stop = new AbortController();
  const unwatch = onAbort(signal, () => stop.abort());
  const errors: unknown[] = [];
  const tries: Promise<void>[] = [];
  const handshakes: Promise<void>[] = [];
  const won = deferred<Connection | undefined>();
  const wait = (work: Promise<unknown>, ms: number): Promise<boolean> =>
    settlesWithin(Promise.race([work, won.promise]), ms);
  const win = (connection: Connection): void => {
    won.resolve(connection);
    stop.abort();
  };
  for (const [index, address] of addresses.entries()) {
    if (stop.signal.aborted) break;
    const dialled = dialOne(host, address, stop.signal, () => handshakes.push(tries[index]!));
    tries.push(dialled.then(win, (error: unknown) => void (errors[index] = error)));
    if (index === addresses.length - 1) break;
    await wait(tries[index]!, isCircuit(address) ? RELAYED.headStartMs : directMs);
    await wait(Promise.all(handshakes.splice(0)), HANDSHAKE_MS);
  }
  Promise.all(tries).then(() => won.resolve(undefined), noop);
  const connection = await won.promise;
  unwatch();
  if (connection) return withoutTwin(host, connection);
  throw unreachable(addresses, errors);
}

/** The peer that an address ends in. */
export function peerAt(address: Multiaddr | undefined): PeerId | undefined {
  const peerId = address && peerIdOf(address);
  return peerId === undefined ? undefined : peerIdFromString(peerId);
}

/** `dialAny`, unless the addresses name a peer that is connected. */
export async function dial(host: Libp2p, addresses: readonly Multiaddr[], signal: AbortSignal): Promise<Connection> {
  const peer = peerAt(addresses[0]);
  if (peer?.equals(host.peerId))
    throw new SepalError('PEER_UNREACHABLE', `${String(addresses[0])} is this peer itself`);
  return (peer && connectionTo(host, peer)) ?? dialAny(host, addresses, signal);
}
