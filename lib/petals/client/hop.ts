import { randomBytes, randomUUID } from 'node:crypto';
import type { Connection } from '@libp2p/interface';
import { type Deferred, deferred, noop, settlesWithin } from '../../async.js';
import { messageOf, SepalError, toSepalError } from '../../errors.js';
import { decodeResponse, encodeRequest } from '../../swarm/wire/messages.js';
import { decodeMetadata, encodeMetadata, type Metadata, type NextServer } from '../wire/metadata.js';
import { MAX_MSGPACK_BYTES } from '../../swarm/wire/msgpack.js';
import { NO_BYTES } from '../../swarm/wire/protobuf.js';
import { RPC_INFERENCE } from '../../swarm/wire/protocols.js';
import { areLogits, fromFloat32, isFinite32, NO_HYPO_IDS, NO_PROMPTS, toFloat32 } from '../wire/tensor.js';
import { formatUids } from '../../swarm/wire/uids.js';
import { parseAddress } from '../../swarm/net/addresses.js';
import { FrameStream } from '../../swarm/net/frame-stream.js';
import type { Heartbeats } from '../../swarm/net/heartbeat.js';
import { type Host, openStream } from '../../swarm/net/host.js';
import type { Span } from '../../swarm/rules/routing.js';

export interface HopSettings {
  readonly host: Host;
  readonly heartbeats: Heartbeats;
  readonly hiddenSize: number;
  /** Of a model that runs only whole, whose every reply is one row of logits. */
  readonly logitsSize: number | undefined;
  readonly frameTokens: number;
  readonly maxLength: number;
  readonly priority: number | undefined;
}

/** What a new session asks of its node's KV budget. */
export interface Reservation {
  readonly tokens: number;
  /** When its request began. Older requests get room first. */
  readonly sinceMs: number;
  /** False has a full node refuse at once. */
  readonly waits: boolean;
}

export interface Reply {
  readonly step: number;
  readonly hidden: Float32Array;
  /** Of the input, if the copy that ran was a push. */
  readonly pushChecksum: number | undefined;
}

export interface HopListener {
  /** A throw fails the hop. */
  reply(hop: Hop, reply: Reply): void;
  failed(hop: Hop): void;
}

const NO_TOKENS = new Float32Array();
const CLOSE_TIMEOUT_MS = 2000;
const STEP_OVERHEAD_BYTES = 256;

/** A session on one node, for one span of a chain. It owns its stream and its share of the heartbeat. */
export class Hop {
  readonly span: Span;
  error: SepalError | undefined;
  protected readonly settings: HopSettings;
  readonly #asNextServer: NextServer;
  readonly #listener: HopListener;
  readonly #stop = new AbortController();
  readonly #opened: Deferred<void> = deferred();
  #frames: FrameStream | undefined;
  #done: Promise<void> = Promise.resolve();
  #closing = false;

  constructor(span: Span, settings: HopSettings, listener: HopListener) {
    const { member, start, end } = span;
    const hop = { token: randomBytes(16).toString('base64url'), address: member.address };
    this.span = span;
    this.#asNextServer = { peerId: member.peerId, sessionId: randomUUID(), start, end, hop };
    this.settings = settings;
    this.#listener = listener;
  }

  /** How the node before it pushes to it. */
  get asNextServer(): NextServer {
    return this.#asNextServer;
  }

  /** Resolves when the node has reserved the room, and takes pushes. Close it either way. */
  open(reservation: Reservation, next: Hop | undefined): Promise<void> {
    this.#done = this.#run(reservation, next);
    return this.#opened.promise;
  }

  /** A step with no tokens and no id: it is never pushed or taken for a copy, and leaves the count alone. */
  pushTo(next: Hop): void {
    this.write('', NO_TOKENS, { nextServers: [next.asNextServer] });
  }

  keepAlive(): void {
    if (this.#frames && !this.error) this.write('', NO_TOKENS, {});
  }

  send(step: number, position: number, hidden: Float32Array, isNext: boolean): void {
    this.write('', hidden, this.describe(step, position, isNext));
  }

  /** For a hop with nothing left to answer. */
  async close(): Promise<void> {
    this.#closing = true;
    this.#frames?.write(NO_BYTES).catch(noop);
    if (!(await settlesWithin(this.#done, CLOSE_TIMEOUT_MS))) await this.abort();
  }

  /** The node drops the session's queued steps. */
  abort(): Promise<void> {
    this.#closing = true;
    this.#stop.abort();
    this.#frames?.abort();
    return this.#done;
  }

  // A session on another kind of server differs in these five.

  /** A node frees a cache that is `kept` when anybody needs its room. */
  setSeniority(sinceMs: number, kept: boolean): void {
    this.write('', NO_TOKENS, { sinceMs, kept });
  }

  protected greeting({ tokens: reserve, sinceMs, waits }: Reservation, next: Hop | undefined): Metadata {
    const { sessionId, hop } = this.asNextServer;
    const { maxLength } = this.settings;
    return {
      sessionId,
      token: hop!.token,
      maxLength,
      reserve,
      sinceMs,
      allocTimeoutSeconds: waits ? undefined : 0,
      nextServers: next && [next.asNextServer],
    };
  }

  protected describe(step: number, position: number, _isNext: boolean): Metadata {
    return { step, startFromPosition: position, priority: this.settings.priority };
  }

  /** Which step a reply is for. One that had no tokens has none. */
  protected stepOf({ step }: Metadata, _tokens: number): number | undefined {
    return step;
  }

  /** Starts to watch for a node that has frozen, and returns the release. */
  protected watch(connection: Connection): () => void {
    return this.settings.heartbeats.hold(connection);
  }

  /** Fails the hop, once it is open. */
  protected stop(error: SepalError): void {
    this.#frames?.abort(error);
  }

  async #run(reservation: Reservation, next: Hop | undefined): Promise<void> {
    const { host, hiddenSize, logitsSize = 0, frameTokens } = this.settings;
    const { member } = this.span;
    const { signal } = this.#stop;
    let release = noop;
    try {
      const address = parseAddress(member.address, 'join');
      // Held before the stream is opened, because a frozen node would leave that hanging.
      const connection = await host.dial(address, { signal }).catch((cause: unknown) => {
        throw new SepalError('PEER_UNREACHABLE', `Cannot reach it: ${messageOf(cause)}`, { cause });
      });
      release = this.watch(connection);
      const { stream } = await openStream(host, connection, RPC_INFERENCE, signal);
      const maxFrameBytes = Math.max(8 * frameTokens * hiddenSize, logitsSize) * 4 + MAX_MSGPACK_BYTES;
      // Pushes can carry a node through a whole sequence while this client's copies wait for a slow link.
      const maxUnsentBytes = maxFrameBytes + this.settings.maxLength * (hiddenSize * 4 + STEP_OVERHEAD_BYTES);
      this.#frames = new FrameStream(stream, { maxFrameBytes, maxUnsentBytes });
      signal.throwIfAborted();

      this.write(formatUids(member.prefix, this.span), NO_TOKENS, this.greeting(reservation, next));
      for await (const frame of this.#frames) this.#receive(frame);
      if (!this.#closing) throw new SepalError('PEER_LOST', 'It closed the session');
      await this.#frames.close();
    } catch (thrown) {
      this.#frames?.abort();
      this.#fail(toSepalError(thrown, 'PEER_ERROR'));
    }
    release();
  }

  #receive(frame: Uint8Array): void {
    const { hiddenSize, logitsSize } = this.settings;
    try {
      const { tensors, metadata } = decodeResponse(frame);
      const { copy, checksum, ...rest } = decodeMetadata(metadata);
      const step = this.stepOf(rest, tensors[0]?.size[1] ?? 0);
      if (step === undefined) return this.#opened.resolve();
      if (tensors.length !== 1 || tensors[0]!.size.at(-1) !== (logitsSize ?? hiddenSize)) {
        throw new Error(`it holds no ${logitsSize ? 'logits' : 'hidden states'}`);
      }
      const pushChecksum = copy === 'pushed' ? (checksum ?? -1) : undefined;
      const hidden = toFloat32(tensors[0]!);
      if (!(logitsSize ? areLogits : isFinite32)(hidden))
        throw new SepalError('BAD_OUTPUT', 'Its reply holds NaN or an overflow');
      this.#listener.reply(this, { step, hidden, pushChecksum });
    } catch (cause) {
      if ((cause as SepalError).code === 'BAD_OUTPUT') throw cause;
      // The node's fault, not the request's, so another node may do better.
      throw new SepalError('PEER_ERROR', `Its reply is wrong: ${messageOf(cause)}`, { cause });
    }
  }

  protected write(uid: string, hidden: Float32Array, metadata: Metadata): void {
    const { hiddenSize } = this.settings;
    const tensors = [fromFloat32(hidden, [1, hidden.length / hiddenSize, hiddenSize]), NO_PROMPTS, NO_HYPO_IDS];
    // Any other write fails with its stream, and the reader has the better reason.
    const refused = (error: SepalError): unknown => error.code === 'TOO_MANY_SENDS' && this.stop(error);
    this.#frames!.write(encodeRequest({ uid, tensors, metadata: encodeMetadata(metadata) })).catch(refused);
  }

  #fail({ code, message, status, retryAfterMs }: SepalError): void {
    const { member, start, end } = this.span;
    this.error = new SepalError(code, `Blocks ${start}:${end} at ${member.address}: ${message}`, {
      status,
      retryAfterMs,
    });
    this.#opened.reject(this.error);
    if (!this.#closing) this.#listener.failed(this);
  }
}
