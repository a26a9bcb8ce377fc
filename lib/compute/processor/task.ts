import { type Deferred, deferred } from '../../async.js';
import { packError } from '../../threads/clone.js';
import type { Bound } from '../../threads/credit.js';
import { notCloneable, sendable } from '../../threads/sendable.js';
import { CANCELLED, classify, toError } from '../failure.js';
import type { CallFlags } from '../flags.js';
import { checkAmount } from '../options.js';
import { Answer, type CallEntry, isFull } from '../protocol.js';
import type { PredictContext, PredictTask, ProcessorSession } from '../types.js';

/** What a task needs of its thread. */
export interface Outlet {
  readonly flags: CallFlags;
  readonly window: Bound;
  sendPart(flag: number, bytes: number, part: unknown): void;
  /** Reads what the scheduler has sent, without the event loop. */
  poll(): void;
}

const POLL_MS = 2;
const ROOM = Promise.resolve();

/** A task on its processor, from its first slice to its last. Only the members of PredictTask are for users. */
export class RunningTask implements PredictTask {
  readonly number: number;
  readonly session: ProcessorSession;
  readonly input: unknown;
  readonly id: string | undefined;
  cost = 0;
  sliceCost = 0;
  slice = -1;
  state: unknown;
  /** What `suspend` or `fail` said in this slice. */
  answer = Answer.OUTPUT;
  value: unknown;
  wasSuspended = false;
  readonly #outlet: Outlet;
  readonly #streamed: boolean;
  /** Only while it is in a call. Afterwards the flag is another task's. */
  #flag: number | undefined;
  #context: CallContext | undefined;
  #cancelled = false;
  #abort: AbortController | undefined;
  #unreadParts = 0;
  #unreadBytes = 0;
  #room: Deferred<void> | undefined;

  constructor(number: number, session: ProcessorSession, first: NonNullable<CallEntry[4]>, outlet: Outlet) {
    this.number = number;
    this.session = session;
    this.input = first[2];
    this.id = first[3];
    this.#streamed = first[4];
    this.#outlet = outlet;
  }

  get cancelled(): boolean {
    return this.#cancelled || (this.#flag !== undefined && this.#outlet.flags.isCancelled(this.#flag));
  }

  get signal(): AbortSignal {
    this.#abort ??= new AbortController();
    if (this.cancelled) this.#abort.abort(toError(CANCELLED));
    return this.#abort.signal;
  }

  get isRunning(): boolean {
    return this.#flag !== undefined;
  }

  emit(part: unknown): Promise<void> {
    const outlet = this.#outlet;
    const flag = this.#flag;
    if (!this.#streamed || flag === undefined) return ROOM;
    // Code that did not wait for room can only be held back by stopping its thread.
    while (this.#isFull() && !this.cancelled) {
      outlet.flags.sleep(flag, POLL_MS);
      outlet.poll();
    }
    if (this.cancelled) return ROOM;
    const { value, bytes } = sendable('A part', part, 'BAD_OUTPUT');
    try {
      outlet.sendPart(flag, bytes, value);
      this.#unreadParts++;
      this.#unreadBytes += bytes;
    } catch (error) {
      throw notCloneable('A part', error, 'BAD_OUTPUT');
    }
    return this.#isFull() ? (this.#room ??= deferred()).promise : ROOM;
  }

  suspend(remainingCost = this.cost): void {
    checkAmount('remainingCost', remainingCost);
    if (this.answer === Answer.ERROR) return;
    this.wasSuspended = true;
    this.answer = Answer.MORE;
    this.value = remainingCost;
  }

  fail(error: unknown): void {
    if (this.answer === Answer.ERROR) return;
    this.answer = Answer.ERROR;
    this.value = packError(classify(error));
  }

  enter(context: CallContext, flag: number, cost: number, sliceCost: number): void {
    this.#context = context;
    this.#flag = flag;
    this.cost = cost;
    this.sliceCost = sliceCost;
    this.slice++;
    this.answer = Answer.OUTPUT;
    this.value = undefined;
  }

  leave(): void {
    this.#cancelled = this.cancelled;
    this.#flag = this.#context = undefined;
  }

  read(parts: number, bytes: number): void {
    this.#unreadParts -= parts;
    this.#unreadBytes -= bytes;
    if (!this.#isFull()) this.#makeRoom();
  }

  interrupt(): void {
    this.#cancelled = true;
    this.#makeRoom();
    this.#abort?.abort(toError(CANCELLED));
    this.#context?.check();
  }

  #isFull(): boolean {
    return isFull(this.#outlet.window, this.#unreadParts, this.#unreadBytes);
  }

  #makeRoom(): void {
    this.#room?.resolve();
    this.#room = undefined;
  }
}

export class CallContext implements PredictContext {
  readonly tasks: RunningTask[] = [];
  readonly processorIndex: number;
  #abort: AbortController | undefined;

  constructor(processorIndex: number) {
    this.processorIndex = processorIndex;
  }

  get signal(): AbortSignal {
    this.#abort ??= new AbortController();
    this.check();
    return this.#abort.signal;
  }

  check(): void {
    if (this.#abort && this.tasks.every((task) => task.cancelled)) this.#abort.abort(toError(CANCELLED));
  }
}
