// The calls that a node answers only with `--petals`.
import { SepalError } from '../../../errors.js';
import { MB } from '../../../limits.js';
import { MAX_UNARY_BYTES } from '../../../swarm/wire/envelope.js';
import { RPC_BACKWARD, RPC_FORWARD } from '../../../swarm/wire/protocols.js';
import { FrameStream } from '../../../swarm/net/frame-stream.js';
import { type Host, STREAM_LIMITS } from '../../../swarm/net/host.js';
import type { InferenceService } from '../../../swarm/node/main/service.js';
import { serveUnary } from '../../../swarm/net/unary.js';
import type { ForwardCall } from '../handler/forward.js';

/** The caller has a limit of its own, and its going ends the call. */
const FORWARD_TIMEOUT_MS = 600_000;

const noBackward = (): SepalError =>
  new SepalError('UNSUPPORTED_PROTOCOL', 'This is a Sepal node, which does not serve backward passes');

export async function servePasses(host: Host, service: InferenceService, maxFrameBytes: number): Promise<void> {
  const streamed: ForwardCall = { maxBytes: maxFrameBytes, chunkBytes: 4 * MB };
  await service.serveSessions(host, `${RPC_FORWARD}_stream`, streamed);
  const whole: ForwardCall = { maxBytes: MAX_UNARY_BYTES, chunkBytes: Infinity };
  await serveUnary(host, RPC_FORWARD, (request, context) => service.call(request, context, whole), {
    timeoutMs: FORWARD_TIMEOUT_MS,
  });

  await serveUnary(host, RPC_BACKWARD, () => Promise.reject(noBackward()));
  await host.handle(
    `${RPC_BACKWARD}_stream`,
    (stream) => void new FrameStream(stream, { maxFrameBytes }).fail(noBackward()),
    STREAM_LIMITS,
  );
}
