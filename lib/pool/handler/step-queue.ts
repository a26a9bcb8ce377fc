import { AsyncQueue, DONE } from '../../async-queue.js';
import { SepalError } from '../../errors.js';
import type { StepId } from '../mesh/events.js';
import { yieldIfDue } from '../../threads/yield.js';
import { markAlive } from '../../threads/serve.js';
import type { Step } from '../types.js';

/** An AbortSignal that costs nothing until it is asked for. Most steps and sessions never ask. */
export class LazySignal {
  #controller: AbortController | undefined;
  #reason: (() => SepalError) | undefined;

  get signal(): AbortSignal {
    if (!this.#controller) {
      this.#controller = new AbortController();
      if (this.#reason) this.#controller.abort(this.#reason());
    }
    return this.#controller.signal;
  }

  /** Static, so that what a handler is given has no such method. */
  static fire(target: LazySignal, reason: () => SepalError): void {
    if (target.#reason) return;
    target.#reason = reason;
    target.#controller?.abort(reason());
  }
}

export class QueuedStep extends LazySignal implements Step {
  constructor(
    readonly payload: Uint8Array,
    readonly id: StepId | undefined,
    readonly pushed: boolean,
  ) {
    super();
  }
}

class StepResult implements IteratorYieldResult<QueuedStep> {
  constructor(readonly value: QueuedStep) {}

  /**
   * The loop reads this just before it runs the step, so the heartbeat is sent here. Many short steps in a row keep
   * the heartbeat's timer from firing, and the thread would look frozen.
   */
  get done(): false {
    markAlive();
    return false;
  }
}

const interrupted = (): SepalError => new SepalError('STEP_INTERRUPTED', 'The step was interrupted');

/**
 * A session's steps, on their way to its handler's loop. A step runs from when it is taken until the next is asked
 * for. Whoever adds a step has counted it against the queue's bound.
 */
export class StepQueue extends AsyncQueue<QueuedStep> {
  readonly #onProgress: (takenBytes?: number) => void;
  #running: QueuedStep | undefined;

  /** `onProgress` is called when a step is taken, with its size, and when one is finished. */
  constructor(onProgress: (takenBytes?: number) => void) {
    super();
    this.#onProgress = onProgress;
  }

  get isRunning(): boolean {
    return this.#running !== undefined;
  }

  get isExhausted(): boolean {
    return this.hasEnded && this.size === 0;
  }

  interrupt(): void {
    const step = this.#running ?? this.peek();
    if (step) LazySignal.fire(step, interrupted);
  }

  /** Drops what is queued. The loop throws, so the code after it never mistakes part of the input for all of it. */
  abort(reason: () => SepalError): void {
    this.clear();
    this.fail(reason);
    if (this.#running) LazySignal.fire(this.#running, reason);
    this.#running = undefined;
  }

  override next(): Promise<IteratorResult<QueuedStep, undefined>> {
    this.#finish();
    if (this.size === 0) return super.next();
    // This read need not wait, so a long queue would starve the event loop. The session may end during the pause.
    const step = super.next();
    return yieldIfDue()?.then(() => (this.hasFailed ? this.next() : step)) ?? step;
  }

  /** Leaving the loop keeps the queue, so a handler can read its first step apart from the rest. */
  return(): Promise<IteratorReturnResult<undefined>> {
    this.#finish();
    return Promise.resolve(DONE);
  }

  protected override take(step: QueuedStep): StepResult {
    this.#running = step;
    this.#onProgress(step.payload.byteLength);
    return new StepResult(step);
  }

  #finish(): void {
    if (!this.#running) return;
    this.#running = undefined;
    this.#onProgress();
  }
}
