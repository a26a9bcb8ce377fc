// Joins two streams, and lets neither send faster than the other takes.
import type { Connection, Stream, StreamMessageEvent } from '@libp2p/interface';
import { noop } from '../../async.js';
import { MB } from '../../limits.js';
import { partsOf, prepareToCarry } from './muxer.js';

/** A stream, and the connection that it is on. */
export interface End {
  readonly stream: Stream;
  readonly connection: Connection;
}

/** With more than this in its connection's queue, a stream is given no more. */
const FULL_BYTES = MB / 16;

/** Passes on what `from` receives, until it ends. Returns the function that stops. */
function forward(from: Stream, { stream: to, connection }: End, fail: (error: unknown) => void): () => void {
  const queue = partsOf(connection).muxer.maConn;
  const isFull = (): boolean => to.writeBufferLength > 0 || queue.writeBufferLength > FULL_BYTES;
  const pauseIfFull = (): unknown => from.readStatus === 'readable' && isFull() && from.pause();
  // Yamux forgets a pause that is made inside `resume`.
  let isResuming = false;
  const resume = (): void => {
    if (from.readStatus !== 'paused' || to.writeBufferLength > 0) return;
    isResuming = true;
    from.resume();
    isResuming = false;
    pauseIfFull();
  };
  // 'idle' fires inside a write. Every stream that waits for the queue gets a turn, even if the first fills it again.
  const resumeSoon = (): unknown => from.readStatus === 'paused' && Promise.resolve().then(resume).catch(fail);
  const close = (): void => void to.close().catch(noop);
  from.addEventListener('message', ({ data }: StreamMessageEvent) => {
    try {
      to.send(data);
      if (!isResuming) pauseIfFull();
    } catch (error) {
      fail(error);
    }
  });
  from.addEventListener('end', close);
  to.addEventListener('idle', () => isFull() || resumeSoon());
  queue.addEventListener('idle', resumeSoon);
  if (from.readableEnded) close();
  // The other listeners go with their streams.
  return () => queue.removeEventListener('idle', resumeSoon);
}

const isOver = ({ stream }: End): boolean => stream.status !== 'open' && stream.status !== 'closing';

const isBroken = (end: End): boolean =>
  isOver(end) && (end.stream.status !== 'closed' || partsOf(end.connection).muxer.status !== 'open');

/** Owns both streams. If one breaks, so does the other. `onEnd` is called once, when both are over. */
export class Splice {
  readonly #ends: readonly End[];

  constructor(a: End, b: End, onEnd: () => void) {
    const ends = (this.#ends = [a, b]);
    const abort = (): void => this.abort();
    const stops = [forward(a.stream, b, abort), forward(b.stream, a, abort)];
    const onClose = (): void => {
      if (ends.some(isBroken)) abort();
      if (!ends.every(isOver) || stops.length === 0) return;
      for (const stop of stops.splice(0)) stop();
      onEnd();
    };
    for (const { stream } of ends) {
      prepareToCarry(stream);
      stream.addEventListener('close', onClose);
    }
    queueMicrotask(onClose);
  }

  get bufferedBytes(): number {
    return this.#ends.reduce((bytes, { stream }) => bytes + stream.readBufferLength + stream.writeBufferLength, 0);
  }

  abort(): void {
    for (const { stream } of this.#ends) stream.abort(new Error('The relayed connection was cut'));
  }
}
