import { setTimeout as sleep } from 'node:timers/promises';
import type { Connection, Stream } from '@libp2p/interface';
import { type Deferred, deferred, noop, settlesWithin } from '../../../async.js';
import { SepalError } from '../../../errors.js';
import { LARGEST_MS } from '../../../limits.js';
import type { HandlerPool } from '../../../pool/caller/pool.js';
import type { OpenOptions, Session } from '../../../pool/types.js';
import { encodeResponse } from '../../wire/messages.js';
import { PUSH_STREAM, RPC_INFERENCE, RPC_PUSH } from '../../wire/protocols.js';
import { settlesInTime } from '../../net/deadline.js';
import { FrameStream } from '../../net/frame-stream.js';
import { type Host, STREAM_LIMITS } from '../../net/host.js';
import { msSinceBacklog } from '../../net/traffic.js';
import { serveUnary, type UnaryContext } from '../../net/unary.js';
import type { NodeLimits } from './options.js';
import type { PeerUsage, Peers } from './peers.js';

const MAX_PUSH_STREAMS = 256;
/** How long clients get to read why their session ended. A slow link must not hold up a move or a stop. */
const LAST_ERROR_MS = 5_000;
/** A connection counts as backed up for this long after it was last seen to be. */
const BACKED_UP_MS = 2_000;
/** How often a drain checks whether the requests that it waits for have been given up. */
const DRAIN_CHECK_MS = 100;

/** The main thread's part of a node: it moves frames between libp2p streams and the pool, and reads none of them. */
export class InferenceService {
  readonly #limits: NodeLimits;
  readonly #peers: Peers;
  readonly #beforeReply: () => void;
  readonly #streams = new Set<FrameStream>();
  readonly #pushStreams = new Set<FrameStream>();
  #pool: HandlerPool | undefined;
  /** Counts sources of pushes. All of one source's go to the same handler, which keeps their order. */
  #lane = 0;
  #drained: Deferred<void> | undefined;
  #drainTimer: NodeJS.Timeout | undefined;

  constructor(limits: NodeLimits, peers: Peers, beforeReply: () => void) {
    this.#limits = limits;
    this.#peers = peers;
    this.#beforeReply = beforeReply;
  }

  get streams(): number {
    return this.#streams.size;
  }

  get pushStreams(): number {
    return this.#pushStreams.size;
  }

  async serve(host: Host): Promise<void> {
    await this.serveSessions(host, RPC_INFERENCE);
    await this.#handle(host, PUSH_STREAM, this.#receivePushes);
    await serveUnary(host, RPC_PUSH, (frame, { peer: from }) =>
      this.#withPeer(from.toString(), (peer) => this.#receivePush(frame, peer)),
    );
    // The listener goes with the host.
    host.addEventListener('peer:disconnect', ({ detail }) => this.#peers.forgetIfGone(detail.toString()));
  }

  /** Each stream of the protocol is a session, whose handler is given `metadata`. */
  serveSessions(host: Host, protocol: string, metadata?: unknown): Promise<void> {
    return this.#handle(host, protocol, (frames, peer) => this.#infer(frames, peer, metadata));
  }

  /** A session of one frame and one reply. */
  call(frame: Uint8Array, { peer: from, signal }: UnaryContext, metadata: unknown): Promise<Uint8Array> {
    return this.#withPeer(from.toString(), (peer) =>
      this.#withSession(peer, { signal, metadata }, async (session) => {
        void Promise.allSettled([session.send(frame), session.close()]); // The reader has the reason for a failure.
        const replies = [];
        for await (const reply of session) replies.push(reply);
        return replies[0]!;
      }),
    );
  }

  /** Takes sessions from now until `drain`. */
  open(pool: HandlerPool): void {
    this.#pool = pool;
    this.#drained = undefined;
  }

  /** Refuses new requests. Resolves when those under way have ended, the paused ones too. */
  drain(): Promise<void> {
    this.#drained ??= deferred();
    this.#checkDrained();
    return this.#drained.promise;
  }

  /** Lets go of the pool, so that a drain waits for no request to come back. */
  close(): void {
    this.#pool = undefined;
    this.#checkDrained();
  }

  /** Closes, and tells each client why. Waits a short while for their streams to be released. */
  async endSessions(reason: SepalError): Promise<void> {
    this.close();
    await settlesWithin(Promise.all([...this.#streams].map((frames) => frames.fail(reason))), LAST_ERROR_MS);
  }

  #checkDrained(): void {
    clearTimeout(this.#drainTimer);
    if (!this.#drained || this.#peers.sessions.size > 0) return;
    if (!this.#pool || this.#peers.paused.count(performance.now()) === 0) return this.#drained.resolve();
    this.#drainTimer = setTimeout(() => this.#checkDrained(), DRAIN_CHECK_MS);
  }

  async #withPeer<T>(peerId: string, work: (peer: PeerUsage) => Promise<T>): Promise<T> {
    try {
      return await work(this.#peers.get(peerId));
    } finally {
      this.#peers.forgetIfGone(peerId);
    }
  }

  #handle(host: Host, protocol: string, serve: (frames: FrameStream, peer: PeerUsage) => Promise<void>): Promise<void> {
    const onStream = (stream: Stream, { remotePeer }: Connection): void => {
      const frames = new FrameStream(stream, { maxFrameBytes: this.#limits.maxFrameBytes });
      void this.#withPeer(remotePeer.toString(), (peer) => serve(frames, peer));
    };
    return host.handle(protocol, onStream, STREAM_LIMITS);
  }

  async #withSession<T>(peer: PeerUsage, options: OpenOptions, work: (session: Session) => Promise<T>): Promise<T> {
    // Only its first frame tells whether a session goes on with a request that was paused.
    const isLate = this.#drained !== undefined;
    const mayBeBack = peer.sessions > 0 || this.#peers.paused.count(performance.now()) > 0;
    if (isLate && !(this.#pool && mayBeBack)) {
      throw new SepalError('NODE_DRAINING', 'This node is draining, and takes no new requests');
    }
    if (!this.#pool) throw new SepalError('BLOCKS_NOT_SERVED', 'This node has not loaded its blocks yet');
    peer.admit(performance.now());
    const release = this.#peers.take(peer, 'sessions');
    let session: Session | undefined;
    let isDone = false;
    try {
      session = await this.#pool.open(options);
      this.#peers.add(session, peer, Date.now(), isLate);
      const result = await work(session);
      isDone = true;
      return result;
    } finally {
      if (session) this.#peers.remove(session.id, isDone);
      release();
      this.#checkDrained();
    }
  }

  async #infer(frames: FrameStream, peer: PeerUsage, metadata: unknown): Promise<void> {
    this.#streams.add(frames);
    try {
      await this.#withSession(peer, { signal: frames.signal, metadata }, async (session) => {
        void this.#forward(frames, session, peer);
        for await (const reply of session) {
          this.#beforeReply();
          await this.#write(frames, reply);
        }
      });
      void frames.close();
    } catch (error) {
      // A session that was preempted is aborted, and its client must hear that it is only to wait.
      const { cause } = error as SepalError;
      void frames.fail(cause instanceof SepalError && cause.code === 'BUDGET_FULL' ? cause : error);
    }
    await frames.closed;
    this.#streams.delete(frames);
  }

  async #forward(frames: FrameStream, session: Session, peer: PeerUsage): Promise<void> {
    // A session whose next frame may be in its connection's queue is not idle.
    const touchIfBackedUp = (): unknown => msSinceBacklog(frames.carrier()) < BACKED_UP_MS && session.touch();
    const timer = setInterval(touchIfBackedUp, Math.min(this.#limits.idleTimeoutMs / 4, LARGEST_MS));
    try {
      for await (const frame of frames) {
        for (let waitMs; (waitMs = peer.pace(performance.now()));)
          await sleep(waitMs, undefined, { signal: frames.signal });
        // A send fails only if the session has ended, and then its reader has the reason.
        await session.sendFrame(frame, { transfer: true }).catch(noop);
      }
      await session.close();
    } catch (error) {
      void frames.fail(error);
    }
    clearInterval(timer);
  }

  async #write(frames: FrameStream, reply: Uint8Array): Promise<void> {
    const written = frames.write(reply);
    const { idleTimeoutMs } = this.#limits;
    if (frames.unsentBytes > 0 && !(await settlesInTime(written, idleTimeoutMs, frames.carrier))) {
      frames.abort(new SepalError('IDLE_TIMEOUT', `The client read nothing for ${idleTimeoutMs} ms`));
    }
    await written;
  }

  readonly #receivePushes = async (frames: FrameStream, peer: PeerUsage): Promise<void> => {
    if (this.#pushStreams.size === MAX_PUSH_STREAMS) return frames.abort();
    const lane = ++this.#lane;
    let release = noop;
    this.#pushStreams.add(frames);
    try {
      release = this.#peers.take(peer, 'pushStreams');
      for await (const frame of frames) {
        if (peer.pace(performance.now()) > 0) continue; // A push that had to wait would save no time.
        // Not awaited: the pool bounds and counts them, and one held push must not delay the other sessions'.
        this.#pool?.pushFrame(frame, { lane, transfer: true }).catch(noop);
      }
      await frames.close();
    } catch {
      frames.abort();
    }
    release();
    this.#pushStreams.delete(frames);
  };

  async #receivePush(frame: Uint8Array, peer: PeerUsage): Promise<Uint8Array> {
    peer.admit(performance.now());
    const outcome = (await this.#pool?.pushFrame(frame, { lane: ++this.#lane })) ?? 'unknown-session';
    if (outcome === 'delivered' || outcome === 'duplicate') return encodeResponse({});
    const status = { 'unknown-session': 403, 'queue-full': 429, 'out-of-order': 409, lost: 503 }[outcome];
    throw new SepalError('PUSH_REFUSED', `The push was not taken: ${outcome}`, { status });
  }
}
