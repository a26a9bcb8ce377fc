import { AsyncQueue, DONE } from '../../async-queue.js';
import { noop } from '../../async.js';
import { SepalError } from '../../errors.js';
import type { StepId } from '../mesh/events.js';
import { yieldIfDue } from '../../threads/yield.js';
import { markAlive } from '../../threads/serve.js';
import type { Content } from '../../threads/payload.js';
import { messageIn } from '../arguments.js';
import type { PackedStep } from '../protocol.js';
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

  static hasFired(target: LazySignal): boolean {
    return target.#reason !== undefined;
  }
}

export class QueuedStep extends LazySignal implements Step<unknown> {
  readonly payload: unknown;
  readonly id: StepId | undefined;
  readonly pushed: boolean;
  readonly #content: Content;
  readonly #ask: number | undefined;

  constructor(content: Content, id: StepId | undefined, pushed: boolean, ask: number | undefined) {
    super();
    this.payload = messageIn(content);
    this.id = id;
    this.pushed = pushed;
    this.#content = content;
    this.#ask = ask;
  }

  static bytesOf(step: QueuedStep): number {
    return step.#content.byteLength;
  }

  static askOf(step: QueuedStep): number | undefined {
    return step.#ask;
  }

  static pack(step: QueuedStep): PackedStep {
    const { id, pushed } = step;
    return { content: step.#content, id, pushed, ask: step.#ask, interrupted: LazySignal.hasFired(step) };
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
  /** Called each time that the loop asks for a step, after the last has finished. It may call `pause`. */
  betweenSteps: (() => void) | undefined;
  readonly #onProgress: (takenBytes?: number) => void;
  readonly #onNoAnswer: (ask: number) => void;
  #running: QueuedStep | undefined;
  /** The ask of the step that was taken last, until it has its answer. */
  #ask: number | undefined;
  #pausedBy: SepalError | undefined;

  /** `onProgress` is called when a step is taken, with its size, and when one is finished. */
  constructor(
    onProgress: (takenBytes?: number) => void,
    onNoAnswer: (ask: number) => void,
    packed: readonly PackedStep[] = [],
  ) {
    super();
    this.#onProgress = onProgress;
    this.#onNoAnswer = onNoAnswer;
    for (const each of packed) {
      const step = new QueuedStep(each.content, each.id, each.pushed, each.ask);
      if (each.interrupted) LazySignal.fire(step, interrupted);
      this.add(step);
    }
  }

  /** The loop is waiting for a step. */
  get isIdle(): boolean {
    return this.isAwaited && !this.#running;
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

  /** The ask that a reply would answer now. The next reply answers none. */
  takeAsk(): number | undefined {
    const ask = this.#ask;
    this.#ask = undefined;
    return ask;
  }

  /** Not when the loop is left: the handler may be throwing, and then the asker should get that error. */
  giveUpAsk(): void {
    if (this.#ask !== undefined) this.#onNoAnswer(this.takeAsk()!);
  }

  /** Until `resume`, the loop throws `reason`, and steps stay in the queue. */
  pause(reason: SepalError): void {
    this.#pausedBy = reason;
    this.failWaitingReads(() => reason);
  }

  resume(): void {
    this.#pausedBy = undefined;
  }

  /** Empties the queue. Its steps stay counted against its bound. */
  pack(): PackedStep[] {
    const steps: PackedStep[] = [];
    for (let step; (step = this.shift());) steps.push(QueuedStep.pack(step));
    return steps;
  }

  /** Drops what is queued. The loop throws, so the code after it never mistakes part of the input for all of it. */
  abort(reason: () => SepalError): void {
    this.#ask = undefined;
    this.clear();
    this.fail(reason);
    if (this.#running) LazySignal.fire(this.#running, reason);
    this.#running = undefined;
  }

  override next(): Promise<IteratorResult<QueuedStep, undefined>> {
    this.#finish();
    this.giveUpAsk();
    this.betweenSteps?.();
    if (this.#pausedBy) {
      const refused = Promise.reject(this.#pausedBy);
      refused.catch(noop); // The handler may call `next` well before it awaits it.
      return refused;
    }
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
    this.giveUpAsk();
    this.#running = step;
    this.#ask = QueuedStep.askOf(step);
    this.#onProgress(QueuedStep.bytesOf(step));
    return new StepResult(step);
  }

  #finish(): void {
    if (!this.#running) return;
    this.#running = undefined;
    this.#onProgress();
  }
}
