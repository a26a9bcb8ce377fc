import { noop } from '../../../async.js';
import { SepalError } from '../../../errors.js';
import type { Session } from '../../../pool/types.js';
import type { Frames, FrameStream } from '../../net/frame-stream.js';
import { type Host, listenAddresses } from '../../net/host.js';
import { localNodes } from '../../net/local.js';
import { badMessage } from '../../wire/protobuf.js';
import { RING_PUSH, RING_SESSION } from '../../wire/protocols.js';
import { answerTo, decodeToNode, FrameType, type Open, stepIdOf, tokenOf, typeOf } from '../../wire/ring.js';
import { Forwarder } from './forwarder.js';
import type { Peers, PeerUsage } from './peers.js';
import type { PushTargets } from './push-targets.js';
import type { SessionService } from './service.js';

const MAX_PUSH_STREAMS = 256;

/** A send to a session that has ended fails too, but that session's reader has the better reason. */
function unlessEnded(error: SepalError): void {
  if (error.code === 'PAYLOAD_TOO_LARGE') throw error;
}

/** The ring on a node's main thread: it moves steps between the network and their handlers, and reads none of them. */
export class RingService {
  readonly #service: SessionService;
  readonly #peers: Peers;
  readonly #targets: PushTargets;
  /** By push token. */
  readonly #sessions = new Map<string, Session>();
  readonly #forwarders = new Set<Forwarder>();
  /** The sessions of clients in this process, which no connection's end would end. */
  readonly #local = new Set<Frames>();
  pushStreams = 0;
  #peerId = '';

  constructor(service: SessionService, peers: Peers, targets: PushTargets) {
    this.#service = service;
    this.#peers = peers;
    this.#targets = targets;
  }

  /** Each table has at most one entry for a session. Outgoing pushes are those not yet answered or relayed. */
  gauges(): Record<string, number> {
    const frames = [...this.#forwarders].flatMap((forwarder) => forwarder.held);
    return {
      pushTokens: this.#sessions.size,
      forwarders: this.#forwarders.size,
      localSessions: this.#local.size,
      outgoingPushes: frames.length,
      outgoingPushBytes: frames.reduce((sum, { length }) => sum + length, 0),
    };
  }

  async serve(host: Host): Promise<void> {
    await this.#service.handle(host, RING_SESSION, this.#serveSession);
    await this.#service.handle(host, RING_PUSH, this.#receivePushes);
    this.#peerId = host.peerId.toString();
    localNodes.set(this.#peerId, {
      listensOn: (address) => listenAddresses(host).includes(address),
      accept: (frames, peerId) => {
        this.#local.add(frames);
        void this.#service
          .withPeer(peerId, (peer) => this.#serveSession(frames, peer))
          .then(() => this.#local.delete(frames));
      },
    });
  }

  close(): void {
    localNodes.delete(this.#peerId);
    for (const frames of this.#local) frames.abort();
    this.#targets.close();
  }

  /** Whether the step is on its session's queue, now or from an earlier copy. */
  async deliver(step: Uint8Array): Promise<boolean> {
    const session = this.#sessions.get(tokenOf(step));
    const outcome = await (session && this.#service.pool?.push(session.id, step, { stepId: stepIdOf(step) }))?.catch(
      noop,
    );
    return outcome === 'delivered' || outcome === 'duplicate';
  }

  /** The node before knows a session's push token too, so that alone does not let a peer copy it. */
  #grantOf(token: string | undefined, peer: PeerUsage): number | undefined {
    const session = token === undefined ? undefined : this.#sessions.get(token);
    const record = session && this.#peers.sessions.get(session.id);
    return record?.peerId === peer.id ? record.grant : undefined;
  }

  readonly #receivePushes = async (frames: FrameStream, peer: PeerUsage): Promise<void> => {
    if (this.pushStreams === MAX_PUSH_STREAMS) return frames.abort();
    let release = noop;
    this.pushStreams++;
    try {
      release = this.#peers.take(peer, 'pushStreams');
      for await (const frame of frames) {
        if (typeOf(frame) !== FrameType.STEP) throw badMessage('A push must hold a step');
        const answer = (isTaken: boolean): void =>
          void frames.write(answerTo(frame, isTaken)).catch(() => frames.abort());
        if (peer.pace(performance.now()) > 0) answer(false);
        // Not awaited: the pool bounds them, and one session's push must not delay another's.
        else void this.deliver(frame).then(answer);
      }
      await frames.close();
    } catch {
      frames.abort();
    }
    release();
    this.pushStreams--;
  };

  readonly #serveSession = (frames: Frames, peer: PeerUsage): Promise<void> =>
    this.#service.serveStream(frames, peer, undefined, async (session, write) => {
      let open: Open | undefined;
      let forwarder: Forwarder | undefined;
      let hasEnded = false;

      const receive = (frame: Uint8Array): Promise<void> | void => {
        if (hasEnded) return;
        if (frame.length === 0) return session.close();
        if (open && typeOf(frame) === FrameType.STEP)
          return session.send(frame, { stepId: stepIdOf(frame) }).catch(unlessEnded);
        const message = typeOf(frame) === FrameType.MESSAGE ? decodeToNode(frame) : undefined;
        if (!message || (message.kind === 'open') !== (open === undefined)) {
          throw badMessage('A session begins with "open", and then has steps and other messages');
        }
        if (message.kind === 'open') {
          if (this.#sessions.has(message.token)) throw new SepalError('SESSION_EXISTS', 'That push token is in use');
          this.#sessions.set((open = message).token, session);
          if (open.next) this.#forwarders.add((forwarder = new Forwarder(this.#targets, open.next, write)));
        }
        const record = this.#peers.sessions.get(session.id);
        if (record && 'copy' in message) record.originalGrant = this.#grantOf(message.copy?.token, peer);
        if (record && 'sinceMs' in message) this.#peers.setSeniority(record, { kept: false, ...message });
        if (message.kind === 'seniority' || message.kind === 'alive') return session.touch();
        return session.send(frame).catch(unlessEnded);
      };

      void this.#service.readFrames(frames, session, peer, receive);
      try {
        for await (const reply of session)
          await (typeOf(reply) === FrameType.STEP ? forwarder!.send(reply) : write(reply));
      } finally {
        hasEnded = true;
        if (open) this.#sessions.delete(open.token);
        if (forwarder) this.#forwarders.delete(forwarder);
        forwarder?.close();
      }
    });
}
