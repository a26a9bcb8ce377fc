import PQueue from 'p-queue';
import { noop } from '../../../async.js';
import { messageOf, SepalError } from '../../../errors.js';
import { MB } from '../../../limits.js';
import { fits } from '../../../threads/credit.js';
import { PUSH_STREAM } from '../../../swarm/wire/protocols.js';
import { isLoopback, parseAddress } from '../../../swarm/net/addresses.js';
import { type Carrier, settlesInTime } from '../../../swarm/net/deadline.js';
import { FrameStream } from '../../../swarm/net/frame-stream.js';
import { type Host, openStream } from '../../../swarm/net/host.js';
import type { Logger } from '../../../swarm/log.js';
import type { Network } from '../../../swarm/discovery/network.js';

/** Pushes to a peer whose address is not known. Resolves to whether it took the frame; rejects if it is unreachable. */
export type PushById = (host: Host, peerId: string, frame: Uint8Array, signal: AbortSignal) => Promise<boolean>;

export interface OutboxOptions {
  /** It has started before any session can. */
  readonly network: () => Network;
  readonly logger: Logger;
  readonly maxFrameBytes: number;
  readonly pushLoss: number;
  readonly pushById: PushById | undefined;
  readonly isOpen: (sessionId: string) => boolean;
}

/** For each handler's link, and for each next node. */
export const OUTBOX_BOUND = { entries: 256, bytes: 16 * MB };
const MAX_TARGETS = 64;
/** By then the client's copy has long arrived. It also spaces the dials to a node that is down. */
const PUSH_TIMEOUT_MS = 5_000;
const IDLE_TARGET_MS = 60_000;

/** The long-lived push stream to one next node, and the pushes that wait for it. */
class Target {
  readonly queue = new PQueue({ concurrency: 1 });
  readonly stop = new AbortController();
  bytes = 0;
  stream: FrameStream | undefined;
  timer: NodeJS.Timeout | undefined;
  failed = false;
}

/** Sends a node's outputs on to the next nodes. A push that cannot go promptly is dropped: it would save no time. */
export class Outbox {
  readonly counts = { sent: 0, dropped: 0 };
  readonly #options: OutboxOptions;
  readonly #targets = new Map<string, Target>();
  #closed = false;

  constructor(options: OutboxOptions) {
    this.#options = options;
  }

  gauges(): { outgoingPushes: number; outgoingPushBytes: number } {
    const gauges = { outgoingPushes: 0, outgoingPushBytes: 0 };
    for (const { queue, bytes } of this.#targets.values()) {
      gauges.outgoingPushes += queue.size + queue.pending;
      gauges.outgoingPushBytes += bytes;
    }
    return gauges;
  }

  get targets(): number {
    return this.#targets.size;
  }

  close(): void {
    this.#closed = true;
    for (const address of this.#targets.keys()) this.#forget(address);
  }

  /** Without a frame, it only dials. An address that is only a peer ID goes to `pushById`. */
  send(address: string, sessionId: string, frame: Uint8Array | undefined): void {
    const bytes = frame?.length ?? 0;
    const target = this.#target(address);
    const room =
      target && !target.failed && fits(OUTBOX_BOUND, target.queue.size + target.queue.pending, target.bytes, bytes);
    if (!room || (frame && Math.random() < this.#options.pushLoss)) return this.#count(frame, false);
    target.timer!.refresh();
    target.bytes += bytes;
    const staleAtMs = performance.now() + PUSH_TIMEOUT_MS;
    void target.queue.add(async () => {
      const wanted = !target.failed && performance.now() < staleAtMs && this.#options.isOpen(sessionId);
      this.#count(frame, wanted && (await this.#write(address, target, frame)));
      target.bytes -= bytes;
    });
  }

  #count(frame: Uint8Array | undefined, sent: boolean): void {
    if (frame) this.counts[sent ? 'sent' : 'dropped']++;
  }

  #target(address: string): Target | undefined {
    let target = this.#targets.get(address);
    if (target || this.#closed || this.#targets.size === MAX_TARGETS) return target;
    this.#targets.set(address, (target = new Target()));
    target.timer = setTimeout(() => this.#forget(address), IDLE_TARGET_MS);
    return target;
  }

  async #write(address: string, target: Target, frame: Uint8Array | undefined): Promise<boolean> {
    // Not `async`: on an open stream the frame must be written before this returns.
    const write = (): Promise<void> | undefined => frame && target.stream!.write(frame);
    const { network, pushById } = this.#options;
    const { host } = network();
    const carrier: Carrier = () =>
      host.getConnections().find(({ remotePeer }) => address.endsWith(remotePeer.toString()));
    let work: Promise<boolean | void> | undefined;
    if (pushById && frame && !address.includes('/')) work = pushById(host, address, frame, target.stop.signal);
    else work = target.stream?.signal.aborted === false ? write() : this.#dial(address, target).then(write);
    try {
      if (!work) return true;
      if (!(await settlesInTime(work, PUSH_TIMEOUT_MS, carrier)))
        throw new SepalError('PEER_TIMEOUT', 'it took too long');
      return (await work) !== false;
    } catch (error) {
      if (target.failed) return false;
      this.#options.logger.warn({ address }, `Cannot push to the next node: ${messageOf(error)}`);
      this.#stop(target);
      target.timer = setTimeout(() => this.#forget(address), PUSH_TIMEOUT_MS);
      return false;
    }
  }

  async #dial(address: string, target: Target): Promise<void> {
    const { network, maxFrameBytes } = this.#options;
    const { host, loopbackOnly } = network();
    const parsed = parseAddress(address, 'join');
    // Clients name the next node, so a node that only this machine can reach refuses to dial beyond it.
    if (loopbackOnly && !isLoopback(parsed))
      throw new Error('this node listens only on loopback, and dials no further');
    target.stream?.abort();
    const { stream } = await openStream(host, parsed, PUSH_STREAM, target.stop.signal);
    target.stream = new FrameStream(stream, { maxFrameBytes });
    if (target.failed) target.stream.abort();
    // Nothing should come back. Reading notices the end, and keeps a peer from filling a buffer here.
    const { stream: frames } = target;
    void frames
      .read()
      .catch(noop)
      .then(() => frames.abort());
  }

  #stop(target: Target): void {
    target.failed = true;
    clearTimeout(target.timer);
    target.stop.abort();
    target.stream?.abort();
  }

  #forget(address: string): void {
    this.#stop(this.#targets.get(address)!);
    this.#targets.delete(address);
  }
}
