import { isPeerId } from '@libp2p/interface';
import type { Connection, Libp2p, PeerId, PrivateKey, Startable, Stream } from '@libp2p/interface';
import type { Multiaddr } from '@multiformats/multiaddr';
import { deferred, noop } from '../../async.js';
import { messageOf, SepalError } from '../../errors.js';
import { MB } from '../../limits.js';
import { isLoopback, parseAddress, withPeerId } from './addresses.js';
import { circuitTransport } from './circuit.js';
import { connectionTo } from './connections.js';
import { peerAt } from './dial.js';
import { Handshakes, MAX_HANDSHAKES, MAX_HANDSHAKES_PER_HOST } from './handshakes.js';
import { checkAlive } from './muxer.js';
import { watchTraffic } from './traffic.js';

export type Host = Libp2p;

/** A multiaddr finds an open connection only if it ends in a peer ID. */
export type Target = PeerId | Multiaddr | Multiaddr[];

interface HostOptions {
  /** As `parseAddress` takes them. Without any, the host only dials. */
  readonly listen?: readonly string[] | undefined;
  /** What peers are told, in place of the addresses that it listens on. */
  readonly announce?: readonly string[] | undefined;
  /** Refuses to dial anything else, whoever supplied the address. */
  readonly loopbackOnly?: boolean | undefined;
  /** Dials through relays, and if it listens, takes connections through them. */
  readonly usesRelays?: boolean | undefined;
  readonly privateKey?: PrivateKey | undefined;
  /** As `readSwarmKey` returns it. */
  readonly swarmKey?: Uint8Array | undefined;
  readonly services?: Record<string, (components: never) => unknown> | undefined;
}

/** For each protocol on one connection. Every session and every unary call is a stream, and libp2p allows 32. */
export const STREAM_LIMITS = { maxInboundStreams: 1_024, maxOutboundStreams: 1_024 } as const;
/** In each direction, for all protocols together. */
const MAX_STREAMS_PER_CONNECTION = 4_096;
/** What a peer may send to a stream that has stopped reading. */
export const MAX_STREAM_WINDOW_BYTES = 4 * MB;

/** Past this, new inbound connections are refused. libp2p prunes only connections that have no open stream. */
const MAX_CONNECTIONS = 4_096;

/** The private parts of libp2p that this file reaches. A spec fails if they move. */
interface Internals {
  readonly peerId: PeerId;
  readonly transportManager: { getAddrs(): Multiaddr[] };
  readonly addressManager: { _updatePeerStoreAddresses?: { stop(): void } };
  readonly connectionManager: {
    getConnections(): Connection[];
    inboundConnectionRateLimiter?: { memoryStorage: { storage: Map<string, unknown>; delete(key: string): void } };
  };
}

function cleanStop(components: Internals): Startable {
  return {
    start: noop,
    stop: noop,
    // libp2p would close a connection's streams under one signal, which warns of a leak once ten are still writing.
    async beforeStop() {
      // Relayed ones first, while the connections that carry them are there.
      for (const direct of [false, true]) {
        const connections = components.connectionManager.getConnections().filter((each) => each.direct === direct);
        await Promise.all(connections.map((each) => each.close().catch((error: Error) => each.abort(error))));
      }
    },
    // libp2p leaves two kinds of timer running for a second, and one of them keeps the process alive.
    afterStop() {
      const { addressManager, connectionManager } = components;
      addressManager._updatePeerStoreAddresses?.stop();
      const counts = connectionManager.inboundConnectionRateLimiter?.memoryStorage;
      counts?.storage.forEach((_, address) => counts.delete(address));
    },
  };
}

/** Node 20 lacks this, and libp2p needs it. Call it before importing libp2p, which static imports would precede. */
export function prepareForLibp2p(): void {
  (Promise as { withResolvers?: unknown }).withResolvers ??= deferred;
}

/** The caller owns the host, and releases it with `stop()`. It dials nobody by itself. */
export async function createHost(options: HostOptions = {}): Promise<Host> {
  const { listen = [], announce = [], loopbackOnly = false, privateKey, swarmKey, services } = options;
  const addresses = listen.map((text) => parseAddress(text, 'listen').toString());
  const announced = announce.map((text) => parseAddress(text, 'announce'));
  prepareForLibp2p();
  const [{ createLibp2p }, { tcp }, { tls }, { noise }, { yamux }, { identify }, { ping }] = await Promise.all([
    import('libp2p'),
    import('@libp2p/tcp'),
    import('@libp2p/tls'),
    import('@libp2p/noise'),
    import('@libp2p/yamux'),
    import('@libp2p/identify'),
    import('@libp2p/ping'),
  ]);
  let internals: Internals;
  const handshakes = new Handshakes();
  // libp2p would hide a public address until other peers had confirmed it, which none of ours do.
  const announceFilter = (): Multiaddr[] =>
    (announced.length > 0 ? announced : internals.transportManager.getAddrs()).map((address) =>
      withPeerId(address, internals.peerId),
    );
  const host = await createLibp2p({
    start: false,
    privateKey,
    addresses: { listen: addresses, announceFilter },
    connectionGater: {
      denyDialMultiaddr: (address) => loopbackOnly && !isLoopback(address),
      denyInboundConnection: (wire) => !handshakes.admit(wire),
      denyInboundRelayedConnection: () => listen.length === 0,
    },
    // Addresses would lapse after an hour even while their peer is connected. Discovery deletes peers that have left.
    peerStore: { maxAddressAge: Infinity, maxPeerAge: Infinity },
    transports: [tcp(), ...(options.usesRelays ? [await circuitTransport()] : [])],
    connectionEncrypters: swarmKey ? [(await import('./key-proof.js')).keyedTls(swarmKey)] : [tls(), noise()],
    streamMuxers: [
      yamux({
        enableKeepAlive: false, // `watchTraffic` sends the pings.
        maxInboundStreams: MAX_STREAMS_PER_CONNECTION,
        maxOutboundStreams: MAX_STREAMS_PER_CONNECTION,
        // Past this many streams opened before our side of the handshake ends, the connection is aborted.
        maxEarlyStreams: STREAM_LIMITS.maxInboundStreams,
        // A paused stream is aborted if its window can outgrow its read buffer.
        streamOptions: {
          maxStreamWindowSize: MAX_STREAM_WINDOW_BYTES,
          maxReadBufferLength: MAX_STREAM_WINDOW_BYTES + MB,
        },
      }),
    ],
    connectionManager: {
      maxConnections: MAX_CONNECTIONS,
      // Discovery redials, with a backoff of its own.
      reconnectRetries: 0,
      // For each second. libp2p's default is 5.
      inboundConnectionThreshold: MAX_HANDSHAKES_PER_HOST,
      maxIncomingPendingConnections: MAX_HANDSHAKES,
    },
    // It would end a healthy connection whose ping waits behind data. `watchTraffic` ends the dead ones.
    connectionMonitor: { enabled: false },
    services: {
      identify: identify(),
      // A peer may send several pings at the same moment, and the default allows one.
      ping: ping({ maxInboundStreams: 8, maxOutboundStreams: 8 }),
      cleanStop: (components: object) => cleanStop((internals = components as Internals)),
      handshakes: () => handshakes,
      ...(services as object),
    },
  });
  // The listener goes with the host.
  host.addEventListener('connection:open', ({ detail }) => {
    handshakes.finish(detail);
    watchTraffic(detail);
  });
  try {
    await host.start();
  } catch (cause) {
    await host.stop();
    // libp2p's message is a page of advice with stacks in it.
    const why = /listen (E[A-Z]+: .*)/.exec(messageOf(cause))?.[1] ?? messageOf(cause);
    throw new SepalError('LISTEN_FAILED', `Cannot listen on ${addresses.join(', ')}: ${why}`, { cause });
  }
  return host;
}

export const handshakesOf = (host: Host): number => (host.services.handshakes as Handshakes).size;

/** Dials, unless it is connected. */
export async function connect(host: Host, target: Target, signal?: AbortSignal): Promise<Connection> {
  try {
    signal?.throwIfAborted();
    // Given an address, libp2p would pass over a relayed connection, and wait for a dial that cannot succeed.
    const peer = isPeerId(target) ? target : peerAt([target].flat()[0]);
    const open = peer && connectionTo(host, peer);
    if (open) return open;
    const connection = await host.dial(target, { signal });
    return checkAlive(connection) ? connection : await host.dial(target, { signal });
  } catch (cause) {
    throw signal?.aborted ? abortReason(signal) : unreachable(target, cause);
  }
}

/**
 * Dials, unless it is given a connection. The caller owns the stream. `signal` covers only the opening, and takes the
 * place of libp2p's limit of 10 s, which a slow link can pass.
 */
export async function openStream(
  host: Host,
  target: Target | Connection,
  protocol: string,
  signal?: AbortSignal,
): Promise<{ stream: Stream; connection: Connection }> {
  const connection = 'newStream' in target ? target : await connect(host, target, signal);
  try {
    return { stream: await connection.newStream(protocol, { ...STREAM_LIMITS, signal }), connection };
  } catch (cause) {
    if (signal?.aborted) throw abortReason(signal);
    const peer = 'newStream' in target ? target.remoteAddr : target;
    if ((cause as Error).name === 'UnsupportedProtocolError') {
      throw new SepalError('UNSUPPORTED_PROTOCOL', `${peer.toString()} does not speak ${protocol}`, { cause });
    }
    throw unreachable(peer, cause);
  }
}

const unreachable = (peer: Target, cause: unknown): SepalError =>
  new SepalError('PEER_UNREACHABLE', `Cannot reach ${peer.toString()}: ${messageOf(cause)}`, { cause });

/** Why a call ended when its signal fired. */
export function abortReason({ reason }: AbortSignal): SepalError {
  if (reason instanceof SepalError) return reason;
  return new SepalError('CALL_ABORTED', `The call was aborted: ${messageOf(reason)}`, { cause: reason });
}

/** Where the host's own sockets are, each with its peer ID. What it announces may differ. */
export function listenAddresses(host: Host): string[] {
  const { transportManager } = (host as unknown as { components: { transportManager: { getAddrs(): Multiaddr[] } } })
    .components;
  return transportManager.getAddrs().map((address) => `${address.toString()}/p2p/${host.peerId.toString()}`);
}
