import { peerIdFromString } from '@libp2p/peer-id';
import PQueue from 'p-queue';
import { messageOf, SepalError } from '../../../errors.js';
import { MB } from '../../../limits.js';
import type { Network } from '../../../swarm/discovery/network.js';
import type { Logger } from '../../../swarm/log.js';
import { settlesInTime } from '../../../swarm/net/deadline.js';
import { connectionTo } from '../../../swarm/net/connections.js';
import { callUnary } from '../../../swarm/net/unary.js';
import { fits } from '../../../threads/credit.js';
import { RPC_PUSH } from '../../wire/protocols.js';
import type { Push } from '../calls.js';

export interface OutboxOptions {
  /** It has started before any session can. */
  readonly network: () => Network;
  readonly logger: Logger;
  readonly pushLoss: number;
}

/** For each next server. */
const BOUND = { entries: 256, bytes: 16 * MB };
const MAX_TARGETS = 64;
/** By then the client's copy has long arrived. It also spaces the dials to a server that is down. */
const PUSH_TIMEOUT_MS = 5_000;
const IDLE_TARGET_MS = 60_000;

/** The pushes that wait for one next server. */
class Target {
  readonly queue = new PQueue({ concurrency: 1 });
  /** Fires once the server has failed, or is forgotten. */
  readonly stop = new AbortController();
  bytes = 0;
  timer: NodeJS.Timeout | undefined;

  get pushes(): number {
    return this.queue.size + this.queue.pending;
  }
}

/** Sends a node's outputs on by `rpc_push`. The client sends a copy of each, so one that cannot go promptly is dropped. */
export class Outbox {
  readonly counts = { sent: 0, dropped: 0 };
  readonly #options: OutboxOptions;
  /** By peer ID. */
  readonly #targets = new Map<string, Target>();
  #isClosed = false;

  constructor(options: OutboxOptions) {
    this.#options = options;
  }

  get targets(): number {
    return this.#targets.size;
  }

  gauges(): { outgoingPushes: number; outgoingPushBytes: number } {
    const gauges = { outgoingPushes: 0, outgoingPushBytes: 0 };
    for (const { pushes, bytes } of this.#targets.values()) {
      gauges.outgoingPushes += pushes;
      gauges.outgoingPushBytes += bytes;
    }
    return gauges;
  }

  /** `isWanted` is asked when the push has its turn. */
  send(push: Push, isWanted: () => boolean): void {
    const bytes = push.request.length;
    const target = this.#target(push.peerId);
    const hasRoom = target && !target.stop.signal.aborted && fits(BOUND, target.pushes, target.bytes, bytes);
    if (!hasRoom || Math.random() < this.#options.pushLoss) return void this.counts.dropped++;
    target.timer!.refresh();
    target.bytes += bytes;
    const staleAtMs = performance.now() + PUSH_TIMEOUT_MS;
    void target.queue.add(async () => {
      const isDue = !target.stop.signal.aborted && performance.now() < staleAtMs && isWanted();
      const isTaken = isDue && (await this.#call(push, target));
      this.counts[isTaken ? 'sent' : 'dropped']++;
      target.bytes -= bytes;
    });
  }

  close(): void {
    this.#isClosed = true;
    for (const peerId of this.#targets.keys()) this.#forget(peerId);
  }

  #target(peerId: string): Target | undefined {
    let target = this.#targets.get(peerId);
    if (target || this.#isClosed || this.#targets.size === MAX_TARGETS) return target;
    this.#targets.set(peerId, (target = new Target()));
    target.timer = setTimeout(() => this.#forget(peerId), IDLE_TARGET_MS);
    return target;
  }

  /** Resolves to whether the server took it. */
  async #call({ peerId, request }: Push, target: Target): Promise<boolean> {
    const { host } = this.#options.network();
    const { signal } = target.stop;
    try {
      const peer = peerIdFromString(peerId);
      const call = callUnary(host, peer, RPC_PUSH, request, { signal });
      if (!(await settlesInTime(call, PUSH_TIMEOUT_MS, () => connectionTo(host, peer))))
        throw new Error('it took too long');
      await call;
      return true;
    } catch (error) {
      // A refusal concerns one session, and the others' pushes go on.
      const wasRefused = error instanceof SepalError && error.code !== 'PEER_UNREACHABLE';
      if (wasRefused || signal.aborted) return false;
      this.#options.logger.warn({ peerId }, `Cannot push to the next server: ${messageOf(error)}`);
      target.stop.abort();
      clearTimeout(target.timer);
      target.timer = setTimeout(() => this.#forget(peerId), PUSH_TIMEOUT_MS);
      return false;
    }
  }

  #forget(peerId: string): void {
    const target = this.#targets.get(peerId)!;
    clearTimeout(target.timer);
    target.stop.abort();
    this.#targets.delete(peerId);
  }
}
