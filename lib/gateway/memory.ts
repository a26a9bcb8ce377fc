import { SepalError } from '../errors.js';
import { MB } from '../limits.js';

/** A request whose body is up to this size is never refused for its bytes, so large ones cannot shut ordinary ones out. */
export const SMALL_BYTES = MB / 16;

/** One request's bytes. */
export interface Allowance {
  /** As `hold`, for as much of the body as has come. */
  received(bodyBytes: number): void;
  /** Sets what the request holds now, or throws `QUEUE_FULL`. */
  hold(bytes: number): void;
  /** For good: after it, `hold` counts nothing. Harmless to repeat. */
  release(): void;
}

/** The bytes of the requests that are arriving or waiting for their turn. It does no I/O. */
export class RequestMemory {
  heldBytes = 0;
  readonly #maxBytes: number;

  constructor(maxBytes: number) {
    this.#maxBytes = maxBytes;
  }

  allowance(): Allowance {
    let own = 0;
    let isLarge = false;
    let isReleased = false;
    const hold = (bytes: number): void => {
      if (isReleased) return;
      const others = this.heldBytes - own;
      // A request that is alone is taken whatever its size.
      if (isLarge && bytes > own && others > 0 && others + bytes > this.#maxBytes) {
        const message = `Waiting requests hold ${others} bytes, and --max-queued-bytes is ${this.#maxBytes}`;
        throw new SepalError('QUEUE_FULL', message, { retryAfterMs: 1000 });
      }
      this.heldBytes = others + (own = bytes);
    };
    const received = (bodyBytes: number): void => {
      isLarge = bodyBytes > SMALL_BYTES;
      hold(bodyBytes);
    };
    const release = (): void => {
      hold(0);
      isReleased = true;
    };
    return { received, hold, release };
  }
}
