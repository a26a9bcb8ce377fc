import { setImmediate, setTimeout as sleep } from 'node:timers/promises';
import { type Deferred, deferred, noop, onAbort, settlesWithin } from '../../async.js';
import { messageOf, SepalError } from '../../errors.js';
import type { Settings } from '../options.js';
import { below, seeded } from './random.js';
import type { Recorder } from '../measure/recorder.js';
import type { FaultKind } from '../report/types.js';
import type { Driver, Load } from './target.js';
import { timeText, whole } from '../report/text.js';

/** The share of sessions that chaos aborts. */
const ABORTED_SHARE = 0.03;
const ABORT_AFTER_MS = 50;
/** What a killed thread or a cut connection may do to a session. */
const CHAOS_CODES = /^(THREAD_|PEER_)|^(PROCESSOR_DIED|STATE_LOST|NO_HANDLER|BLOCKS_MISSING)$/;
const STOPPED = new SepalError('SESSION_ABORTED', 'The soak gave the session up');

export const isFromChaos = (error: unknown): boolean => error instanceof SepalError && CHAOS_CODES.test(error.code);

/** Runs the target's sessions, within the caps on concurrency and rate, and classifies how they end. */
export class SessionLoad implements Load {
  begun = 0;
  abortsSessions = false;
  counting = true;
  readonly #target: Driver;
  readonly #recorder: Recorder;
  readonly #settings: Settings;
  /** How many sessions may begin in a twentieth of a second, to keep to the rate. */
  readonly #burst: number;
  /** The sessions in flight and when each began, oldest first. */
  readonly #running = new Map<AbortController, number>();
  /** From sessions that have ended, so at most `concurrency`. A new signal and its listener cost a tenth of a session. */
  readonly #spare: AbortController[] = [];
  readonly #countFault: ((kind: FaultKind) => void) | undefined;
  /** It also counts the sessions that have been given up, until they end. */
  #inFlight = 0;
  #room: Deferred<void> | undefined;
  #idle: Deferred<void> | undefined;
  /** What is left of the current burst, and when the next may begin. */
  #burstLeft = 0;
  #nextBurstMs = 0;
  #succeeded = 0;
  #firstFailure = '';
  #typicalMs = 1;

  constructor(target: Driver, recorder: Recorder, settings: Settings) {
    this.#target = target;
    this.#recorder = recorder;
    this.#settings = settings;
    this.#countFault = settings.chaos ? (kind): void => void (this.counting && recorder.countFault(kind)) : undefined;
    this.#burst = Math.ceil(settings.rate / 20);
  }

  mostlyFails(atLeast: number): boolean {
    const failed = this.#recorder.failedSessions;
    return failed > this.#succeeded && failed + this.#succeeded >= atLeast;
  }

  async begin(waitMs: number, last = Infinity): Promise<void> {
    const { concurrency } = this.#settings;
    if (this.#burstLeft === 0 && !(await this.#nextBurst(waitMs))) return;
    if (this.#inFlight === concurrency && !(await settlesWithin((this.#room = deferred()).promise, waitMs))) return;
    // Yields to the event loop, or sessions that fail at once would starve timers. Then several start together, which
    // lets the pool pack their messages.
    await setImmediate();
    const free = Math.min(this.#burstLeft, concurrency - this.#inFlight);
    for (const end = Math.min(last, this.begun + free); this.begun < end; this.#burstLeft--) {
      void this.#drive(this.begun++);
    }
  }

  idle(): Promise<void> {
    return this.#inFlight === 0 ? Promise.resolve() : (this.#idle ??= deferred()).promise;
  }

  /** Waits for the sessions in flight, and for handlers that outlast their sessions, for at most `timeoutMs`. */
  async waitUntilIdle(timeoutMs: number, giveUp: () => boolean): Promise<void> {
    const idle = this.idle();
    const untilMs = performance.now() + timeoutMs;
    while (!(await settlesWithin(idle, 250)) && performance.now() < untilMs && !giveUp());
    this.#spare.length = 0; // Their number varies, which would be noise in a sample.
    const lastMs = Math.min(untilMs, performance.now() + this.#settings.hangTimeoutMs);
    while (performance.now() < lastMs && !giveUp() && (await this.#target.isStillBusy?.())) await sleep(10);
  }

  checkForHangs(): void {
    const { hangTimeoutMs, unit } = this.#settings;
    for (const [controller, sinceMs] of this.#running) {
      if (performance.now() - sinceMs < hangTimeoutMs) return;
      this.#recorder.findings.add('hang', `A ${unit} had not ended after ${timeText(hangTimeoutMs)} (--hang-timeout)`);
      this.#running.delete(controller);
      controller.abort(STOPPED);
    }
  }

  abort(): void {
    for (const controller of this.#running.keys()) controller.abort(STOPPED);
    this.#running.clear();
  }

  reportFailures(): void {
    const { findings, failedSessions: failed } = this.#recorder;
    if (failed === 0) return;
    const share = `${whole(failed)} of the ${whole(failed + this.#succeeded)} ${this.#settings.unit}s that were left to finish`;
    const message = `${share} failed. The first: ${this.#firstFailure}`;
    findings.add(this.mostlyFails(1) ? 'sessions-failed' : 'note', message, 'sessions');
  }

  /** False if it is not due within `waitMs`. A burst that is late does not bring the later ones closer together. */
  async #nextBurst(waitMs: number): Promise<boolean> {
    const earlyMs = this.#nextBurstMs - performance.now();
    if (earlyMs > 0) await sleep(Math.min(earlyMs, waitMs));
    if (earlyMs > waitMs) return false;
    this.#burstLeft = this.#burst;
    this.#nextBurstMs =
      (earlyMs > 0 ? this.#nextBurstMs : performance.now()) + (1000 * this.#burst) / this.#settings.rate;
    return true;
  }

  #controller(): AbortController {
    let controller = this.#spare.pop();
    // While one watcher stays, `onAbort` keeps its listener for those that come and go.
    if (!controller && this.#target.leavesSignalClean) onAbort((controller = new AbortController()).signal, noop);
    return controller ?? new AbortController();
  }

  async #drive(number: number): Promise<void> {
    const random = seeded(this.#settings.seed, number);
    const controller = this.#controller();
    const { signal } = controller;
    const startMs = performance.now();
    const abortedByChaos = this.#settings.chaos && random() < ABORTED_SHARE;
    const delayMs = abortedByChaos ? below(random, 1.5 * this.#typicalMs) : ABORT_AFTER_MS;
    const abort = (): void => {
      this.#countFault?.('abort');
      controller.abort(STOPPED);
    };
    const timer = abortedByChaos || this.abortsSessions ? setTimeout(abort, delayMs) : undefined;
    this.#running.set(controller, startMs);
    this.#inFlight++;
    try {
      const cutShort = await this.#target.drive({ number, random, signal, fault: this.#countFault });
      if (this.#target.leavesSignalClean && !signal.aborted) this.#spare.push(controller);
      if (cutShort || signal.aborted) return;
      const ms = performance.now() - startMs;
      this.#succeeded++;
      this.#typicalMs += (ms - this.#typicalMs) / 16;
      this.#recorder.sessionTook(ms);
    } catch (error) {
      if (!signal.aborted && !(this.#settings.chaos && isFromChaos(error))) this.#failed(error);
    } finally {
      clearTimeout(timer);
      this.#running.delete(controller);
      this.#ended();
    }
  }

  #ended(): void {
    this.#room?.resolve();
    this.#room = undefined;
    if (--this.#inFlight > 0) return;
    this.#idle?.resolve();
    this.#idle = undefined;
  }

  #failed(error: unknown): void {
    if (!this.counting) return;
    const { findings } = this.#recorder;
    const message = messageOf(error);
    if (!(error instanceof SepalError)) return findings.add('wrong-reply', `The workload threw: ${message}`);
    if (error.code === 'CLOSE_TIMEOUT') return findings.add('hang', message);
    if (/\bEMFILE\b/.test(message)) findings.add('unclosed-file', `The process ran out of descriptors: ${message}`);
    this.#recorder.failedSessions++;
    this.#firstFailure ||= error.code === 'REQUEST_FAILED' ? message : `${error.code}: ${message}`;
  }
}
