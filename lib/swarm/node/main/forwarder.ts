import { noop } from '../../../async.js';
import { startDeadline } from '../../net/deadline.js';
import { type Open, stepIdOf } from '../../wire/ring.js';
import type { PushTarget, PushTargets } from './push-targets.js';

/** More than a client's window of prompt slices. */
const MAX_UNANSWERED = 64;

/**
 * Gets one session's steps to the next node. Each is pushed and kept until that node has taken it. If it is refused,
 * or no answer comes, it is sent again through the client, and the next node runs whichever copy comes first.
 */
export class Forwarder {
  readonly #counts: PushTargets['counts'];
  readonly #target: PushTarget | undefined;
  readonly #relay: (step: Uint8Array) => Promise<void>;
  readonly #release: () => void;
  /** The oldest first. */
  #pushes: { step: Uint8Array; atMs: number }[] = [];
  /** Steps that wait for the client's stream, and the promise of the last one's write. */
  readonly #relays: Uint8Array[] = [];
  #relayed = Promise.resolve();
  #cancelDeadline: (() => void) | undefined;

  constructor(
    targets: PushTargets,
    { address, token }: NonNullable<Open['next']>,
    relay: (step: Uint8Array) => Promise<void>,
  ) {
    this.#counts = targets.counts;
    this.#target = address === undefined ? undefined : targets.get(address);
    this.#relay = relay;
    this.#release = this.#target?.listen(token, (id, isTaken) => this.#answered(id, isTaken)) ?? noop;
  }

  /** The steps that it has yet to relay, or may have to. */
  get held(): Uint8Array[] {
    return [...this.#relays, ...this.#pushes.map(({ step }) => step)];
  }

  /** Resolves once nothing waits for the client's stream. Wait for that before the next call, which bounds `held`. */
  send(step: Uint8Array): Promise<void> {
    if (this.#pushes.length < MAX_UNANSWERED && this.#target?.push(step)) {
      this.#pushes.push({ step, atMs: performance.now() });
      this.#counts.sent++;
      this.#watch();
    } else {
      if (this.#target) this.#counts.dropped++;
      this.#relayAll();
      this.#relayInTurn(step);
    }
    return this.#relayed;
  }

  close(): void {
    this.#forget(Infinity);
    this.#release();
  }

  /** The next node takes steps only in order, so taking one says that it has all before it. */
  #answered(id: number | undefined, isTaken: boolean): void {
    const at = id === undefined ? this.#pushes.length - 1 : this.#pushes.findIndex(({ step }) => stepIdOf(step) === id);
    if (at < 0) return;
    if (!isTaken) return this.#relayAll();
    this.#target!.recordDelay(performance.now() - this.#pushes[at]!.atMs);
    this.#forget(at + 1);
    this.#watch();
  }

  #watch(): void {
    const target = this.#target!;
    if (this.#cancelDeadline || this.#pushes.length === 0) return;
    this.#cancelDeadline = startDeadline(target.timeoutMs, target.carrier, () => {
      target.recordSilence();
      this.#relayAll();
    });
  }

  /** All, in order: a step from the client is taken even if an earlier one is missing. */
  #relayAll(): void {
    const steps = this.#pushes.map(({ step }) => step);
    this.#forget(Infinity);
    this.#counts.dropped += steps.length;
    for (const step of steps) this.#relayInTurn(step);
  }

  /** One at a time, because a stream refuses a write while too much is unsent, and that step would be lost. */
  #relayInTurn(step: Uint8Array): void {
    this.#relays.push(step);
    this.#relayed = this.#relayed.then(() => this.#relay(step)).finally(() => this.#relays.shift());
    this.#relayed.catch(noop); // The stream is gone, and that ends the session.
  }

  #forget(count: number): void {
    this.#pushes.splice(0, count);
    this.#cancelDeadline?.();
    this.#cancelDeadline = undefined;
  }
}
