// Relays connections to members that cannot be dialled. It speaks circuit relay v2 to libp2p's transport at both ends.
// libp2p's own relay is not used: it buffers without limit for a slow reader, and cuts a renewed reservation's
// connections when an old timer fires. Here a member's connection to the relay is its reservation.
import type { Connection, PeerId, Stream } from '@libp2p/interface';
import type { LengthPrefixedStream } from '@libp2p/utils';
import { noop } from '../../async.js';
import { MB } from '../../limits.js';
import type { Logger } from '../log.js';
import * as wire from '../wire/circuit.js';
import { MAX_CIRCUITS } from './circuit.js';
import { carrierTo } from './connections.js';
import { type Host, openStream } from './host.js';
import { type End, Splice } from './splice.js';
import { TICK_MS } from './traffic.js';

export const RELAY_LIMITS = {
  maxCircuits: MAX_CIRCUITS,
  /** That one peer has asked for. */
  maxCircuitsPerPeer: 128,
  /**
   * Past this, the connection that holds most is cut. One whose reader has stalled holds a window of 512 KB that is
   * counted here, and up to as much again in its socket's queue.
   */
  maxBufferedBytes: 32 * MB,
};

const SETUP_TIMEOUT_MS = 10_000;
const WARNING_GAP_MS = 60_000;
const { Status } = wire;

type LpStream = typeof import('@libp2p/utils').lpStream;

/** Its streams end with the host. Release it with `close()`. */
export class RelayService {
  readonly #host: Host;
  readonly #isMember: (peer: PeerId) => boolean;
  readonly #logger: Logger;
  readonly #limits: typeof RELAY_LIMITS;
  readonly #splices = new Set<Splice>();
  /** How many connections each peer has asked for, with those that are being set up. */
  readonly #askedFor = new Map<string, number>();
  #count = 0;
  #warnedAt = -Infinity;
  #timer: NodeJS.Timeout | undefined;

  /** It relays only to members, so strangers cannot use an open node to reach each other. */
  constructor(host: Host, isMember: (peer: PeerId) => boolean, logger: Logger, limits = RELAY_LIMITS) {
    this.#logger = logger;
    this.#host = host;
    this.#isMember = isMember;
    this.#limits = limits;
  }

  async start(): Promise<void> {
    const { lpStream } = await import('@libp2p/utils');
    const streams = this.#limits.maxCircuits;
    await this.#host.handle(wire.HOP, (stream, connection) => this.#serve({ stream, connection }, lpStream), {
      maxInboundStreams: streams,
      maxOutboundStreams: streams,
    });
  }

  gauges(): Record<string, number> {
    return { circuits: this.#count, circuitBytes: this.#bufferedBytes() };
  }

  close(): void {
    for (const splice of this.#splices) splice.abort();
  }

  /** libp2p aborts the stream if this rejects. */
  async #serve(from: End, lpStream: LpStream): Promise<void> {
    const stop = new AbortController();
    const { signal } = stop;
    const timer = setTimeout(() => stop.abort(), SETUP_TIMEOUT_MS);
    from.stream.addEventListener('close', () => stop.abort());
    const framed = (stream: Stream): LengthPrefixedStream<Stream> =>
      lpStream(stream, { maxDataLength: wire.MAX_CIRCUIT_MESSAGE_BYTES, maxBufferSize: MB / 16 });
    const hop = framed(from.stream);
    let status: number = Status.CONNECTION_FAILED;
    let to: End | undefined;
    let release = noop;
    try {
      const wanted = wire.decodeHopConnect((await hop.read({ signal })).subarray());
      const carrier = this.#carrierFor(from.connection, wanted);
      if (typeof carrier === 'number') status = carrier;
      else {
        release = this.#take(from.connection.remotePeer.toString());
        to = await openStream(this.#host, carrier, wire.STOP, signal);
        const far = framed(to.stream);
        await far.write(wire.encodeStopConnect(from.connection.remotePeer.toMultihash().bytes), { signal });
        if (wire.decodeStopStatus((await far.read({ signal })).subarray()) === Status.OK) {
          await hop.write(wire.encodeHopStatus(Status.OK), { signal });
          for (const each of [hop, far]) each.unwrap();
          return this.#splice(from, to, release);
        }
      }
    } catch {
      // The status says so, if the caller is still there.
    } finally {
      clearTimeout(timer);
    }
    release();
    to?.stream.abort(new Error('The relayed connection was not made'));
    await hop.write(wire.encodeHopStatus(status), { signal });
    await from.stream.close({ signal });
  }

  /** The connection to the wanted peer, or the status with which to refuse. */
  #carrierFor({ direct, remotePeer }: Connection, wanted: Uint8Array | undefined): Connection | number {
    const { maxCircuits, maxCircuitsPerPeer } = this.#limits;
    if (!wanted) return Status.UNEXPECTED_MESSAGE;
    if (!direct) return Status.PERMISSION_DENIED;
    const own = this.#askedFor.get(remotePeer.toString()) ?? 0;
    if (this.#count >= maxCircuits || own >= maxCircuitsPerPeer) {
      this.#warn(
        `Refused to relay a connection: the limit is ${maxCircuits}, and ${maxCircuitsPerPeer} for one member`,
      );
      return Status.RESOURCE_LIMIT_EXCEEDED;
    }
    const peer = this.#host.getPeers().find((each) => Buffer.compare(each.toMultihash().bytes, wanted) === 0);
    return (peer && this.#isMember(peer) && carrierTo(this.#host, peer)) || Status.NO_RESERVATION;
  }

  /** Returns the release, to be called once. */
  #take(peerId: string): () => void {
    const add = (change: number): void => {
      const own = (this.#askedFor.get(peerId) ?? 0) + change;
      if (own > 0) this.#askedFor.set(peerId, own);
      else this.#askedFor.delete(peerId);
      this.#count += change;
    };
    add(1);
    return () => add(-1);
  }

  #splice(from: End, to: End, release: () => void): void {
    const splice: Splice = new Splice(from, to, () => {
      release();
      this.#splices.delete(splice);
      if (this.#splices.size === 0) clearInterval(this.#timer);
    });
    if (this.#splices.size === 0) this.#timer = setInterval(() => this.#shed(), TICK_MS);
    this.#splices.add(splice);
  }

  #bufferedBytes(): number {
    return [...this.#splices].reduce((bytes, splice) => bytes + splice.bufferedBytes, 0);
  }

  #shed(): void {
    while (this.#bufferedBytes() > this.#limits.maxBufferedBytes) {
      [...this.#splices].reduce((a, b) => (b.bufferedBytes > a.bufferedBytes ? b : a)).abort();
      this.#warn('Cut a relayed connection whose reader was too slow');
    }
  }

  #warn(problem: string): void {
    if (performance.now() - this.#warnedAt < WARNING_GAP_MS) return;
    this.#warnedAt = performance.now();
    this.#logger.warn(this.gauges(), `${problem}. Another relay would share the load`);
  }
}
