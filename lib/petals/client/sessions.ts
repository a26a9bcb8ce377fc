// A client's session of hidden states on one server, of either kind.
import { randomUUID } from 'node:crypto';
import type { Connection } from '@libp2p/interface';
import { noop } from '../../async.js';
import { SepalError } from '../../errors.js';
import { SLICE_TOKENS } from '../../model/blocks/input.js';
import { Hop } from '../../swarm/client/hop.js';
import type { Reservation, SessionSettings } from '../../swarm/client/route.js';
import { startDeadline } from '../../swarm/net/deadline.js';
import type { Heartbeats } from '../../swarm/net/heartbeat.js';
import type { Host } from '../../swarm/net/host.js';
import { isFinite32 } from '../../swarm/node/output.js';
import type { Seniority } from '../../swarm/seniority.js';
import type { Span } from '../../swarm/rules/routing.js';
import { MAX_MSGPACK_BYTES } from '../../swarm/wire/msgpack.js';
import { formatUids } from '../../swarm/wire/uids.js';
import { decodeResponse, encodeRequest } from '../wire/expert.js';
import { decodeMetadata, encodeMetadata, type Metadata, type NextServer } from '../wire/metadata.js';
import { RPC_INFERENCE } from '../wire/protocols.js';
import { fromFloat32, NO_HYPO_IDS, NO_PROMPTS, toFloat32 } from '../wire/tensor.js';

export interface ServerSettings extends SessionSettings {
  readonly host: Host;
  readonly heartbeats: Heartbeats;
  readonly hiddenSize: number;
}

export interface ServerListener {
  /** The server has answered a step without tokens. The first time, that means it has room and takes pushes. */
  ready(): void;
  /** A throw fails the session. */
  ran(hidden: Float32Array, wasPushed: boolean): void;
  failed(error: SepalError): void;
}

const NO_TOKENS = new Float32Array();
/** More than a route's window of prompt slices. */
const MAX_UNSENT_FRAMES = 64;
/** A Python server has no heartbeat, so it gets as long for each reply as Petals' own client gives it. */
const REPLY_TIMEOUT_MS = 180_000;
/** Its cache cannot grow. It is given a power of two, which is what its limits are. */
const MIN_CACHE_TOKENS = 256;

export abstract class ServerSession {
  readonly span: Span;
  /** The most tokens that it can hold. */
  capacity: number;
  protected readonly settings: ServerSettings;
  protected readonly listener: ServerListener;
  /** Whoever knows it can push to the session, so only the server before is told. */
  readonly #id = randomUUID();
  #hop: Hop | undefined;

  constructor(span: Span, settings: ServerSettings, listener: ServerListener) {
    this.span = span;
    this.capacity = settings.maxLength;
    this.settings = settings;
    this.listener = listener;
  }

  get asNextServer(): NextServer {
    const { member, start, end } = this.span;
    return { peerId: member.peerId, sessionId: this.#id, start, end };
  }

  /** Close it, whatever happens. */
  open(reservation: Reservation, next: NextServer | undefined): void {
    const { host, hiddenSize } = this.settings;
    const maxFrameBytes = 4 * SLICE_TOKENS * hiddenSize + MAX_MSGPACK_BYTES;
    const limits = { maxFrameBytes, maxUnsentBytes: MAX_UNSENT_FRAMES * maxFrameBytes };
    const watch = (connection: Connection): (() => void) => this.watch(connection);
    const metadata = { sessionId: this.#id, ...this.greeting(reservation, next) };
    const greeting = this.#encode(NO_TOKENS, metadata, formatUids(this.span.member.prefix, this.span));
    this.#hop = new Hop(this.span, { host, protocol: RPC_INFERENCE, watch, ...limits }, greeting, {
      receive: (frame) => this.#receive(frame),
      failed: (error) => this.listener.failed(this.explain(error)),
    });
  }

  send(hidden: Float32Array, stepId: string | undefined): void {
    this.#hop!.write(this.#encode(hidden, { stepId }));
  }

  /** A step without tokens. */
  tell(metadata: Metadata): void {
    this.#hop!.write(this.#encode(NO_TOKENS, metadata));
  }

  /** The server first runs the steps that it has. */
  async close(): Promise<void> {
    await this.#hop?.close();
  }

  async abort(): Promise<void> {
    await this.#hop?.abort();
  }

  abstract setSeniority(seniority: Seniority): void;

  /** The metadata of the first request. */
  protected abstract greeting(reservation: Reservation, next: NextServer | undefined): Metadata;

  /** Starts to watch for a server that has frozen, and returns the release. */
  protected abstract watch(connection: Connection): () => void;

  /** Called for each reply, before the listener hears of it. */
  protected answered(_hasTokens: boolean): void {}

  protected explain(error: SepalError): SepalError {
    return error;
  }

  #encode(hidden: Float32Array, metadata: Metadata, uid = ''): Uint8Array {
    const { hiddenSize } = this.settings;
    const tensors = [fromFloat32(hidden, [1, hidden.length / hiddenSize, hiddenSize]), NO_PROMPTS, NO_HYPO_IDS];
    return encodeRequest({ uid, tensors, metadata: encodeMetadata(metadata) });
  }

  #receive(frame: Uint8Array): void {
    const { tensors, metadata } = decodeResponse(frame);
    const [states] = tensors;
    if (tensors.length !== 1 || states!.size.at(-1) !== this.settings.hiddenSize) {
      throw new Error('it holds no hidden states');
    }
    const hidden = toFloat32(states!);
    if (!isFinite32(hidden)) throw new SepalError('BAD_OUTPUT', 'Its reply holds NaN or an overflow');
    this.answered(hidden.length > 0);
    if (hidden.length === 0) this.listener.ready();
    else this.listener.ran(hidden, decodeMetadata(metadata).copy === 'pushed');
  }
}

/** On a Sepal node with `--petals`. Its cache grows as it is needed, and it waits its turn like a session of the ring. */
export class SepalSession extends ServerSession {
  setSeniority({ sinceMs, kept }: Seniority): void {
    this.tell({ sinceMs, kept });
  }

  protected greeting({ tokens: reserve, sinceMs, waits }: Reservation, next: NextServer | undefined): Metadata {
    const { maxLength, priority } = this.settings;
    const allocTimeoutSeconds = waits ? undefined : 0;
    return { maxLength, priority, reserve, sinceMs, allocTimeoutSeconds, nextServers: next && [next] };
  }

  protected watch(connection: Connection): () => void {
    return this.settings.heartbeats.hold(connection);
  }

  protected override explain(error: SepalError): SepalError {
    if (error.code !== 'UNSUPPORTED_PROTOCOL') return error;
    return new SepalError(error.code, `${error.message}. A node needs --petals to share a route with Python servers`);
  }
}

/** On a Python server. It is sent none of Sepal's keys, because it would copy them into its pushes. */
export class PythonSession extends ServerSession {
  #isOpen = false;
  /** Steps that this client has sent it, and that it has not answered. */
  #owed = 0;
  /** Undefined before the dial, and once the session has ended. */
  #connection: Connection | undefined;
  #cancelDeadline = noop;

  override send(hidden: Float32Array, stepId: string | undefined): void {
    if (++this.#owed === 1) this.#restartDeadline();
    super.send(hidden, stepId);
  }

  /** It knows no order among its sessions. */
  setSeniority(): void {}

  /** It is told of no next server, because Petals 2.2.0 would push every output under the id of the first step. */
  protected greeting({ tokens }: Reservation): Metadata {
    // Above the tokens so far, so that a sequence that has outgrown one session always gets further in the next.
    const wanted = 2 ** Math.ceil(Math.log2(Math.max(tokens + 1, MIN_CACHE_TOKENS)));
    this.capacity = Math.min(wanted, this.settings.maxLength);
    return { maxLength: this.capacity };
  }

  protected watch(connection: Connection): () => void {
    this.#connection = connection;
    this.#restartDeadline();
    return () => {
      this.#connection = undefined;
      this.#cancelDeadline();
    };
  }

  protected override answered(hasTokens: boolean): void {
    this.#isOpen = true;
    // A reply to a push can come before this client has sent its copy, which it then leaves out.
    if (hasTokens && this.#owed > 0) this.#owed--;
    this.#restartDeadline();
  }

  #restartDeadline(): void {
    this.#cancelDeadline();
    if (!this.#connection || (this.#isOpen && this.#owed === 0)) return;
    const { member, start, end } = this.span;
    const message = `Blocks ${start}:${end} at ${member.address}: It gave no reply for ${REPLY_TIMEOUT_MS} ms`;
    const late = (): void => this.listener.failed(new SepalError('PEER_TIMEOUT', message));
    this.#cancelDeadline = startDeadline(REPLY_TIMEOUT_MS, () => this.#connection, late);
  }
}
