import { setTimeout as sleep } from 'node:timers/promises';
import { noop, settlesWithin } from '../../../async.js';
import { messageOf, type SepalError } from '../../../errors.js';
import type { CallerSession } from '../../../pool/caller/session.js';
import { isFromChaos } from '../load.js';
import { timeText } from '../../report/text.js';
import { Exchange, type Stage } from './checked-session.js';
import type { Turn } from '../target.js';

interface Seat {
  /** A `long` session takes steps all the time, a `stayer` just enough not to be idle, and an `idler` none. */
  readonly role: 'long' | 'stayer' | 'idler';
  exchange?: Exchange | undefined;
  opening?: Promise<void> | undefined;
  fullSinceMs?: number | undefined;
}

interface Options {
  long: boolean;
  churn: boolean;
  chaos: boolean;
  hangTimeoutMs: number;
}

/** Few, so that what waits in a slow handler's queue is neither noise nor a long wait at the end. */
const MAX_QUEUED_STEPS = 8;
const KEEP_ALIVE_MS = 500;
const STEPS_PER_TURN = 8;

/** The sessions that outlive a turn: the long ones, and those that are left to run into a time limit. */
export class Residents {
  readonly #stage: Stage;
  readonly #options: Options;
  readonly #seats: Seat[];
  readonly #long: Seat[];
  readonly #timer = setInterval(() => this.#keepAlive(), KEEP_ALIVE_MS);
  #opened = 0;
  #next = 0;
  #stopped = false;

  constructor(stage: Stage, options: Options) {
    this.#stage = stage;
    this.#options = options;
    const { size, lifetimeMs } = stage.pool.limits;
    const seats = (role: Seat['role'], count: number): Seat[] => Array.from({ length: count }, () => ({ role }));
    this.#long = seats('long', options.long ? size * (options.churn ? 1 : 8) : 0);
    this.#seats = [
      ...this.#long,
      ...seats('idler', options.churn ? 4 * size : 0),
      ...seats('stayer', lifetimeMs < Infinity ? size : 0),
    ];
  }

  /** Before any other load, so that each handler gets its share. */
  async open(): Promise<void> {
    for (const seat of this.#seats) await this.#fill(seat);
  }

  /** Sends up to `count` steps to the next long session, and returns how many it had room for. */
  step(count: number): number {
    return this.#send(this.#long[this.#next++ % this.#long.length]!, count);
  }

  /** A turn of a run that has only long sessions. */
  async drive({ signal }: Turn): Promise<void> {
    for (let left = STEPS_PER_TURN; (left -= this.step(left)) > 0 && !signal.aborted;) await sleep(1);
  }

  async close(): Promise<void> {
    this.#stop();
    const { hangTimeoutMs } = this.#options;
    const finished = Promise.allSettled(this.#seats.map(({ opening }) => opening ?? Promise.resolve())).then(() =>
      Promise.allSettled(this.#seats.flatMap(({ exchange }) => exchange?.finish() ?? [])),
    );
    if (!(await settlesWithin(finished, hangTimeoutMs))) this.#hung('end');
    this.abort();
  }

  abort(): void {
    this.#stop();
    for (const { exchange } of this.#seats) exchange?.session.abort();
  }

  #stop(): void {
    this.#stopped = true;
    clearInterval(this.#timer);
  }

  #hung(what: string): void {
    const limit = `${timeText(this.#options.hangTimeoutMs)} (--hang-timeout)`;
    this.#stage.findings.add('hang', `A long session did not ${what} within ${limit}`);
  }

  #keepAlive(): void {
    for (const seat of this.#seats) {
      if (seat.role === 'idler') void this.#fill(seat);
      else this.#send(seat, 1);
      if (performance.now() - (seat.fullSinceMs ?? Infinity) < this.#options.hangTimeoutMs) continue;
      this.#hung('take a step');
      seat.exchange?.session.abort();
    }
  }

  #send(seat: Seat, count: number): number {
    const { exchange } = seat;
    void this.#fill(seat);
    if (!exchange) return 0;
    // A handler need not reply, so the queue is all that tells how far it has come.
    const { stepCredit, waitingSends } = exchange.session as CallerSession;
    const room = Math.max(0, Math.min(count, MAX_QUEUED_STEPS - stepCredit.entries - waitingSends));
    seat.fullSinceMs = room > 0 ? undefined : (seat.fullSinceMs ?? performance.now());
    for (let i = 0; i < room; i++) void exchange.send();
    return room;
  }

  #fill(seat: Seat): Promise<void> | undefined {
    if (seat.exchange || seat.opening || this.#stopped) return undefined;
    const take = (exchange: Exchange): void => {
      seat.exchange = exchange;
      if (seat.role === 'idler') void exchange.send();
      void exchange.read
        .catch((error: SepalError) => this.#broke(seat, error))
        .then(() => (seat.exchange = seat.fullSinceMs = undefined));
    };
    return (seat.opening = Exchange.open(this.#stage, `${seat.role}-${this.#opened++}`, { maxReplies: Infinity })
      .then(take, noop)
      .finally(() => (seat.opening = undefined)));
  }

  #broke({ role }: Seat, error: SepalError): void {
    if (error.code === 'CLOSE_TIMEOUT') return this.#stage.findings.add('hang', error.message);
    if (role !== 'long' || this.#stopped || (this.#options.chaos && isFromChaos(error))) return;
    this.#stage.findings.add(
      'note',
      `A long session broke, and another was opened: ${messageOf(error)}`,
      'long sessions',
    );
  }
}
