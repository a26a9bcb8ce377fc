// The private parts of a libp2p connection that traffic.ts reaches. The specs of slow links fail if they move.
import type { Duplex } from 'node:stream';
import type { Connection, Stream, StreamMuxer } from '@libp2p/interface';
import { MB } from '../../limits.js';

export type Socket = Pick<import('node:net').Socket, 'bytesRead' | 'bytesWritten' | 'writableLength'>;

/** Yamux. */
export interface Muxer extends StreamMuxer {
  rtt: number;
  /** Holds a frame until all of it has arrived. */
  readonly decoder: { readonly buffer: { readonly byteLength: number } };
  /** The encrypted connection. Only TLS has a socket. */
  readonly maConn: { readonly socket?: { readonly _handle: { readonly _parentWrap?: { stream?: Duplex } } | null } };
  ping(): Promise<number>;
  sendFrame(header: { type: number; flag: number; streamID: number; length: number }): void;
  onCreateStream(options: unknown): Stream;
}

/** A window update of no bytes, for a stream that does not exist. Yamux has a peer ignore it. */
const FILLER = { type: 1, flag: 0, streamID: 2 ** 32 - 1, length: 0 };
/** Calls, beats and single tokens are below this. */
const SHORT_BYTES = MB / 16;

export function partsOf(connection: Connection): { socket: Socket; muxer: Muxer } {
  const { maConn, muxer } = connection as unknown as { maConn: { socket: Socket }; muxer: Muxer };
  return { socket: maConn.socket, muxer };
}

/**
 * Whether it can carry a new stream. A peer's goodbye closes only the muxer, and until the socket ends too, libp2p
 * gives the connection to every dial. So such a one is ended here.
 */
export function checkAlive(connection: Connection): boolean {
  if (connection.status !== 'open') return false;
  if (partsOf(connection).muxer.status !== 'closed') return true;
  connection.abort(new Error('The peer has closed the connection'));
  return false;
}

/** Sends bytes that mean nothing, and need no open stream. */
export function sendFiller(muxer: Muxer): void {
  try {
    muxer.sendFrame(FILLER);
  } catch {
    // The connection is closing.
  }
}

/** libp2p's TLS stops reading while a write waits. A sender is then deaf, and two senders wait for each other. */
export function keepReading(muxer: Muxer): void {
  const ciphertext = muxer.maConn.socket?._handle?._parentWrap?.stream;
  ciphertext?.on('pause', () => ciphertext.resume()).resume();
}

/**
 * A full connection serves its oldest stream first, so a new one could not even agree on a protocol until the others
 * had nothing left to send. A short write joins the connection's queue at once. The stream's window still limits it.
 */
export function letShortWritesPass(stream: Stream): void {
  const send = stream.send.bind(stream);
  stream.send = (data): boolean => {
    if (stream.writeBufferLength + data.byteLength > SHORT_BYTES) return send(data);
    stream.writableNeedsDrain = false;
    return send(data) || stream.writeBufferLength === 0;
  };
}
