// Forward passes, and the refusal of backward ones.
import { noop, settlesWithin } from '../../../async.js';
import { SepalError } from '../../../errors.js';
import { MB } from '../../../limits.js';
import { FrameStream } from '../../../swarm/net/frame-stream.js';
import { type Host, STREAM_LIMITS } from '../../../swarm/net/host.js';
import { serveUnary, type UnaryContext } from '../../../swarm/net/unary.js';
import type { SessionService } from '../../../swarm/node/main/service.js';
import { MAX_UNARY_BYTES } from '../../../swarm/wire/envelope.js';
import { RPC_BACKWARD, RPC_FORWARD } from '../../wire/protocols.js';
import type { ForwardCall } from '../calls.js';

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

/** A session of one frame and one reply. */
function forwardWhole(
  service: SessionService,
  frame: Uint8Array,
  { peer: from, signal }: UnaryContext,
): Promise<Uint8Array> {
  const metadata: ForwardCall = { kind: 'forward', maxBytes: MAX_UNARY_BYTES, chunkBytes: Infinity };
  return service.withPeer(from.toString(), (peer) =>
    service.withSession(peer, { signal, metadata }, async (session) => {
      void Promise.allSettled([session.send(frame), session.close()]); // The reader has the reason for a failure.
      const replies = [];
      for await (const reply of session) replies.push(reply);
      return replies[0]!;
    }),
  );
}

export async function servePasses(host: Host, service: SessionService, maxFrameBytes: number): Promise<void> {
  await serveUnary(host, RPC_FORWARD, (request, context) => forwardWhole(service, request, context), {
    timeoutMs: FORWARD_TIMEOUT_MS,
  });
  const streamed: ForwardCall = { kind: 'forward', maxBytes: maxFrameBytes, chunkBytes: 4 * MB };
  await service.handle(host, `${RPC_FORWARD}_stream`, (frames, peer) =>
    service.serveStream(frames, peer, streamed, async (session, write) => {
      // A send fails only if the session has ended, and then its reader has the reason.
      void service.readFrames(frames, session, peer, (frame) => session.send(frame, { transfer: true }).catch(noop));
      for await (const reply of session) await write(reply);
    }),
  );

  await serveUnary(host, RPC_BACKWARD, () => Promise.reject(noBackward()));
  await host.handle(
    `${RPC_BACKWARD}_stream`,
    (stream) => void refuseBackward(new FrameStream(stream, { maxFrameBytes })),
    STREAM_LIMITS,
  );
}
