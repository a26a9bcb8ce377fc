import type { Connection } from '@libp2p/interface';
import { noop, settlesWithin } from '../../async.js';
import { messageOf, SepalError, toSepalError } from '../../errors.js';
import { parseAddress } from '../net/addresses.js';
import { type Frames, FrameStream, type FrameStreamOptions } from '../net/frame-stream.js';
import { connect, type Host, openStream } from '../net/host.js';
import type { Span } from '../rules/routing.js';
import { NO_BYTES } from '../wire/protobuf.js';

/** How a hop reaches its node. */
export interface HopTransport extends FrameStreamOptions {
  readonly host: Host;
  readonly protocol: string;
  /** Starts to watch for a node that has frozen, and returns the release. */
  watch(connection: Connection): () => void;
  /** In place of a dial, if it gives anything. */
  openLocally?(span: Span): Frames | undefined;
}

export interface HopListener {
  /** A throw fails the hop. */
  receive(frame: Uint8Array): void;
  /** At most once, and not after `close` or `abort`. */
  failed(error: SepalError): void;
}

const CLOSE_TIMEOUT_MS = 2000;

/** The stream of one session on one node. It owns the stream, and its share of the heartbeat. */
export class Hop {
  readonly #span: Span;
  readonly #stop = new AbortController();
  readonly #done: Promise<void>;
  #frames: Frames | undefined;
  #isClosing = false;

  /** Dials, and sends `greeting`. Close it whatever happens. */
  constructor(span: Span, transport: HopTransport, greeting: Uint8Array, listener: HopListener) {
    this.#span = span;
    this.#done = this.#run(transport, greeting, listener);
  }

  /** Only after the node has answered the greeting. */
  write(frame: Uint8Array): void {
    // Any other write fails with its stream, and the reader has the better reason.
    this.#frames?.write(frame).catch((error: SepalError) => error.code === 'TOO_MANY_SENDS' && this.fail(error));
  }

  fail(error: SepalError): void {
    this.#frames?.abort(error);
  }

  /** An empty frame is the end of the input. */
  async close(): Promise<void> {
    this.#isClosing = true;
    this.write(NO_BYTES);
    if (!this.#frames || !(await settlesWithin(this.#done, CLOSE_TIMEOUT_MS))) await this.abort();
  }

  abort(): Promise<void> {
    this.#isClosing = true;
    this.#stop.abort();
    this.#frames?.abort();
    return this.#done;
  }

  async #run(transport: HopTransport, greeting: Uint8Array, listener: HopListener): Promise<void> {
    const { member, start, end } = this.#span;
    const { signal } = this.#stop;
    let release = noop;
    try {
      // Not before the constructor has returned, so that a failure finds its hop in place.
      this.#frames = await Promise.resolve(transport.openLocally?.(this.#span));
      if (!this.#frames) {
        const address = parseAddress(member.address, 'join');
        const connection = await connect(transport.host, address, signal).catch(({ cause }: Error) => {
          throw new SepalError('PEER_UNREACHABLE', `Cannot reach it: ${messageOf(cause)}`, { cause });
        });
        // Before the stream is opened, because a frozen node would leave that hanging.
        release = transport.watch(connection);
        const { stream } = await openStream(transport.host, connection, transport.protocol, signal);
        this.#frames = new FrameStream(stream, transport);
      }
      signal.throwIfAborted();
      this.write(greeting);
      for await (const frame of this.#frames) if (!this.#isClosing) pass(frame, listener);
      if (!this.#isClosing) throw new SepalError('PEER_LOST', 'It closed the session');
      await this.#frames.close();
    } catch (thrown) {
      this.#frames?.abort();
      const { code, message, status, retryAfterMs } = toSepalError(thrown, 'PEER_ERROR');
      const where = `Blocks ${start}:${end} at ${member.address}`;
      if (!this.#isClosing) listener.failed(new SepalError(code, `${where}: ${message}`, { status, retryAfterMs }));
    }
    release();
  }
}

function pass(frame: Uint8Array, listener: HopListener): void {
  try {
    listener.receive(frame);
  } catch (cause) {
    if ((cause as SepalError).code === 'BAD_OUTPUT') throw cause;
    // The node's fault, not the request's, so another node may do better.
    throw new SepalError('PEER_ERROR', `Its reply is wrong: ${messageOf(cause)}`, { cause });
  }
}
