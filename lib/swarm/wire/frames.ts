import { SepalError } from '../../errors.js';
import { Fifo } from '../../fifo.js';
import { allocate, badMessage, NO_BYTES } from './protobuf.js';

export interface FrameHeader {
  /** An error frame holds an RPCError. From a caller, an empty one means that there is no more input. */
  readonly isError: boolean;
  readonly length: number;
}

export interface Frame {
  readonly isError: boolean;
  /** All of a buffer that nothing else uses, so it can be moved to another thread. */
  readonly payload: Uint8Array<ArrayBuffer>;
}

export interface Framing {
  encode(header: FrameHeader): Uint8Array;
  /** Is given a header's bytes so far, one more each time, until it answers. */
  decode(bytes: readonly number[]): FrameHeader | undefined;
}

/** Streaming RPCs: a marker byte, then the length in eight bytes, big-endian. */
export const STREAM_FRAMING: Framing = {
  encode({ isError, length }) {
    const header = Buffer.alloc(9);
    header[0] = Number(isError);
    header.writeUIntBE(length, 3, 6);
    return header;
  },
  decode(bytes) {
    if (bytes[0]! > 1) throw badMessage(`A frame must start with the marker 0 or 1, not ${bytes[0]}`);
    if (bytes.length < 9) return undefined;
    return { isError: bytes[0] === 1, length: bytes.slice(1).reduce((sum, byte) => sum * 256 + byte) };
  },
};

/** Unary RPCs: the length as a varint. Their errors travel inside the envelope. */
export const UNARY_FRAMING: Framing = {
  encode({ length }) {
    const bytes = [];
    for (; length > 127; length >>>= 7) bytes.push((length & 127) | 128);
    return Uint8Array.of(...bytes, length);
  },
  decode(bytes) {
    if (bytes.at(-1)! < 128) {
      return { isError: false, length: bytes.reduceRight((sum, byte) => sum * 128 + (byte & 127), 0) };
    }
    if (bytes.length === 10) throw badMessage("A unary message's length is not a varint");
    return undefined;
  },
};

export const frameTooLarge = (length: number, maxBytes: number): SepalError =>
  new SepalError('PAYLOAD_TOO_LARGE', `A frame of ${length} bytes is over the limit of ${maxBytes}`);

/**
 * Cuts a stream of chunks into frames, one for each call of `next`. Its owner bounds what waits, by `queuedBytes`.
 * A declared length reserves nothing: a payload's buffer is at most twice the bytes that have arrived.
 */
export class FrameDecoder {
  readonly #framing: Framing;
  readonly #maxFrameBytes: number;
  readonly #chunks = new Fifo<Uint8Array>();
  /** How much of the first chunk has been read. */
  #at = 0;
  #queuedBytes = 0;
  #headerBytes: number[] = [];
  #header: FrameHeader | undefined;
  #payload = NO_BYTES;
  #filled = 0;

  constructor(framing: Framing, maxFrameBytes: number) {
    this.#framing = framing;
    this.#maxFrameBytes = maxFrameBytes;
  }

  /** Pushed, and not yet looked at by `next`. */
  get queuedBytes(): number {
    return this.#queuedBytes;
  }

  /** Everything that it holds, the frame in progress included. */
  get heldBytes(): number {
    return this.#queuedBytes + this.#payload.length;
  }

  /** Keeps the chunk, without a copy, until `next` has read it. */
  push(chunk: Uint8Array): void {
    if (chunk.length === 0) return;
    this.#chunks.push(chunk);
    this.#queuedBytes += chunk.length;
  }

  /** The next whole frame, if it has arrived. After a throw the stream cannot be read any further. */
  next(): Frame | undefined {
    while (!this.#header && this.#queuedBytes > 0) {
      this.#headerBytes.push(this.#chunks.peek()![this.#at]!);
      this.#advance(1);
      this.#header = this.#framing.decode(this.#headerBytes);
    }
    if (!this.#header) return undefined;
    const { isError, length } = this.#header;
    if (length > this.#maxFrameBytes) throw frameTooLarge(length, this.#maxFrameBytes);
    this.#fill(length);
    if (this.#filled < length) return undefined;
    const payload = length === 0 ? new Uint8Array() : (this.#payload as Frame['payload']);
    this.#startFrame();
    return { isError, payload };
  }

  /** For when the input has ended and `next` has nothing: throws if it ended inside a frame. */
  end(): void {
    if (this.#headerBytes.length === 0) return;
    const where = this.#header ? `after ${this.#filled} of its ${this.#header.length} bytes` : 'in its header';
    throw badMessage(`The stream ended inside a frame, ${where}`);
  }

  clear(): void {
    this.#chunks.clear();
    this.#at = this.#queuedBytes = 0;
    this.#startFrame();
  }

  #fill(length: number): void {
    const target = Math.min(length, this.#filled + this.#queuedBytes);
    if (target > this.#payload.length) {
      const grown = allocate(Math.min(length, 2 * target));
      grown.set(this.#payload.subarray(0, this.#filled));
      this.#payload = grown;
    }
    while (this.#filled < target) {
      const part = this.#chunks.peek()!.subarray(this.#at, this.#at + target - this.#filled);
      this.#payload.set(part, this.#filled);
      this.#filled += part.length;
      this.#advance(part.length);
    }
  }

  #advance(bytes: number): void {
    this.#queuedBytes -= bytes;
    this.#at += bytes;
    if (this.#at < this.#chunks.peek()!.length) return;
    this.#chunks.shift();
    this.#at = 0;
  }

  #startFrame(): void {
    this.#headerBytes = [];
    this.#header = undefined;
    this.#payload = NO_BYTES;
    this.#filled = 0;
  }
}
