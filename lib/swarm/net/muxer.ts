// The private parts of a libp2p connection that Sepal reaches. The specs of slow links fail if they move.
import type { Duplex } from 'node:stream';
import type { Connection, MessageStream, Stream, StreamMuxer } from '@libp2p/interface';
import { noop } from '../../async.js';
import { MB } from '../../limits.js';

export type Socket = Pick<import('node:net').Socket, 'bytesRead' | 'bytesWritten' | 'writableLength' | 'localAddress'>;

interface FrameHeader {
  readonly type: number;
  readonly flag: number;
  readonly streamID: number;
  readonly length: number;
}

interface Bytes {
  readonly byteLength: number;
  sublist(start: number, end: number): Bytes;
}

interface YamuxStream {
  recvWindow: number;
  maxStreamWindowSize: number;
  sendFrame: (header: FrameHeader, body?: Bytes) => boolean;
  onMuxerNeedsDrain: () => void;
}

/** Under the encryption: a socket, or for a relayed connection a stream to the relay. */
interface Wire extends MessageStream {
  readonly socket?: Socket;
  readonly stream?: Stream;
  sendData: (data: Bytes) => unknown;
}

/** Yamux. */
export interface Muxer extends StreamMuxer {
  rtt: number;
  /** Holds a frame until all of it has arrived. */
  readonly decoder: { readonly buffer: { readonly byteLength: number } };
  /** The encrypted connection. Only TLS has a socket. */
  readonly maConn: MessageStream & {
    readonly socket?: { readonly _handle: { readonly _parentWrap?: { stream?: Duplex } } | null };
  };
  ping(): Promise<number>;
  sendFrame(header: FrameHeader): void;
  onCreateStream(options: unknown): Stream;
}

/** A window update of no bytes, for a stream that does not exist. Yamux has a peer ignore it. */
const FILLER = { type: 1, flag: 0, streamID: 2 ** 32 - 1, length: 0 };
/** Calls, beats and single tokens are below this. */
const SHORT_BYTES = MB / 16;
/** A relay passes on only whole frames, and its far end takes a long wait for one as silence. */
const MAX_CARRIED_FRAME_BYTES = MB / 64;
/** What one relayed connection may have on its way to the relay, or from it: 10 MB/s at a round trip of 50 ms. */
const CARRIED_WINDOW_BYTES = MB / 2;

export const wireOf = (connection: Connection): Wire => (connection as unknown as { maConn: Wire }).maConn;

/** A relayed connection has no socket, and a `carrier` in its place. */
export function partsOf(connection: Connection): { socket?: Socket; carrier?: Stream; muxer: Muxer } {
  const { socket, stream: carrier } = wireOf(connection);
  return { socket, carrier, muxer: (connection as unknown as { muxer: Muxer }).muxer };
}

/** Counts a relayed connection's bytes from now on, as a socket does. */
export function countCarried(connection: Connection): Socket {
  const wire = wireOf(connection);
  const counts = {
    bytesRead: 0,
    bytesWritten: 0,
    get writableLength(): number {
      return wire.stream!.writeBufferLength;
    },
  };
  const sendData = wire.sendData.bind(wire);
  wire.sendData = (data): unknown => ((counts.bytesWritten += data.byteLength), sendData(data));
  wire.stream!.addEventListener('message', ({ data }) => (counts.bytesRead += data.byteLength));
  return counts;
}

/**
 * For a stream that carries a relayed connection. Only its window holds it back: if it waited for older streams, so
 * would the heartbeats inside it.
 */
export function prepareToCarry(stream: Stream): void {
  const yamux = stream as unknown as YamuxStream;
  const { sendFrame } = yamux;
  yamux.recvWindow = yamux.maxStreamWindowSize = CARRIED_WINDOW_BYTES;
  yamux.onMuxerNeedsDrain = noop;
  yamux.sendFrame = (header, body): boolean => {
    if (!body) sendFrame(header);
    for (let at = 0; body && at < body.byteLength; at += MAX_CARRIED_FRAME_BYTES) {
      const piece = body.sublist(at, Math.min(at + MAX_CARRIED_FRAME_BYTES, body.byteLength));
      sendFrame({ ...header, length: piece.byteLength }, piece);
    }
    return true;
  };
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
