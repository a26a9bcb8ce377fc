import { setTimeout as sleep } from 'node:timers/promises';
import type { Connection, Stream } from '@libp2p/interface';
import { type Deferred, deferred, settlesWithin } from '../../../async.js';
import { SepalError } from '../../../errors.js';
import { LARGEST_MS } from '../../../limits.js';
import type { HandlerPool } from '../../../pool/caller/pool.js';
import type { OpenOptions, Session } from '../../../pool/types.js';
import { settlesInTime } from '../../net/deadline.js';
import { type Frames, FrameStream } from '../../net/frame-stream.js';
import { type Host, STREAM_LIMITS } from '../../net/host.js';
import { msSinceBacklog } from '../../net/traffic.js';
import type { NodeLimits } from './options.js';
import type { PeerUsage, Peers } from './peers.js';

/** How long clients get to read why their session ended. A slow link must not hold up a move or a stop. */
const LAST_ERROR_MS = 5_000;
/** A connection counts as backed up for this long after it was last seen to be. */
const BACKED_UP_MS = 2_000;
/** How often a drain checks whether the requests that it waits for have been given up. */
const DRAIN_CHECK_MS = 100;

/** `write` sends the client a frame, and waits while the client does not read. */
type StreamWork = (session: Session, write: (frame: Uint8Array) => Promise<void>) => Promise<void>;

/** What a node's protocols share on its main thread: it admits sessions, owns their streams, and drains them. */
export class SessionService {
  readonly #limits: NodeLimits;
  readonly #peers: Peers;
  readonly #streams = new Set<Frames>();
  #pool: HandlerPool | undefined;
  #drained: Deferred<void> | undefined;
  #drainTimer: NodeJS.Timeout | undefined;

  constructor(limits: NodeLimits, peers: Peers) {
    this.#limits = limits;
    this.#peers = peers;
  }

  get streams(): number {
    return this.#streams.size;
  }

  get pool(): HandlerPool | undefined {
    return this.#pool;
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

  async withPeer<T>(peerId: string, work: (peer: PeerUsage) => Promise<T>): Promise<T> {
    try {
      return await work(this.#peers.get(peerId));
    } finally {
      this.#peers.forgetIfGone(peerId);
    }
  }

  handle(host: Host, protocol: string, serve: (frames: FrameStream, peer: PeerUsage) => Promise<void>): Promise<void> {
    const onStream = (stream: Stream, { remotePeer }: Connection): void => {
      const frames = new FrameStream(stream, { maxFrameBytes: this.#limits.maxFrameBytes });
      void this.withPeer(remotePeer.toString(), (peer) => serve(frames, peer));
    };
    return host.handle(protocol, onStream, STREAM_LIMITS);
  }

  async withSession<T>(peer: PeerUsage, options: OpenOptions, work: (session: Session) => Promise<T>): Promise<T> {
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

  /** Serves one stream as one session of the pool, whose handler is given `metadata`. It never rejects. */
  async serveStream(frames: Frames, peer: PeerUsage, metadata: unknown, work: StreamWork): Promise<void> {
    this.#streams.add(frames);
    try {
      const write = (reply: Uint8Array): Promise<void> => this.#write(frames, reply);
      await this.withSession(peer, { signal: frames.signal, metadata }, (session) => work(session, write));
      void frames.close();
    } catch (error) {
      // A session that was preempted is aborted, and its client must hear that it is only to wait.
      const { cause } = error as SepalError;
      void frames.fail(cause instanceof SepalError && cause.code === 'BUDGET_FULL' ? cause : error);
    }
    await frames.closed;
    this.#streams.delete(frames);
  }

  /** Passes each of a client's frames to `receive`, at the peer's pace, and then closes the session. It never rejects. */
  async readFrames(
    frames: Frames,
    session: Session,
    peer: PeerUsage,
    receive: (frame: Uint8Array) => Promise<void> | void,
  ): Promise<void> {
    // A session whose next frame may be in its connection's queue is not idle.
    const touchIfBackedUp = (): unknown => msSinceBacklog(frames.carrier()) < BACKED_UP_MS && session.touch();
    const timer = setInterval(touchIfBackedUp, Math.min(this.#limits.idleTimeoutMs / 4, LARGEST_MS));
    try {
      for await (const frame of frames) {
        for (let waitMs; (waitMs = peer.pace(performance.now()));)
          await sleep(waitMs, undefined, { signal: frames.signal });
        await receive(frame);
      }
      await session.close();
    } catch (error) {
      void frames.fail(error);
    }
    clearInterval(timer);
  }

  async #write(frames: Frames, reply: Uint8Array): Promise<void> {
    const written = frames.write(reply);
    const { idleTimeoutMs } = this.#limits;
    if (frames.unsentBytes > 0 && !(await settlesInTime(written, idleTimeoutMs, frames.carrier))) {
      frames.abort(new SepalError('IDLE_TIMEOUT', `The client read nothing for ${idleTimeoutMs} ms`));
    }
    await written;
  }
}
