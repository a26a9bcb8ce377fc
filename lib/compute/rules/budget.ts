import type { PlainFailure } from '../failure.js';
import { sharedBigInts, sharedInts } from '../memory/arrays.js';
import { COUNTS, type TaskTable, Total, total } from '../memory/table.js';
import type { ProcessorLimits } from '../types.js';
import { DEFAULT_RETRY_MS } from './admission.js';

export interface BudgetCells {
  /** Numbers the reservations of all handlers, so that they are served in one order. */
  readonly lastNumber: BigInt64Array;
  /** Changes whenever a reservation that waits may have become possible. */
  readonly version: Int32Array;
}

/** A session, as the budget sees it. */
export interface BudgetHolder {
  /** The index of the processor that it must stay on, once there is one. */
  readonly processor: number | undefined;
  readonly reservedBytes: number;
}

export interface Reservation {
  readonly session: BudgetHolder;
  readonly bytes: number;
  readonly untilMs: number;
  /** Exactly one of these is called. After `grant`, the session must hold the bytes on that processor. */
  grant(processor: number): void;
  refuse(failure: PlainFailure): void;
}

export const createBudgetCells = (): BudgetCells => ({ lastNumber: sharedBigInts(1), version: sharedInts(1) });

export function wakeReservations({ version }: BudgetCells): void {
  Atomics.add(version, 0, 1);
  Atomics.notify(version, 0);
}

/** A handler that was set aside may give back bytes that the main thread has taken back already. */
export const reservedOn = (tables: readonly TaskTable[], processor: number): number =>
  tables.reduce((sum, table) => sum + Math.max(0, Number(Atomics.load(table.reservedBytes, processor))), 0);

const full = (message: string): PlainFailure => ({ code: 'BUDGET_FULL', message, retryAfterMs: DEFAULT_RETRY_MS });

/**
 * One handler's part of the processors' budgets, and its reservations that wait. Each handler books its own bytes
 * and reads the others', so a reservation is answered while `predict` computes. It has no timer and no clock.
 */
export class Budget {
  readonly #limits: ProcessorLimits;
  readonly #cells: BudgetCells;
  readonly #table: TaskTable;
  readonly #tables: readonly TaskTable[];
  readonly #isReady: (processor: number) => boolean;
  readonly #processors: readonly number[];
  /** With their numbers, the oldest first. */
  readonly #waiting = new Map<Reservation, bigint>();
  /** No wait ends before this. */
  #nextExpiryMs = Infinity;

  constructor(
    start: { limits: ProcessorLimits; budget: BudgetCells; table: TaskTable; tables: readonly TaskTable[] },
    isReady: (processor: number) => boolean,
  ) {
    this.#limits = start.limits;
    this.#cells = start.budget;
    this.#table = start.table;
    this.#tables = start.tables;
    this.#isReady = isReady;
    this.#processors = Array.from({ length: start.limits.count }, (_, index) => index);
  }

  request(reservation: Reservation, nowMs: number): void {
    const { maxQueuedTasks } = this.#limits;
    const budgetBytes = Math.min(this.#limits.budgetBytes, Number.MAX_SAFE_INTEGER);
    const wanted = reservation.session.reservedBytes + reservation.bytes;
    if (wanted > budgetBytes) {
      const message = `A session cannot hold ${wanted} bytes: the whole budget is ${budgetBytes} (budgetBytes)`;
      this.#table.counts[COUNTS.refusedReservations]!++;
      return reservation.refuse({ code: 'BUDGET_EXCEEDED', message });
    }
    this.#waiting.set(reservation, Atomics.add(this.#cells.lastNumber, 0, 1n) + 1n);
    this.#serve();
    if (!this.#waiting.has(reservation)) return;
    if (reservation.untilMs <= nowMs) return this.#expire(reservation);
    if (total(this.#tables, Total.WAITING_RESERVATIONS) > maxQueuedTasks) {
      return this.refuse(reservation, full(`${maxQueuedTasks} reservations are waiting already (maxQueuedTasks)`));
    }
    this.#nextExpiryMs = Math.min(this.#nextExpiryMs, reservation.untilMs);
  }

  /** Call `next` afterwards: the one behind it may need less. */
  refuse(reservation: Reservation, failure: PlainFailure): void {
    if (!this.#waiting.delete(reservation)) return;
    if (failure.code === 'BUDGET_FULL') this.#table.counts[COUNTS.refusedReservations]!++;
    this.#table.totals[Total.WAITING_RESERVATIONS] = this.#waiting.size;
    reservation.refuse(failure);
  }

  /** For a session that has moved here. Its old handler gives the same bytes back afterwards, so they need no room. */
  takeOver(processor: number, bytes: number): void {
    Atomics.add(this.#table.reservedBytes, processor, BigInt(bytes));
  }

  giveBack(processor: number, bytes: number): void {
    Atomics.sub(this.#table.reservedBytes, processor, BigInt(bytes));
    wakeReservations(this.#cells);
  }

  /** Grants what fits and refuses what has waited too long. Returns when the next wait ends, or Infinity. */
  next(nowMs: number): number {
    this.#serve();
    if (nowMs >= this.#nextExpiryMs) {
      this.#nextExpiryMs = Infinity;
      for (const reservation of this.#waiting.keys()) {
        if (reservation.untilMs > nowMs) this.#nextExpiryMs = Math.min(this.#nextExpiryMs, reservation.untilMs);
        else {
          this.#expire(reservation);
          this.#serve();
        }
      }
    }
    return this.#waiting.size === 0 ? (this.#nextExpiryMs = Infinity) : this.#nextExpiryMs;
  }

  #expire(reservation: Reservation): void {
    const { budgetBytes } = this.#limits;
    this.refuse(reservation, full(`No room for ${reservation.bytes} more bytes in ${budgetBytes} (budgetBytes)`));
  }

  /** A reservation that does not fit holds up those behind it, on every processor that it could use. */
  #serve(): void {
    const firstWaiting = new Map<number, bigint>();
    for (const [reservation, number] of this.#waiting) {
      const { session, bytes } = reservation;
      const usable = session.processor === undefined ? this.#processors : [session.processor];
      const open = usable.filter((processor) => !firstWaiting.has(processor) && !this.#isBehind(processor, number));
      const processor = this.#roomiest(open);
      if (processor !== undefined && this.#take(processor, bytes)) {
        this.#waiting.delete(reservation);
        reservation.grant(processor);
        continue;
      }
      for (const each of usable) if (!firstWaiting.has(each)) firstWaiting.set(each, number);
      if (firstWaiting.size === this.#processors.length) break;
    }
    this.#table.totals[Total.WAITING_RESERVATIONS] = this.#waiting.size;
    for (const processor of this.#processors) {
      const first = firstWaiting.get(processor) ?? 0n;
      if (Atomics.exchange(this.#table.firstWaiting, processor, first) !== first) wakeReservations(this.#cells);
    }
  }

  /** Whether an older reservation of another handler waits for this processor. */
  #isBehind(processor: number, number: bigint): boolean {
    return this.#tables.some((table) => {
      const first = Atomics.load(table.firstWaiting, processor);
      return table !== this.#table && first > 0n && first < number;
    });
  }

  #roomiest(processors: readonly number[]): number | undefined {
    const ready = processors.filter(this.#isReady);
    const byRoom = (a: number, b: number): number => reservedOn(this.#tables, a) - reservedOn(this.#tables, b);
    return (ready.length > 0 ? ready : processors).toSorted(byRoom)[0];
  }

  #take(processor: number, bytes: number): boolean {
    const { budgetBytes } = this.#limits;
    if (reservedOn(this.#tables, processor) + bytes > budgetBytes) return false;
    Atomics.add(this.#table.reservedBytes, processor, BigInt(bytes));
    // Two handlers may have seen the same room. Each looks again after booking, so at least one of them backs out.
    if (reservedOn(this.#tables, processor) <= budgetBytes) return true;
    this.giveBack(processor, bytes);
    return false;
  }
}
