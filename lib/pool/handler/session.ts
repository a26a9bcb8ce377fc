import { performance } from 'node:perf_hooks'; // The global is a getter, and this file reads it for every step.
import { fieldOf, isSepalError, messageOf, SepalError, show, toSepalError, withoutStack } from '../../errors.js';
import type { PushOutcome, StepId } from '../mesh/events.js';
import type { SessionTasks } from '../../compute/handler/session-tasks.js';
import { yieldIfDue } from '../../threads/yield.js';
import type { Credit } from '../../threads/credit.js';
import type { Content } from '../../threads/payload.js';
import { toParcel } from '../../threads/sendable.js';
import { type EndCode, type Ending, errorOf, idTaken, packEnding } from '../ending.js';
import type { PackedSession } from '../protocol.js';
import type { ValueHandler } from '../types.js';
import type { Owner } from './owner.js';
import { ReplySender } from './replies.js';
import { StepIds } from './step-ids.js';
import { LazySignal, QueuedStep, StepQueue } from './step-queue.js';
import { SessionView, type Viewed } from './view.js';

export type AnyHandler = ValueHandler<unknown, unknown>;

/** What a session begins with on this thread. One that has moved here has the rest of a PackedSession too. */
export type SessionStart = Pick<PackedSession, 'id' | 'metadata' | 'kept'> & Partial<PackedSession>;

/** The copies of the user's values that go with a session. */
export type Belongings = Pick<PackedSession, 'metadata' | 'state'>;

const MAX_CLAIMS = 16;

/** Whether this was thrown only because a session moves: the reason itself, or an error that it caused. */
export const isFromMove = (thrown: unknown): boolean =>
  [thrown, fieldOf(thrown, 'cause')].some((error) => fieldOf(error, 'code') === 'SESSION_MOVED');

/** A session on the thread that owns it. It is released either by `end`, or by `handOver` and then `settle`. */
export class OwnedSession implements Viewed {
  readonly id: string;
  readonly lease: number;
  /** The sequence number of its open. No other session of the pool has it. */
  readonly number: number;
  readonly metadata: unknown;
  readonly steps: StepQueue;
  readonly stepIds: StepIds;
  readonly replies: ReplySender;
  state: unknown;
  unansweredPushes = 0;
  activeAtMs: number;
  readonly #owner: Owner;
  readonly #stepCredit: Credit;
  readonly #openedAtMs: number;
  readonly #claims: [id: string, sequence: number][] = [];
  /** Of the handler's latest call. */
  #view: SessionView | undefined;
  #tasks: SessionTasks | undefined;
  #closing: EndCode | undefined;
  #ending: Ending | undefined;
  #hasReturned = false;
  /** Set once its belongings have been copied for a move. What it began after that could not go with it. */
  #sealedBy: SepalError | undefined;

  constructor(owner: Owner, lease: number, start: SessionStart) {
    const nowMs = performance.now();
    this.id = start.id;
    this.lease = lease;
    this.number = start.number ?? owner.leases.nextSequence();
    this.metadata = start.metadata;
    this.state = start.state;
    this.steps = new StepQueue(this.#recordProgress, (ask) => this.#refuseAsk(ask, 'silent'), start.steps);
    this.stepIds = new StepIds(owner.limits.maxRememberedStepIds, start.stepIds);
    this.replies = new ReplySender(owner, lease, start.kept, this.#recordProgress);
    this.activeAtMs = nowMs - (start.quietMs ?? 0);
    this.#owner = owner;
    this.#stepCredit = owner.leases.steps(lease);
    this.#openedAtMs = nowMs - (start.ageMs ?? 0);
    this.#closing = start.closing;
    if (start.inputHasEnded) this.steps.end();
  }

  get hasEnded(): boolean {
    return this.#ending !== undefined;
  }

  /** Takes its ids and its share of a processor, and tells the main thread. Returns a promise if that takes a while. */
  open({ claims = [[this.id, this.number]], hold }: SessionStart): Promise<void> | undefined {
    const confirm = (): void => {
      if (!this.#ending) this.#owner.main.send({ kind: 'OPENED', lease: this.lease });
    };
    const arrived = hold && this.tasks().arrive(hold).then(confirm);
    try {
      for (const [id, sequence] of claims) this.claim(id, sequence);
    } catch (error) {
      this.end(error as SepalError);
    }
    if (!arrived) confirm();
    return arrived;
  }

  /**
   * Calls the handler, and resolves when that has finished, its `finally` included. It never rejects.
   * True if the handler returned for a move. It must then be called again, here or elsewhere, even if only to see the end.
   */
  async call(handler: AnyHandler, resumed: boolean): Promise<boolean> {
    const view = (this.#view = new SessionView(this, this.#owner, resumed));
    this.steps.resume();
    if (this.#ending) LazySignal.fire(view, this.#reason);
    try {
      const result = handler(view);
      const replies = result instanceof Promise ? (((await result) ?? []) as unknown[]) : result;
      if (typeof replies !== 'object')
        throw new TypeError(`A handler must return an async iterable, not ${show(replies)}`);
      for await (const reply of replies) {
        const ask = this.steps.takeAsk();
        const turn = yieldIfDue();
        if (turn) await turn;
        // Always awaited: the reply then leaves before the handler goes on to compute the next.
        await this.replies.send(reply, ask);
        if (this.#ending) break;
      }
      if (view.moving) return true;
      this.#hasReturned = true;
      this.steps.giveUpAsk();
      this.end(this.#closing && this.steps.isExhausted ? this.#closing : 'HANDLER_RETURNED', true);
    } catch (thrown) {
      if (view.moving && isFromMove(thrown)) return true;
      this.#hasReturned = true;
      if (!this.#ending) this.end(toSepalError(thrown, 'HANDLER_FAILED'));
      else if (!isSepalError(thrown) && fieldOf(thrown, 'name') !== 'AbortError') {
        const message = `The handler of session "${this.id}" threw after the session ended: ${messageOf(thrown)}`;
        this.#owner.warn(new SepalError('HANDLER_FAILED', message, { cause: thrown }));
      }
    }
    return false;
  }

  claim(id: string, sequence = this.#owner.leases.nextSequence()): void {
    this.#checkUsable();
    if (this.#claims.some(([claimed]) => claimed === id)) return;
    if (this.#claims.length === MAX_CLAIMS)
      throw new SepalError('INVALID_ARGUMENT', `A session may have ${MAX_CLAIMS} ids`);
    if (!this.#owner.mesh.router.claim(id, sequence, this.lease)) throw idTaken(id);
    this.#claims.push([id, sequence]);
  }

  /** The main thread has already counted this step against the queue's bound. */
  receiveSend(stepId: StepId | undefined, content: Content, ask?: number): void {
    if (this.stepIds.check(stepId, false) === 'fresh') return this.#enqueue(stepId, content, false, ask);
    this.#owner.counters.add('duplicateSteps');
    this.#recordProgress(content.byteLength);
    if (ask !== undefined) this.#refuseAsk(ask, 'duplicate');
  }

  receivePush(stepId: StepId | undefined, content: Content): PushOutcome {
    if (this.steps.hasEnded) return 'unknown-session';
    const verdict = this.stepIds.check(stepId, true);
    if (verdict !== 'fresh') return verdict;
    if (!this.#stepCredit.take(content.byteLength)) return 'queue-full';
    this.#enqueue(stepId, content, true, undefined);
    return 'delivered';
  }

  close(why: EndCode, stepsFollow: boolean): void {
    this.#closing ??= why;
    this.#recordProgress();
    if (!stepsFollow) this.steps.end();
  }

  interrupt(): void {
    this.#owner.tracer.runListeners(this, () => this.steps.interrupt());
  }

  touch(): void {
    if (!this.#closing) this.#recordProgress();
  }

  tasks(): SessionTasks {
    this.#checkUsable();
    if (!this.#owner.tasks) throw new SepalError('NO_PROCESSOR', 'This pool was started without a `processor`');
    return (this.#tasks ??= this.#owner.tasks.attach(this));
  }

  /** Ends the session if it has passed a time limit. */
  checkLimits(nowMs: number): void {
    const { lifetimeMs, idleTimeoutMs, closeGraceMs } = this.#owner.limits;
    const stalled = this.replies.isStalled;
    // A running task counts as activity, unless the reader is stalled: a stream could then hold a processor for ever.
    if (this.#tasks?.busy && !stalled) this.activeAtMs = nowMs;
    const quietMs = nowMs - this.activeAtMs;
    if (nowMs - this.#openedAtMs >= lifetimeMs) this.end('LIFETIME_EXCEEDED');
    else if (!this.#view || this.#view.moving)
      return; // It is the pool that keeps it waiting.
    else if (quietMs >= idleTimeoutMs && (stalled || !(this.steps.isRunning || this.#closing)))
      this.end('IDLE_TIMEOUT');
    else if (quietMs >= closeGraceMs && this.#closing && !stalled) this.end('CLOSE_TIMEOUT');
  }

  /** For an end that the main thread chose. It has no more use for the kept replies. */
  abort(ending: Ending): void {
    this.replies.stop();
    this.end(ending);
  }

  /** The first reason wins. After a `clean` end, the reader's loop ends without an error. */
  end(ending: Ending, clean = false): void {
    if (this.#ending) return;
    this.#ending = ending;
    const owner = this.#owner;
    const { lease } = this;
    const lingers = !this.#hasReturned;
    const kept = this.replies.kept?.all();
    owner.leases.revoke(lease);
    for (const [id, sequence] of this.#claims) owner.mesh.router.release(id, sequence);
    this.replies.stop();
    owner.onEnded(lease, this.id, lingers);
    owner.main.sendPacked({ kind: 'ENDED', lease, ending: packEnding(ending), clean, lingers, kept });
    // What follows can run the user's code, which must find the session already gone.
    owner.tracer.runListeners(this, () => {
      this.#tasks?.end(this.#reason());
      if (this.#view) LazySignal.fire(this.#view, this.#reason);
      this.steps.abort(this.#reason);
    });
  }

  // The stages of a move, in order. `Departures` says when each may begin.

  /** Between two steps: the handler's loop throws, and steps queue up. */
  pause(reason: SepalError): void {
    this.#view!.moving = true;
    this.steps.pause(reason);
    this.#owner.tracer.runListeners(this, () => LazySignal.fire(this.#view!, () => reason));
  }

  /** Until it is, a push from its next thread could overtake one from this, or a task's output would be lost. */
  get isAtRest(): boolean {
    return this.unansweredPushes === 0 && (this.#tasks?.isAtRest ?? true);
  }

  /** Throws, and changes nothing, if a value cannot be sent. */
  seal(reason: SepalError): Belongings {
    const { maxPayloadBytes } = this.#owner.limits;
    const state = toParcel('session.state', this.state, maxPayloadBytes).value;
    const metadata = toParcel('session.metadata', this.metadata, maxPayloadBytes).value;
    this.#sealedBy = reason;
    return { state, metadata };
  }

  /** Once nothing more is on its way to this thread for the session. */
  handOver({ metadata, state }: Belongings): PackedSession {
    const nowMs = performance.now();
    const packed = {
      id: this.id,
      number: this.number,
      metadata,
      state,
      claims: this.#claims,
      steps: this.steps.pack(),
      stepIds: this.stepIds.pack(),
      kept: this.replies.kept?.all(),
      hold: this.#tasks?.hold,
      closing: this.#closing,
      inputHasEnded: this.steps.hasEnded,
      ageMs: nowMs - this.#openedAtMs,
      quietMs: nowMs - this.activeAtMs,
    };
    this.#ending = this.#sealedBy;
    this.replies.stop();
    this.#owner.onMoved(this.lease);
    return packed;
  }

  /** Its next handler has taken it, or it has ended on the way. */
  settle(): void {
    this.#tasks?.leave(this.#reason());
  }

  /** Its stack would only show how the end reached this thread. */
  readonly #reason = (): SepalError => (this.#ending = withoutStack(() => errorOf(this.#ending!, this.id)));

  readonly #recordProgress = (freedBytes?: number): void => {
    this.activeAtMs = performance.now();
    if (freedBytes !== undefined && this.#stepCredit.give(1, freedBytes)) {
      this.#owner.main.send({ kind: 'STEP_ROOM', lease: this.lease });
    }
  };

  #checkUsable(): void {
    if (this.#ending) throw this.#reason();
    if (this.#sealedBy) throw this.#sealedBy;
  }

  #enqueue(stepId: StepId | undefined, content: Content, pushed: boolean, ask: number | undefined): void {
    this.stepIds.record(stepId, pushed);
    this.#owner.counters.add(pushed ? 'pushedSteps' : 'sentSteps');
    this.steps.add(new QueuedStep(content, stepId, pushed, ask));
  }

  #refuseAsk(ask: number, why: 'silent' | 'duplicate'): void {
    this.#owner.main.send({ kind: 'NO_ANSWER', lease: this.lease, ask, why });
  }
}
