// hivemind's unary RPCs: a new stream for each call, and one envelope each way.
import { randomBytes } from 'node:crypto';
import type { Connection, PeerId } from '@libp2p/interface';
import { deferred, onAbort } from '../../async.js';
import { SepalError } from '../../errors.js';
import {
  CALL_ID_BYTES,
  decodeCall,
  decodeReply,
  encodeCall,
  encodeReply,
  MAX_UNARY_BYTES,
  type UnaryCall,
} from '../wire/envelope.js';
import { formatError, parseError } from '../wire/error-text.js';
import { frameTooLarge, UNARY_FRAMING } from '../wire/frames.js';
import { badMessage } from '../wire/protobuf.js';
import { type Carrier, startDeadline } from './deadline.js';
import { FrameStream } from './frame-stream.js';
import { abortReason, connect, type Host, openStream, STREAM_LIMITS, type Target } from './host.js';

export interface UnaryContext {
  /** The caller, as its connection proved it. */
  readonly peer: PeerId;
  /** Fires when the caller cancels or is lost, at the timeout, and once the call is over. */
  readonly signal: AbortSignal;
}

/** `request` is a view of a buffer that holds only this call. A throw goes to the caller as error text. */
type UnaryHandler = (request: Uint8Array, context: UnaryContext) => Uint8Array | Promise<Uint8Array>;

interface CallOptions {
  /** For the whole call, dialling included. It starts anew while the connection is backed up. */
  readonly timeoutMs?: number | undefined;
  readonly signal?: AbortSignal | undefined;
  /** Gets the time from the request to the reply, which leaves out dialling and opening the stream. */
  readonly onRoundTrip?: ((ms: number) => void) | undefined;
}

const TIMEOUT_MS = 30_000;
const FRAMES = { framing: UNARY_FRAMING, maxFrameBytes: MAX_UNARY_BYTES };

/** A Python peer meets an envelope that is too large with silence, so it is refused on this side. */
function checkSize(envelope: Uint8Array): Uint8Array {
  if (envelope.length > MAX_UNARY_BYTES) throw frameTooLarge(envelope.length, MAX_UNARY_BYTES);
  return envelope;
}

interface Deadline {
  readonly signal: AbortSignal;
  readonly release: () => void;
}

/** Its signal's reason is always a SepalError. */
function limitCall(protocol: string, timeoutMs: number, carrier: Carrier, outer: AbortSignal | undefined): Deadline {
  const stop = new AbortController();
  const late = (): void =>
    stop.abort(new SepalError('PEER_TIMEOUT', `A call of ${protocol} did not finish within ${timeoutMs} ms`));
  const cancel = startDeadline(timeoutMs, carrier, late);
  const unwatch = outer && onAbort(outer, () => stop.abort(abortReason(outer)));
  return {
    signal: stop.signal,
    release() {
      cancel();
      unwatch?.();
    },
  };
}

export async function callUnary(
  host: Host,
  target: Target,
  protocol: string,
  request: Uint8Array,
  options: CallOptions = {},
): Promise<Uint8Array> {
  if (options.signal?.aborted) throw abortReason(options.signal);
  let connection: Connection | undefined;
  const { signal, release } = limitCall(protocol, options.timeoutMs ?? TIMEOUT_MS, () => connection, options.signal);
  let frames: FrameStream | undefined;
  try {
    connection = await connect(host, target, signal);
    const { stream } = await openStream(host, connection, protocol, signal);
    frames = new FrameStream(stream, FRAMES);
    signal.throwIfAborted();
    onAbort(signal, () => frames?.abort(abortReason(signal)));

    const callId = randomBytes(CALL_ID_BYTES);
    const peer = connection.remotePeer.toMultihash().bytes;
    const sentAt = performance.now();
    await frames.write(checkSize(encodeCall({ callId, peer, protocol, data: request })));
    // Our side stays open until the reply is here, because closing it cancels the call.
    const envelope = await frames.read();
    if (!envelope) throw new SepalError('PEER_LOST', `The peer closed a call of ${protocol} without a reply`);
    options.onRoundTrip?.(performance.now() - sentAt);
    const reply = decodeReply(envelope);
    if (!callId.equals(reply.callId)) throw badMessage(`The reply to a call of ${protocol} has another call's id`);
    if ('error' in reply) throw parseError(reply.error);
    return reply.data;
  } finally {
    release();
    void frames?.close();
  }
}

/** Serves until `host.unhandle(protocol)` or the host stops. The timeout covers the request's arrival too. */
export function serveUnary(
  host: Host,
  protocol: string,
  handler: UnaryHandler,
  { timeoutMs = TIMEOUT_MS }: Pick<CallOptions, 'timeoutMs'> = {},
): Promise<void> {
  async function answer(call: UnaryCall, context: UnaryContext): Promise<Uint8Array> {
    const { callId } = call;
    try {
      if (call.protocol !== protocol) throw badMessage(`A call on a stream of ${protocol} names another protocol`);
      context.signal.throwIfAborted();
      return checkSize(encodeReply({ callId, data: await untilAborted(handler(call.data, context), context.signal) }));
    } catch (error) {
      return encodeReply({ callId, error: formatError(error) });
    }
  }

  async function serve(frames: FrameStream, connection: Connection): Promise<void> {
    const { signal, release } = limitCall(protocol, timeoutMs, () => connection, frames.signal);
    try {
      const envelope = await untilAborted(frames.read(), signal);
      if (!envelope) return frames.abort();
      const reply = await answer(decodeCall(envelope), { peer: connection.remotePeer, signal });
      await untilAborted(frames.write(reply), signal);
      void frames.close();
    } catch (error) {
      // Without a call id there is no way to say why. A reply that was written still gets its time to leave.
      if (signal.aborted) void frames.close();
      else frames.abort(error as SepalError);
    } finally {
      release();
    }
  }

  return host.handle(
    protocol,
    (stream, connection) => void serve(new FrameStream(stream, FRAMES), connection),
    STREAM_LIMITS,
  );
}

/** Stops waiting for `work`, which may ignore the signal. For a signal that lives no longer than one call. */
function untilAborted<T>(work: T | Promise<T>, signal: AbortSignal): Promise<T> {
  const { promise, resolve, reject } = deferred<T>();
  Promise.resolve(work).then(resolve, reject);
  if (signal.aborted) reject(signal.reason);
  else onAbort(signal, () => reject(signal.reason));
  return promise;
}
