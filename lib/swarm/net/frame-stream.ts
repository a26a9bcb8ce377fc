import type { Stream, StreamCloseEvent, StreamMessageEvent } from '@libp2p/interface';
import { deferred, type Deferred, noop } from '../../async.js';
import { messageOf, SepalError, toSepalError } from '../../errors.js';
import { MB } from '../../limits.js';
import { formatError, parseError } from '../wire/error-text.js';
import { FrameDecoder, type Framing, STREAM_FRAMING } from '../wire/frames.js';
import { decodeRpcError, encodeRpcError } from '../wire/messages.js';
import { NO_BYTES } from '../wire/protobuf.js';
import { type Carrier, startDeadline } from './deadline.js';

export interface FrameStreamOptions {
  /** For a frame that is read. */
  readonly maxFrameBytes: number;
  /** What may wait unsent before a write is refused. The default is `maxFrameBytes`. */
  readonly maxUnsentBytes?: number;
  readonly framing?: Framing;
  readonly closeTimeoutMs?: number;
}

const CLOSE_TIMEOUT_MS = 5_000;
/** With more than this unread, and no reader waiting, the peer's window is left to run out. */
const READ_AHEAD_BYTES = MB / 16;
/** Up to this, copying a payload behind its header costs less than a second write. */
const MAX_JOINED_BYTES = MB / 16;
// Every stream ends with one of these, and a stack for each would be costly.
const CLOSED = new SepalError('STREAM_CLOSED', 'The stream was closed');
const PEER_CLOSED = new SepalError('STREAM_CLOSED', 'The peer closed the stream');

/** What a session needs of its stream. */
export interface Frames
  extends
    Pick<FrameStream, 'signal' | 'closed' | 'carrier' | 'unsentBytes' | 'write' | 'fail' | 'close' | 'abort'>,
    AsyncIterable<Uint8Array<ArrayBuffer>> {}

/** Owns one libp2p stream, and reads and writes it in frames. The owner ends it with `close`, `fail` or `abort`. */
export class FrameStream {
  readonly #stream: Stream;
  readonly #framing: Framing;
  readonly #decoder: FrameDecoder;
  readonly #options: FrameStreamOptions;
  readonly #stop = new AbortController();
  readonly #closed = deferred();
  #reader: Deferred<void> | undefined;
  #writers: Deferred<void> | undefined;
  /** Set once nothing more will be read: `error` is what `read` throws, if anything. */
  #finished: { error?: SepalError } | undefined;
  /** Why the stream is gone, if the peer had not finished sending by then. */
  #lost: SepalError | undefined;
  #peerEnded = false;
  #resuming = false;
  /** Set once it is closing. */
  #cancelDeadline: (() => void) | undefined;
  #released = false;

  constructor(stream: Stream, options: FrameStreamOptions) {
    this.#stream = stream;
    this.#options = options;
    this.#framing = options.framing ?? STREAM_FRAMING;
    this.#decoder = new FrameDecoder(this.#framing, options.maxFrameBytes);
    stream.addEventListener('message', this.#onMessage);
    stream.addEventListener('idle', this.#onIdle);
    stream.addEventListener('remoteCloseWrite', this.#onPeerEnd);
    stream.addEventListener('close', this.#onClose);
    // It may have ended while its protocol was being agreed. What it had received is handed over first.
    if (stream.status !== 'open') queueMicrotask(() => this.#onClose({}));
    else if (stream.remoteWriteStatus === 'closed') queueMicrotask(this.#onPeerEnd);
  }

  /**
   * Fires when either side closes or resets the stream, whether or not anybody is reading. The reason is a
   * SepalError. Frames that the peer sent before it left can still be read.
   */
  get signal(): AbortSignal {
    return this.#stop.signal;
  }

  /** Resolves when the stream has been released, however it ended. */
  get closed(): Promise<void> {
    return this.#closed.promise;
  }

  /** For a deadline. */
  readonly carrier: Carrier = () => this.#stream;

  get unreadBytes(): number {
    return this.#decoder.heldBytes + this.#stream.readBufferLength;
  }

  get unsentBytes(): number {
    return this.#stream.writeBufferLength;
  }

  /**
   * The next payload, in a buffer of its own, or undefined at the end of the input. One read at a time.
   * An error frame is thrown on the side that opened the stream; on the other, it is the end of the input.
   * After a throw the stream may still be written, so that `fail` can tell the peer why.
   */
  async read(): Promise<Uint8Array<ArrayBuffer> | undefined> {
    if (this.#reader) throw new SepalError('INVALID_ARGUMENT', 'This stream is already being read');
    try {
      while (!this.#finished) {
        const frame = this.#decoder.next();
        if (frame && !frame.isError) return frame.payload;
        if (frame && this.#stream.direction === 'outbound') throw parseError(decodeRpcError(frame.payload));
        if (frame) this.#finish();
        else if (this.#stream.readStatus === 'paused' && !this.#released) this.#resume();
        else if (this.#lost) throw this.#lost;
        else if (this.#peerEnded && this.#stream.readBufferLength === 0) {
          this.#decoder.end();
          this.#finish();
        } else await (this.#reader = deferred()).promise;
      }
    } catch (error) {
      this.#finish(toSepalError(error, 'BAD_MESSAGE'));
    }
    if (this.#finished?.error) throw this.#finished.error;
    return undefined;
  }

  /** Leaving the loop does not close the stream. */
  async *[Symbol.asyncIterator](): AsyncGenerator<Uint8Array<ArrayBuffer>> {
    for (let payload; (payload = await this.read());) yield payload;
  }

  /** Resolves when the connection has taken the whole frame. `payload` must not change or move afterwards. */
  write(payload: Uint8Array): Promise<void> {
    return this.#send(false, payload);
  }

  /** The caller's "no more input". A Python caller takes it for an error, so a server ends with `close` alone. */
  writeEnd(): Promise<void> {
    return this.#send(true, NO_BYTES);
  }

  /** Sends an error frame if it still can, and closes. */
  fail(error: unknown): Promise<void> {
    this.#send(true, encodeRpcError(formatError(error))).catch(noop);
    return this.close();
  }

  /**
   * Sends what was written, drops what was not read, and waits for the peer to close too. At the deadline it aborts.
   * It never rejects. Python takes a close for a cancellation, so a caller reads its last reply first.
   */
  close(): Promise<void> {
    if (!this.#released && !this.#cancelDeadline) {
      const { closeTimeoutMs = CLOSE_TIMEOUT_MS } = this.#options;
      const late = (): void =>
        this.abort(new SepalError('PEER_TIMEOUT', `The peer did not close the stream within ${closeTimeoutMs} ms`));
      this.#cancelDeadline = startDeadline(closeTimeoutMs, this.carrier, late);
      this.#stream.close().catch((error: unknown) => this.abort(toSepalError(error, 'PEER_LOST')));
    }
    this.#finish();
    if (!this.signal.aborted) this.#stop.abort(CLOSED);
    return this.closed;
  }

  /** Resets the stream now. Waiting reads and writes reject with `reason`. */
  abort(reason = new SepalError('CALL_ABORTED', 'The stream was aborted')): void {
    this.#release(reason);
    this.#stream.abort(reason);
    this.#finish(reason);
  }

  async #send(isError: boolean, payload: Uint8Array): Promise<void> {
    const stream = this.#stream;
    if (this.#released || this.#cancelDeadline) throw this.signal.reason;
    if (!isError && this.unsentBytes > (this.#options.maxUnsentBytes ?? this.#options.maxFrameBytes)) {
      throw new SepalError('TOO_MANY_SENDS', `The peer is not reading: ${this.unsentBytes} bytes wait to be sent`);
    }
    const header = this.#framing.encode({ isError, length: payload.length });
    try {
      if (payload.length <= MAX_JOINED_BYTES) stream.send(Buffer.concat([header, payload]));
      else for (const part of [header, payload]) stream.send(part);
    } catch (cause) {
      this.#onClose({ error: cause as Error });
      stream.abort(cause as Error);
      throw this.signal.reason;
    }
    // Not `onDrain()`, which waits only the first time, nor 'drain', which also fires while bytes are left.
    if (this.unsentBytes > 0) await (this.#writers ??= deferred()).promise;
  }

  /** Reading is over. What still comes is dropped, so that the peer's writes end and its close can arrive. */
  #finish(error?: SepalError): void {
    this.#finished ??= { error };
    this.#decoder.clear();
    if (this.#stream.readStatus === 'paused') this.#resume();
    this.#wakeReader();
  }

  #resume(): void {
    // Yamux forgets a pause that is made inside `resume`, and then overflows its read buffer.
    this.#resuming = true;
    try {
      this.#stream.resume();
    } catch {
      // Its window update found the connection gone. The buffered data came first, and 'close' reports the loss.
    }
    this.#resuming = false;
  }

  #wakeReader(): void {
    this.#reader?.resolve();
    this.#reader = undefined;
  }

  readonly #onMessage = ({ data }: StreamMessageEvent): void => {
    if (this.#finished) return;
    for (const chunk of data instanceof Uint8Array ? [data] : data) this.#decoder.push(chunk);
    const full = !this.#reader && !this.#resuming && this.#decoder.queuedBytes > READ_AHEAD_BYTES;
    if (full && this.#stream.readStatus === 'readable') this.#stream.pause();
    this.#wakeReader();
  };

  readonly #onIdle = (): void => {
    // An abort also empties the write buffer, just before 'close'.
    if (this.#stream.status === 'aborted') return;
    this.#writers?.resolve();
    this.#writers = undefined;
  };

  readonly #onPeerEnd = (): void => {
    this.#peerEnded = true;
    if (!this.signal.aborted) this.#stop.abort(PEER_CLOSED);
    this.#wakeReader();
  };

  readonly #onClose = ({ error }: Pick<StreamCloseEvent, 'error'>): void => {
    if (this.#released) return;
    // Takes over what arrived while it was paused.
    if (this.#stream.readStatus === 'paused') this.#resume();
    if (this.#peerEnded && !error) return this.#release(this.signal.reason as SepalError);
    const why = error ? messageOf(error) : 'the connection closed';
    const lost = new SepalError('PEER_LOST', `The stream to the peer broke: ${why}`, { cause: error });
    // An abort on this side has thrown away what libp2p held, so the input is not whole even if the peer ended it.
    if (!this.#peerEnded || this.#stream.status === 'aborted') this.#lost = lost;
    this.#release(lost);
  };

  #release(reason: SepalError): void {
    if (this.#released) return;
    this.#released = true;
    this.#cancelDeadline?.();
    this.#stream.removeEventListener('message', this.#onMessage);
    this.#stream.removeEventListener('idle', this.#onIdle);
    this.#stream.removeEventListener('remoteCloseWrite', this.#onPeerEnd);
    this.#stream.removeEventListener('close', this.#onClose);
    this.#writers?.reject(reason);
    this.#wakeReader();
    this.#closed.resolve();
    this.#stop.abort(reason);
  }
}
