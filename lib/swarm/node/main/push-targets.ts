import type { Connection } from '@libp2p/interface';
import { noop } from '../../../async.js';
import { type Backoff, backoffMs } from '../../../backoff.js';
import { messageOf, SepalError } from '../../../errors.js';
import type { Network } from '../../discovery/network.js';
import type { Logger } from '../../log.js';
import { isLoopback, parseAddress } from '../../net/addresses.js';
import { connectionTo } from '../../net/connections.js';
import { peerAt } from '../../net/dial.js';
import { type Carrier, startDeadline } from '../../net/deadline.js';
import { FrameStream } from '../../net/frame-stream.js';
import { openStream } from '../../net/host.js';
import { RING_PUSH } from '../../wire/protocols.js';
import { FrameType, stepIdOf, tokenOf, typeOf } from '../../wire/ring.js';

export interface PushOptions {
  /** It has started before any session can. */
  readonly network: () => Network;
  readonly logger: Logger;
  readonly maxFrameBytes: number;
  readonly pushLoss: number;
  /** For a route that enters this node again. Resolves to whether the step was taken. */
  readonly deliver: (step: Uint8Array) => Promise<boolean>;
}

/** Without an id, it is for every push that has no answer. */
type OnAnswer = (id: number | undefined, isTaken: boolean) => void;

const MAX_TARGETS = 64;
const IDLE_MS = 60_000;
const DIAL_TIMEOUT_MS = 10_000;
const REDIAL: Backoff = { firstMs: 1_000, maxMs: 30_000 };
/** When earlier answers say nothing of the wait. It is long enough for a connection to be seen as backed up. */
const BLIND_TIMEOUT_MS = 1_000;
/** A push of this size, such as a prompt's slice, takes its time from the link's rate, and holds up those behind it. */
const LARGE_BYTES = 32 * 1024;
const MIN_TIMEOUT_MS = 50;
/** After this many timeouts in a row the stream is given up, so that steps stop waiting. A new one gets only one. */
const MAX_SILENCES = 4;
/** An answer is only a prefix. */
const MAX_ANSWER_BYTES = 64;
const BETTER_WAY = new Error('There is a direct connection now');

/** The stream of pushes to one next node, which all sessions share. */
export class PushTarget {
  readonly #address: string;
  readonly #options: PushOptions;
  readonly #onIdle: () => void;
  /** By the next session's push token. */
  readonly #listeners = new Map<string, OnAnswer>();
  /** Ends the dial or the stream. Undefined between two tries. */
  #connection: AbortController | undefined;
  #frames: FrameStream | undefined;
  /** The stream's connection, or the last one's. */
  #carrier: Connection | undefined;
  /** Only the first dial is waited for. */
  #firstDial: Promise<void> | undefined;
  #failures = 0;
  #redialAtMs = 0;
  #silences = 0;
  #silentAtMs = -Infinity;
  #delayMs: number | undefined;
  /** The latest large push, until it is answered. */
  #large: { token: string; id: number } | undefined;
  #idleTimer: NodeJS.Timeout | undefined;
  #users = 0;
  #isClosed = false;

  constructor(address: string, options: PushOptions, onIdle: () => void) {
    this.#address = address;
    this.#options = options;
    this.#onIdle = onIdle;
  }

  get isIdle(): boolean {
    return this.#users === 0;
  }

  get timeoutMs(): number {
    if (this.#delayMs === undefined) return BLIND_TIMEOUT_MS;
    return Math.max(MIN_TIMEOUT_MS + 3 * this.#delayMs, this.#large ? BLIND_TIMEOUT_MS : 0);
  }

  readonly carrier: Carrier = () => {
    if (this.#frames) return this.#carrier;
    const connections = this.#options.network().host.getConnections();
    return connections.find(({ remotePeer }) => this.#address.endsWith(remotePeer.toString()));
  };

  /** For one session, until it calls what this returns. The dial starts before there is anything to push. */
  listen(token: string, onAnswer: OnAnswer): () => void {
    clearTimeout(this.#idleTimer);
    this.#users++;
    this.#listeners.set(token, onAnswer);
    if (this.#hasBetterWay()) this.#connection!.abort(BETTER_WAY);
    else if (!this.#isSelf()) this.#connect();
    return () => {
      this.#listeners.delete(token);
      if (--this.#users === 0 && !this.#isClosed) this.#idleTimer = setTimeout(this.#onIdle, IDLE_MS);
    };
  }

  /** False if it cannot be sent now. Nobody may change `step` afterwards. */
  push(step: Uint8Array): boolean {
    if (this.#frames) this.#write(step);
    else if (this.#isSelf()) void this.#options.deliver(step).then((isTaken) => this.#answer(step, isTaken));
    else if (this.#firstDial) void this.#firstDial.then(() => this.#write(step));
    else return (this.#connect(), false);
    return true;
  }

  recordDelay(ms: number): void {
    this.#delayMs = this.#delayMs === undefined ? ms : this.#delayMs + (ms - this.#delayMs) / 4;
  }

  recordSilence(): void {
    this.#firstDial = undefined;
    // One pause of the next node makes every session's push late, and counts once.
    if (performance.now() - this.#silentAtMs < MIN_TIMEOUT_MS) return;
    this.#silentAtMs = performance.now();
    if (++this.#silences >= MAX_SILENCES) this.#connection?.abort(new SepalError('PEER_TIMEOUT', 'it does not answer'));
  }

  close(): void {
    this.#isClosed = true;
    clearTimeout(this.#idleTimer);
    this.#connection?.abort();
  }

  #isSelf(): boolean {
    return this.#address.endsWith(`/${this.#options.network().host.peerId.toString()}`);
  }

  /** The stream is relayed, and need not be. */
  #hasBetterWay(): boolean {
    if (!this.#frames || this.#carrier!.direct) return false;
    return connectionTo(this.#options.network().host, this.#carrier!.remotePeer)?.direct === true;
  }

  /** A write that fails is a push without an answer. */
  #write(step: Uint8Array): void {
    if (!this.#frames || Math.random() < this.#options.pushLoss) return;
    if (step.length >= LARGE_BYTES) this.#large = { token: tokenOf(step), id: stepIdOf(step) };
    this.#frames.write(step).catch(noop);
  }

  #answer(frame: Uint8Array, isTaken: boolean): void {
    this.#failures = this.#silences = 0;
    const [token, id] = [tokenOf(frame), stepIdOf(frame)];
    if (this.#large?.id === id && this.#large.token === token) this.#large = undefined;
    this.#listeners.get(token)?.(id, isTaken);
  }

  #connect(): void {
    if (this.#connection || this.#isClosed || performance.now() < this.#redialAtMs) return;
    const connection = (this.#connection = new AbortController());
    const dialled = this.#dial(connection);
    if (this.#failures === 0) this.#firstDial = dialled.catch(noop);
    dialled.then(() => this.#readAnswers()).catch((error: unknown) => this.#failed(connection.signal.reason ?? error));
  }

  async #dial(connection: AbortController): Promise<void> {
    const { network, maxFrameBytes } = this.#options;
    const { host, loopbackOnly, reach } = network();
    const { signal } = connection;
    const address = parseAddress(this.#address, 'join');
    // Clients name the next node, so a node that only this machine can reach refuses to dial beyond it.
    if (loopbackOnly && !isLoopback(address))
      throw new Error('this node listens only on loopback, and dials no further');
    // The address is where the client found it, and may lead nowhere from here.
    const peer = peerAt(address);
    if (peer && reach && !connectionTo(host, peer)) await reach(peer.toString());
    const tooSlow = (): void => connection.abort(new SepalError('PEER_TIMEOUT', 'it took too long'));
    const cancelDeadline = startDeadline(DIAL_TIMEOUT_MS, this.carrier, tooSlow);
    const { stream, connection: carrier } = await openStream(host, address, RING_PUSH, signal).finally(cancelDeadline);
    const frames = new FrameStream(stream, { maxFrameBytes: MAX_ANSWER_BYTES, maxUnsentBytes: maxFrameBytes });
    this.#frames = frames;
    this.#carrier = carrier;
    signal.throwIfAborted();
    signal.addEventListener('abort', () => frames.abort());
  }

  async #readAnswers(): Promise<never> {
    for await (const frame of this.#frames!) this.#answer(frame, typeOf(frame) === FrameType.TAKEN);
    throw new Error('it closed the stream');
  }

  #failed(error: unknown): void {
    this.#frames?.abort();
    this.#connection = this.#frames = this.#firstDial = this.#large = undefined;
    if (this.#isClosed || this.#users === 0) return;
    if (error === BETTER_WAY) this.#connect();
    else {
      this.#redialAtMs = performance.now() + backoffMs(REDIAL, ++this.#failures);
      const message = `Cannot push to the next node, so clients relay its steps: ${messageOf(error)}`;
      if (this.#failures === 1) this.#options.logger.warn({ address: this.#address }, message);
    }
    for (const onAnswer of this.#listeners.values()) onAnswer(undefined, false);
  }
}

/** The next nodes that a node pushes to. */
export class PushTargets {
  /** `dropped` went through the client instead, or as well. */
  readonly counts = { sent: 0, dropped: 0 };
  readonly #options: PushOptions;
  readonly #targets = new Map<string, PushTarget>();
  #isClosed = false;

  constructor(options: PushOptions) {
    this.#options = options;
  }

  get size(): number {
    return this.#targets.size;
  }

  /** Undefined if too many are in use. Call `listen` on it at once. */
  get(address: string): PushTarget | undefined {
    if (!this.#targets.has(address) && this.#targets.size === MAX_TARGETS) {
      const idle = [...this.#targets].find(([, { isIdle }]) => isIdle);
      if (idle) this.#remove(idle[0]);
    }
    if (!this.#targets.has(address) && this.#targets.size < MAX_TARGETS && !this.#isClosed) {
      this.#targets.set(address, new PushTarget(address, this.#options, () => this.#remove(address)));
    }
    return this.#targets.get(address);
  }

  close(): void {
    this.#isClosed = true;
    for (const address of this.#targets.keys()) this.#remove(address);
  }

  #remove(address: string): void {
    this.#targets.get(address)!.close();
    this.#targets.delete(address);
  }
}
