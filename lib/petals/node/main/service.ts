import { noop } from '../../../async.js';
import { SepalError } from '../../../errors.js';
import type { Session } from '../../../pool/types.js';
import type { Frames } from '../../../swarm/net/frame-stream.js';
import type { Host } from '../../../swarm/net/host.js';
import { serveUnary } from '../../../swarm/net/unary.js';
import type { Peers, PeerUsage } from '../../../swarm/node/main/peers.js';
import type { SessionService } from '../../../swarm/node/main/service.js';
import { encodeResponse } from '../../wire/expert.js';
import { peekMetadata } from '../../wire/metadata.js';
import { RPC_INFERENCE, RPC_PUSH } from '../../wire/protocols.js';
import { type InferenceCall, unpackPush } from '../calls.js';
import { Outbox, type OutboxOptions } from './outbox.js';
import { servePasses } from './passes.js';

/** What the service borrows from its node. */
export interface NodeParts extends OutboxOptions {
  readonly service: SessionService;
  readonly peers: Peers;
  readonly maxFrameBytes: number;
}

const INFERENCE: InferenceCall = { kind: 'inference' };
const REFUSAL_STATUS = { 'unknown-session': 403, 'queue-full': 429, 'out-of-order': 409, lost: 503 };

/** Petals' calls on a node's main thread. It moves steps between the network and their handlers, and reads no tensor. */
export class PetalsService {
  /** The node closes it. */
  readonly outbox: Outbox;
  readonly #node: NodeParts;
  #pushesReceived = 0;

  constructor(node: NodeParts) {
    this.#node = node;
    this.outbox = new Outbox(node);
  }

  async serve(host: Host): Promise<void> {
    const { service, maxFrameBytes } = this.#node;
    await service.handle(host, RPC_INFERENCE, (frames, peer) => this.#serveSession(frames, peer));
    await serveUnary(host, RPC_PUSH, (frame, { peer: from }) =>
      service.withPeer(from.toString(), (peer) => this.#receivePush(frame, peer)),
    );
    await servePasses(host, service, maxFrameBytes);
  }

  #serveSession(frames: Frames, peer: PeerUsage): Promise<void> {
    const { service, peers } = this.#node;
    return service.serveStream(frames, peer, INFERENCE, async (session, write) => {
      void service.readFrames(frames, session, peer, (frame) => this.#receiveStep(frame, session));
      for await (const output of session) {
        const push = unpackPush(output);
        if (push) this.outbox.send(push, () => peers.sessions.has(session.id));
        else await write(output);
      }
    });
  }

  #receiveStep(frame: Uint8Array, session: Session): Promise<void> {
    const { peers } = this.#node;
    const { stepId, sinceMs, kept = false } = peekMetadata(frame);
    const record = peers.sessions.get(session.id);
    // Before the handler asks for the step's room.
    if (record && sinceMs !== undefined) peers.setSeniority(record, { sinceMs, kept });
    // A send fails only if the session has ended, and then its reader has the reason.
    return session.send(frame, { stepId, transfer: true }).catch(noop);
  }

  async #receivePush(frame: Uint8Array, peer: PeerUsage): Promise<Uint8Array> {
    peer.admit(performance.now());
    // Calls have no order to keep, so the handlers check them in turn.
    const lane = this.#pushesReceived++;
    const outcome = (await this.#node.service.pool?.pushFrame(frame, { lane })) ?? 'unknown-session';
    if (outcome === 'delivered' || outcome === 'duplicate') return encodeResponse({});
    throw new SepalError('PUSH_REFUSED', `The push was not taken: ${outcome}`, { status: REFUSAL_STATUS[outcome] });
  }
}
