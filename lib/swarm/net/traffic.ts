// All the streams of a connection share one queue in each direction, and on a slow link a short message can wait in it
// for minutes. So a connection is judged by the bytes that arrive on it, and not by how soon a message is answered.
import type { Connection, Stream } from '@libp2p/interface';
import { noop } from '../../async.js';
import { SepalError } from '../../errors.js';
import {
  countCarried,
  keepReading,
  letShortWritesPass,
  type Muxer,
  partsOf,
  prepareToCarry,
  sendFiller,
  type Socket,
} from './muxer.js';

export const TICK_MS = 250;
/** A connection is pinged after this much silence, and ended if the peer has not been heard 30 s later. */
const QUIET_MS = 10_000;
const DEAD_MS = QUIET_MS + 30_000;
/** More than pings and heartbeats move in a tick, so that those do not set off more of themselves. */
const DATA_BYTES = 256;
/** A ping that takes this long waits in a queue, whatever the distance. */
const LATE_PING_MS = 1_000;

const watched = new WeakMap<Connection | Stream, Traffic>();

/** Watches one connection, and ends with it. It counts timer ticks, so a pause of this process is not silence. */
class Traffic {
  msSinceBacklog = Infinity;
  readonly #connection: Connection;
  readonly #socket: Socket;
  readonly #muxer: Muxer;
  /** For a relayed connection: that of the connection to the relay. */
  readonly #outer: Traffic | undefined;
  #silentMs = 0;
  #pingMs = 0;
  #bytesRead = 0;
  #bytesAtPing = 0;
  #pinging = false;
  #firstRoundTripMs: number | undefined;

  constructor(connection: Connection) {
    const { socket, carrier, muxer } = partsOf(connection);
    this.#socket = socket ?? countCarried(connection);
    this.#muxer = muxer;
    this.#outer = carrier && watched.get(carrier);
    this.#connection = connection;
    const timer = setInterval(() => this.#tick(), TICK_MS);
    connection.addEventListener('close', () => clearInterval(timer), { once: true });
    this.#ping();
  }

  #tick(): void {
    const { bytesRead, bytesWritten, writableLength } = this.#socket;
    const arrived = bytesRead - this.#bytesRead;
    this.#bytesRead = bytesRead;
    this.#pingMs = this.#pinging ? this.#pingMs + TICK_MS : 0;
    // Other traffic with the relay can hold up all of this connection's bytes.
    const isHeldUp = this.#outer !== undefined && this.#outer.#isCongested();
    this.#silentMs = arrived > 0 || isHeldUp ? 0 : this.#silentMs + TICK_MS;
    if (this.#silentMs >= DEAD_MS) {
      return this.#connection.abort(new SepalError('PEER_TIMEOUT', `the peer was silent for ${DEAD_MS} ms`));
    }
    // A ping passes through both queues, also their parts in the kernel and in routers, which nothing else shows.
    const queued = this.#pinging || writableLength > 0 || this.#muxer.decoder.buffer.byteLength > 0;
    this.msSinceBacklog = (queued && arrived > 0) || isHeldUp ? 0 : this.msSinceBacklog + TICK_MS;

    if (this.#muxer.status !== 'open' || this.#connection.status !== 'open') return;
    // The sender would otherwise hear nothing until a whole frame had arrived here.
    if (arrived > DATA_BYTES) sendFiller(this.#muxer);
    if (bytesRead + bytesWritten - this.#bytesAtPing > DATA_BYTES || this.#silentMs >= QUIET_MS) this.#ping();
  }

  #isCongested(): boolean {
    return this.#pingMs >= LATE_PING_MS && this.msSinceBacklog <= LATE_PING_MS;
  }

  #ping(): void {
    if (this.#pinging) return;
    this.#pingMs = 0;
    this.#pinging = true;
    this.#bytesAtPing = this.#socket.bytesRead + this.#socket.bytesWritten;
    this.#muxer.ping().then((ms) => {
      this.#pinging = false;
      // Yamux widens its windows to fit the round trip, so one that includes the queue would lengthen the queue.
      this.#muxer.rtt = this.#firstRoundTripMs ??= ms;
    }, noop);
  }
}

/** For a connection that has just opened. */
export function watchTraffic(connection: Connection): void {
  if (connection.status !== 'open') return;
  const traffic = new Traffic(connection);
  const { muxer, carrier } = partsOf(connection);
  if (carrier) prepareToCarry(carrier);
  const adopt = (stream: Stream): Stream => {
    watched.set(stream, traffic);
    letShortWritesPass(stream);
    return stream;
  };
  watched.set(connection, traffic);
  keepReading(muxer);
  muxer.addEventListener('stream', ({ detail }) => adopt(detail));
  const create = muxer.onCreateStream.bind(muxer);
  muxer.onCreateStream = (options): Stream => adopt(create(options));
}

/** How long ago a connection, or a stream's, was last backed up: bytes were arriving, and messages had to queue. */
export const msSinceBacklog = (of: Connection | Stream | undefined): number =>
  (of && watched.get(of))?.msSinceBacklog ?? Infinity;
