import { type Deferred, deferred } from '../../async.js';
import { SepalError } from '../../errors.js';
import { Fifo } from '../../fifo.js';
import type { StepId } from '../mesh/events.js';
import { breathe } from '../../threads/breathe.js';
import { beat } from '../../threads/serve.js';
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

class QueuedStep extends LazySignal implements Step {
  constructor(
    readonly payload: Uint8Array,
    readonly id: StepId | undefined,
    readonly pushed: boolean,
  ) {
    super();
  }
}

class Taken implements IteratorYieldResult<Step> {
  constructor(readonly value: Step) {}

  /** Read just before a step runs. So a long row of short steps, which starves timers, does not look frozen. */
  get done(): false {
    beat();
    return false;
  }
}

const DONE: IteratorReturnResult<undefined> = Object.freeze({ done: true, value: undefined });

const interrupted = (): SepalError => new SepalError('STEP_INTERRUPTED', 'The step was interrupted');

/** A session's steps, on their way to its handler's loop. A step runs from when it is taken until the next is asked for. */
export class StepQueue implements AsyncIterator<Step, undefined> {
  readonly #steps = new Fifo<QueuedStep>();
  readonly #readers = new Fifo<Deferred<IteratorResult<Step, undefined>>>();
  readonly #onProgress: (takenBytes?: number) => void;
  #running: QueuedStep | undefined;
  #closed = false;
  #failure: (() => SepalError) | undefined;

  /** `onProgress` is called when a step is taken, with its size, and when one is finished. */
  constructor(onProgress: (takenBytes?: number) => void) {
    this.#onProgress = onProgress;
  }

  get isRunning(): boolean {
    return this.#running !== undefined;
  }

  get isClosed(): boolean {
    return this.#closed;
  }

  get isExhausted(): boolean {
    return this.#closed && this.#steps.size === 0;
  }

  /** The caller has counted it against the queue's bound. */
  add(payload: Uint8Array, id: StepId | undefined, pushed: boolean): void {
    const step = new QueuedStep(payload, id, pushed);
    const reader = this.#readers.shift();
    if (reader) reader.resolve(this.#take(step));
    else this.#steps.push(step);
  }

  interrupt(): void {
    const step = this.#running ?? this.#steps.peek();
    if (step) LazySignal.fire(step, interrupted);
  }

  /** What is queued still runs, and then the loop ends normally. */
  close(): void {
    this.#closed = true;
    while (this.#readers.size > 0) this.#readers.shift()!.resolve(DONE);
  }

  /** What is queued is dropped, and the loop throws, so that code after it never takes a broken input for a whole one. */
  fail(reason: () => SepalError): void {
    this.#closed = true;
    this.#failure = reason;
    this.#steps.clear();
    while (this.#readers.size > 0) {
      const reader = this.#readers.shift()!;
      reader.promise.catch(() => {}); // The handler may have asked for a step and moved on.
      reader.reject(reason());
    }
    if (this.#running) LazySignal.fire(this.#running, reason);
    this.#running = undefined;
  }

  next(): Promise<IteratorResult<Step, undefined>> {
    if (this.#failure) return Promise.reject(this.#failure());
    this.#finish();
    const step = this.#steps.shift();
    if (step) {
      const taken = this.#take(step);
      return breathe()?.then(() => (this.#failure ? this.next() : taken)) ?? Promise.resolve(taken);
    }
    if (this.#closed) return Promise.resolve(DONE);
    const reader = deferred<IteratorResult<Step, undefined>>();
    this.#readers.push(reader);
    return reader.promise;
  }

  /** Leaving the loop keeps the queue, so a handler can read its first step apart from the rest. */
  return(): Promise<IteratorResult<Step, undefined>> {
    this.#finish();
    return Promise.resolve(DONE);
  }

  #take(step: QueuedStep): Taken {
    this.#running = step;
    this.#onProgress(step.payload.byteLength);
    return new Taken(step);
  }

  #finish(): void {
    if (!this.#running) return;
    this.#running = undefined;
    this.#onProgress();
  }
}
