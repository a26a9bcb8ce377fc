// The calls that a node answers and makes only with `--petals`.
import { peerIdFromString } from '@libp2p/peer-id';
import { noop, settlesWithin } from '../../../async.js';
import { SepalError } from '../../../errors.js';
import { MB } from '../../../limits.js';
import { MAX_UNARY_BYTES } from '../../../swarm/wire/envelope.js';
import { RPC_PUSH } from '../../../swarm/wire/protocols.js';
import { RPC_BACKWARD, RPC_FORWARD } from '../../wire/protocols.js';
import { FrameStream } from '../../../swarm/net/frame-stream.js';
import { type Host, STREAM_LIMITS } from '../../../swarm/net/host.js';
import type { SessionService } from '../../../swarm/node/main/service.js';
import { callUnary, serveUnary } from '../../../swarm/net/unary.js';
import type { ForwardCall } from '../forward-call.js';
import { call, serveInference, serveSessions } from './inference.js';

/** The caller has a limit of its own, and its going ends the call. */
const FORWARD_TIMEOUT_MS = 600_000;
/** How long the request for a backward pass may take to arrive before it is refused anyway. */
const DISCARD_MS = 5_000;

const noBackward = (): SepalError =>
  new SepalError('UNSUPPORTED_PROTOCOL', 'This is a Sepal node, which does not serve backward passes');

/** Reads the request first. A Python caller that is still writing would see a broken pipe, and not the reason. */
async function refuseBackward(frames: FrameStream): Promise<void> {
  const discard = async (): Promise<void> => {
    while (await frames.read());
  };
  await settlesWithin(discard().catch(noop), DISCARD_MS);
  await frames.fail(noBackward());
}

export async function servePasses(host: Host, service: SessionService, maxFrameBytes: number): Promise<void> {
  const streamed: ForwardCall = { maxBytes: maxFrameBytes, chunkBytes: 4 * MB };
  await serveInference(host, service);
  await serveSessions(host, service, `${RPC_FORWARD}_stream`, streamed);
  const whole: ForwardCall = { maxBytes: MAX_UNARY_BYTES, chunkBytes: Infinity };
  await serveUnary(host, RPC_FORWARD, (request, context) => call(service, request, context, whole), {
    timeoutMs: FORWARD_TIMEOUT_MS,
  });

  await serveUnary(host, RPC_BACKWARD, () => Promise.reject(noBackward()));
  await host.handle(
    `${RPC_BACKWARD}_stream`,
    (stream) => void refuseBackward(new FrameStream(stream, { maxFrameBytes })),
    STREAM_LIMITS,
  );
}

/** Resolves to whether the peer took it. Rejects only if the peer cannot be reached. */
export async function pushById(host: Host, peerId: string, frame: Uint8Array, signal: AbortSignal): Promise<boolean> {
  try {
    await callUnary(host, peerIdFromString(peerId), RPC_PUSH, frame, { signal });
    return true;
  } catch (error) {
    if (error instanceof SepalError && error.code !== 'PEER_UNREACHABLE') return false;
    throw error;
  }
}
