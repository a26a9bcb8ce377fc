import { noop } from '../../../async.js';
import { SepalError } from '../../../errors.js';
import type { Host } from '../../../swarm/net/host.js';
import { serveUnary, type UnaryContext } from '../../../swarm/net/unary.js';
import type { SessionService } from '../../../swarm/node/main/service.js';
import { encodeResponse } from '../../../swarm/wire/messages.js';
import { RPC_INFERENCE, RPC_PUSH } from '../../../swarm/wire/protocols.js';

/** Each stream of the protocol is a session, whose handler is given `metadata`. */
export function serveSessions(host: Host, service: SessionService, protocol: string, metadata: unknown): Promise<void> {
  return service.handle(host, protocol, (frames, peer) =>
    service.serveStream(frames, peer, metadata, async (session, write) => {
      // A send fails only if the session has ended, and then its reader has the reason.
      void service.readFrames(frames, session, peer, (frame) =>
        session.sendFrame(frame, { transfer: true }).catch(noop),
      );
      for await (const reply of session) await write(reply);
    }),
  );
}

/** A session of one frame and one reply. */
export function call(
  service: SessionService,
  frame: Uint8Array,
  { peer: from, signal }: UnaryContext,
  metadata: unknown,
): Promise<Uint8Array> {
  return service.withPeer(from.toString(), (peer) =>
    service.withSession(peer, { signal, metadata }, async (session) => {
      void Promise.allSettled([session.send(frame), session.close()]); // The reader has the reason for a failure.
      const replies = [];
      for await (const reply of session) replies.push(reply);
      return replies[0]!;
    }),
  );
}

export async function serveInference(host: Host, service: SessionService): Promise<void> {
  let lane = 0;
  await serveSessions(host, service, RPC_INFERENCE, 'inference');
  await serveUnary(host, RPC_PUSH, (frame, { peer: from }) =>
    service.withPeer(from.toString(), async (peer) => {
      peer.admit(performance.now());
      const outcome = (await service.pool?.pushFrame(frame, { lane: ++lane })) ?? 'unknown-session';
      if (outcome === 'delivered' || outcome === 'duplicate') return encodeResponse({});
      const status = { 'unknown-session': 403, 'queue-full': 429, 'out-of-order': 409, lost: 503 }[outcome];
      throw new SepalError('PUSH_REFUSED', `The push was not taken: ${outcome}`, { status });
    }),
  );
}
