import { setTimeout as sleep } from 'node:timers/promises';
import { noop, settlesWithin } from '../../../async.js';
import { messageOf, type SepalError } from '../../../errors.js';
import type { CallerSession } from '../../../pool/caller/session.js';
import { isFromChaos } from '../load.js';
import { timeText } from '../../report/text.js';
import { CheckedSession, type ScenarioPool } from './checked-session.js';
import type { SessionContext } from '../target.js';

/** Holds one open session, and gets a new one when that ends. */
interface Slot {
  /** A `long` session takes steps all the time, a `stayer` enough to reach `lifetimeMs`, and an `idler` times out. */
  readonly role: 'long' | 'stayer' | 'idler';
  checked?: CheckedSession | undefined;
  opening?: Promise<void> | undefined;
  fullSinceMs?: number | undefined;
}

interface Options {
  long: boolean;
  churn: boolean;
  chaos: boolean;
  hangTimeoutMs: number;
}

/** Kept small: steps queued for a slow handler add noise to the samples, and delay the end of the run. */
const MAX_QUEUED_STEPS = 8;
const KEEP_ALIVE_MS = 500;
const STEPS_PER_DRIVE = 8;

/** The sessions that stay open between calls of `drive`: the long ones, and those left to reach a time limit. */
export class LongSessions {
  readonly #scenario: ScenarioPool;
  readonly #options: Options;
  readonly #slots: Slot[];
  readonly #long: Slot[];
  readonly #timer = setInterval(() => this.#keepAlive(), KEEP_ALIVE_MS);
  #opened = 0;
  #next = 0;
  #stopped = false;

  constructor(scenario: ScenarioPool, options: Options) {
    this.#scenario = scenario;
    this.#options = options;
    const { size, lifetimeMs } = scenario.pool.limits;
    const slots = (role: Slot['role'], count: number): Slot[] => Array.from({ length: count }, () => ({ role }));
    this.#long = slots('long', options.long ? size * (options.churn ? 1 : 8) : 0);
    this.#slots = [
      ...this.#long,
      ...slots('idler', options.churn ? 4 * size : 0),
      ...slots('stayer', lifetimeMs < Infinity ? size : 0),
    ];
  }

  /** Call it before any other load, so that each handler gets its share. */
  async open(): Promise<void> {
    for (const slot of this.#slots) await this.#fill(slot);
  }

  /** Sends up to `count` steps to the next long session, and returns how many it had room for. */
  step(count: number): number {
    return this.#send(this.#long[this.#next++ % this.#long.length]!, count);
  }

  /** Stands for one session's worth of load, in a run that has only long sessions. */
  async drive({ signal }: SessionContext): Promise<void> {
    for (let left = STEPS_PER_DRIVE; (left -= this.step(left)) > 0 && !signal.aborted;) await sleep(1);
  }

  async close(): Promise<void> {
    this.#stop();
    const { hangTimeoutMs } = this.#options;
    const finished = Promise.allSettled(this.#slots.map(({ opening }) => opening ?? Promise.resolve())).then(() =>
      Promise.allSettled(this.#slots.flatMap(({ checked }) => checked?.finish() ?? [])),
    );
    if (!(await settlesWithin(finished, hangTimeoutMs))) this.#hung('end');
    this.abort();
  }

  abort(): void {
    this.#stop();
    for (const { checked } of this.#slots) checked?.session.abort();
  }

  #stop(): void {
    this.#stopped = true;
    clearInterval(this.#timer);
  }

  #hung(what: string): void {
    const limit = `${timeText(this.#options.hangTimeoutMs)} (--hang-timeout)`;
    this.#scenario.findings.add('hang', `A long session did not ${what} within ${limit}`);
  }

  #keepAlive(): void {
    for (const slot of this.#slots) {
      if (slot.role === 'idler') void this.#fill(slot);
      else this.#send(slot, 1);
      if (performance.now() - (slot.fullSinceMs ?? Infinity) < this.#options.hangTimeoutMs) continue;
      this.#hung('take a step');
      slot.checked?.session.abort();
    }
  }

  #send(slot: Slot, count: number): number {
    const { checked } = slot;
    void this.#fill(slot);
    if (!checked) return 0;
    // A handler need not reply, so only the length of its queue shows its progress.
    const { stepCredit, waitingSends } = checked.session as CallerSession;
    const room = Math.max(0, Math.min(count, MAX_QUEUED_STEPS - stepCredit.entries - waitingSends));
    slot.fullSinceMs = room > 0 ? undefined : (slot.fullSinceMs ?? performance.now());
    for (let i = 0; i < room; i++) void checked.send();
    return room;
  }

  #fill(slot: Slot): Promise<void> | undefined {
    if (slot.checked || slot.opening || this.#stopped) return undefined;
    const take = (checked: CheckedSession): void => {
      slot.checked = checked;
      if (slot.role === 'idler') void checked.send();
      void checked.read
        .catch((error: SepalError) => this.#broke(slot, error))
        .then(() => (slot.checked = slot.fullSinceMs = undefined));
    };
    return (slot.opening = CheckedSession.open(this.#scenario, `${slot.role}-${this.#opened++}`, {
      maxReplies: Infinity,
    })
      .then(take, noop)
      .finally(() => (slot.opening = undefined)));
  }

  #broke({ role }: Slot, error: SepalError): void {
    if (error.code === 'CLOSE_TIMEOUT') return this.#scenario.findings.add('hang', error.message);
    if (role !== 'long' || this.#stopped || (this.#options.chaos && isFromChaos(error))) return;
    this.#scenario.findings.add(
      'note',
      `A long session broke, and another was opened: ${messageOf(error)}`,
      'long sessions',
    );
  }
}
