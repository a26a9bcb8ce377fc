import { DEFAULT_RETRY_MS } from './admission.js';
import type { PlainFailure } from '../failure.js';
import type { ProcessorRecord, Reservation, SessionRecord } from '../records.js';
import type { ProcessorLimits } from '../types.js';

type Answer = (reservation: Reservation, failure?: PlainFailure) => void;

const busy = (message: string): PlainFailure => ({ code: 'BUDGET_FULL', message, retryAfterMs: DEFAULT_RETRY_MS });

/** Each processor's bytes, and the one line of reservations that wait for them. Each gets one answer. */
export class Budget {
  readonly #limits: ProcessorLimits;
  readonly #processors: readonly ProcessorRecord[];
  readonly #answer: Answer;
  readonly #line = new Set<Reservation>();
  /** Nobody's wait ends before this. */
  #nextExpiryMs = Infinity;

  constructor(limits: ProcessorLimits, processors: readonly ProcessorRecord[], answer: Answer) {
    this.#limits = limits;
    this.#processors = processors;
    this.#answer = answer;
  }

  get waiting(): number {
    return this.#line.size;
  }

  request(reservation: Reservation, nowMs: number): void {
    const { budgetBytes, maxQueuedTasks } = this.#limits;
    const total = reservation.session.reservedBytes + reservation.bytes;
    if (total > budgetBytes) {
      const message = `A session cannot hold ${total} bytes: the whole budget is ${budgetBytes} (budgetBytes)`;
      return this.#answer(reservation, { code: 'BUDGET_EXCEEDED', message });
    }
    if (reservation.bytes === 0) return this.#answer(reservation);
    this.#line.add(reservation);
    this.#grant();
    if (!this.#line.has(reservation)) return;
    if (reservation.untilMs <= nowMs) return this.#expire(reservation);
    if (this.#line.size > maxQueuedTasks) {
      return this.refuse(reservation, busy(`${maxQueuedTasks} reservations are waiting already (maxQueuedTasks)`));
    }
    this.#nextExpiryMs = Math.min(this.#nextExpiryMs, reservation.untilMs);
  }

  refuse(reservation: Reservation, failure: PlainFailure): void {
    if (this.#line.delete(reservation)) this.#answer(reservation, failure);
  }

  /** Takes back all that the session holds. */
  free(session: SessionRecord): void {
    if (session.processor) session.processor.reservedBytes -= session.reservedBytes;
    session.reservedBytes = 0;
  }

  /** Grants what fits, refuses what has waited too long, and returns when to do so again. */
  next(nowMs: number): number {
    if (this.#line.size === 0) return (this.#nextExpiryMs = Infinity);
    this.#grant();
    if (nowMs < this.#nextExpiryMs) return this.#nextExpiryMs;
    this.#nextExpiryMs = Infinity;
    for (const reservation of this.#line) {
      if (reservation.untilMs > nowMs) {
        this.#nextExpiryMs = Math.min(this.#nextExpiryMs, reservation.untilMs);
        continue;
      }
      this.#expire(reservation);
      this.#grant(); // The next in line may need less.
    }
    return this.#nextExpiryMs;
  }

  #expire(reservation: Reservation): void {
    const { budgetBytes } = this.#limits;
    this.refuse(reservation, busy(`No room for ${reservation.bytes} more bytes in ${budgetBytes} (budgetBytes)`));
  }

  /** A reservation that does not fit holds up those behind it, on every processor that it could use. */
  #grant(): void {
    let open = this.#processors;
    for (const reservation of this.#line) {
      const { session, bytes } = reservation;
      const processor = session.processor ?? this.#roomiest(open);
      if (!open.includes(processor)) continue;
      if (processor.reservedBytes + bytes > this.#limits.budgetBytes) {
        open = session.processor ? open.filter((other) => other !== processor) : [];
        if (open.length === 0) return;
        continue;
      }
      session.processor = processor;
      session.reservedBytes += bytes;
      processor.reservedBytes += bytes;
      this.#line.delete(reservation);
      this.#answer(reservation);
    }
  }

  #roomiest(processors: readonly ProcessorRecord[]): ProcessorRecord {
    const ready = processors.filter(({ state }) => state === 'ready');
    return (ready.length > 0 ? ready : processors).reduce((a, b) => (b.reservedBytes < a.reservedBytes ? b : a));
  }
}
