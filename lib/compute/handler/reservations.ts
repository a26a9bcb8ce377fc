import { sharedNow } from '../memory/clock.js';
import type { PlainFailure } from '../failure.js';
import type { ClientStart } from '../protocol.js';
import { Budget, type Reservation } from '../rules/budget.js';

/** Gives a handler's Budget its clock and its timer, and wakes it when another thread has made room. */
export class Reservations {
  readonly #start: ClientStart;
  readonly #budget: Budget;
  #timer: NodeJS.Timeout | undefined;
  #isWatching = false;

  constructor(start: ClientStart, isReady: (processor: number) => boolean) {
    this.#start = start;
    this.#budget = new Budget(start, isReady);
  }

  request(reservation: Reservation): void {
    this.#budget.request(reservation, sharedNow());
    this.serve();
  }

  refuse(reservation: Reservation, failure: PlainFailure): void {
    this.#budget.refuse(reservation, failure);
    // Later, so that the other reservations of a session that is ending are refused first.
    queueMicrotask(this.serve);
  }

  takeOver(processor: number, bytes: number): void {
    this.#budget.takeOver(processor, bytes);
  }

  /** The handlers that wait are woken, this one too. */
  giveBack(processor: number, bytes: number): void {
    if (bytes > 0) this.#budget.giveBack(processor, bytes);
  }

  /** Grants what fits now. Call it also when a processor comes or goes, because those that are ready are preferred. */
  readonly serve = (): void => {
    const { version } = this.#start.budget;
    const seen = Atomics.load(version, 0); // First, so that no change during `next` is missed.
    const nowMs = sharedNow();
    const expiryMs = this.#budget.next(nowMs);
    clearTimeout(this.#timer);
    if (expiryMs === Infinity) return;
    this.#timer = setTimeout(this.serve, Math.ceil(expiryMs - nowMs)).unref();
    if (this.#isWatching) return;
    this.#isWatching = true;
    void Promise.resolve(Atomics.waitAsync(version, 0, seen).value).then(() => {
      this.#isWatching = false;
      this.serve();
    });
  };
}
