import { noop, settlesWithin } from '../../async.js';
import { messageOf, SepalError } from '../../errors.js';
import type { ProcessorHooks } from '../types.js';

interface HookSettings {
  readonly index: number;
  readonly startTimeoutMs: number;
  readonly hookTimeoutMs: number;
  readonly warn: (warning: SepalError) => void;
}

/** How long a `beforeStart` that was told to stop has in which to do so. */
const STOP_GRACE_MS = 1_000;

/** Runs the user's hooks for one processor, each within its time limit. Only `beforeStart` rejects. */
export class Hooks {
  readonly #hooks: ProcessorHooks;
  readonly #settings: HookSettings;
  /** Of the `beforeStart` that is running. */
  #starting: AbortController | undefined;

  constructor(hooks: ProcessorHooks, settings: HookSettings) {
    this.#hooks = hooks;
    this.#settings = settings;
  }

  /** Whether two lives must never overlap. */
  get ownMemory(): boolean {
    return this.#hooks.beforeStart !== undefined || this.#hooks.afterExit !== undefined;
  }

  async beforeStart(): Promise<unknown> {
    const { index, startTimeoutMs } = this.#settings;
    const starting = (this.#starting = new AbortController());
    const work = (async () => this.#hooks.beforeStart?.({ index, signal: starting.signal }))();
    const stopped = new Promise((resolve) => starting.signal.addEventListener('abort', resolve));
    await settlesWithin(Promise.race([work, stopped]), startTimeoutMs);
    this.#starting = undefined;
    if (await settlesWithin(work, starting.signal.aborted ? STOP_GRACE_MS : 0)) return work;
    starting.abort(
      new SepalError('START_FAILED', `beforeStart did not return within ${startTimeoutMs} ms (startTimeoutMs)`),
    );
    const reason = starting.signal.reason as SepalError;
    // What it makes after all still needs its one release.
    work.then((data) => this.afterExit(data, reason), noop);
    throw reason;
  }

  abortStart(reason: SepalError): void {
    this.#starting?.abort(reason);
  }

  beforeTerminate(data: unknown): Promise<void> {
    return this.#run('beforeTerminate', () => this.#hooks.beforeTerminate?.({ index: this.#settings.index, data }));
  }

  afterExit(data: unknown, reason: SepalError): Promise<void> {
    return this.#run('afterExit', () => this.#hooks.afterExit?.({ index: this.#settings.index, data, reason }));
  }

  warn(name: string, cause: unknown): void {
    const message = `${name} failed for processor ${this.#settings.index}: ${messageOf(cause)}`;
    this.#settings.warn(new SepalError('HOOK_FAILED', message, { cause }));
  }

  async #run(name: string, hook: () => unknown): Promise<void> {
    const { hookTimeoutMs } = this.#settings;
    const work = (async () => hook())().catch((cause: unknown) => this.warn(name, cause));
    if (await settlesWithin(work, hookTimeoutMs)) return;
    this.warn(name, `it did not return within ${hookTimeoutMs} ms (hookTimeoutMs)`);
  }
}
