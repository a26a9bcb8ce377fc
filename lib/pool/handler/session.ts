import { performance } from 'node:perf_hooks'; // The global is a getter, and this file reads it for every step.
import { noop } from '../../async.js';
import { fieldOf, isSepalError, messageOf, SepalError, show, toSepalError } from '../../errors.js';
import type { PushOutcome, StepId } from '../mesh/events.js';
import type { Mesh } from '../mesh/mesh.js';
import type { TaskClient } from '../../compute/handler/client.js';
import type { SessionTasks } from '../../compute/handler/session-tasks.js';
import type { ReserveOptions, RunOptions } from '../../compute/types.js';
import { yieldIfDue, resolveFairly } from '../../threads/yield.js';
import type { Credit } from '../../threads/credit.js';
import type { Link } from '../../threads/link.js';
import { checkId, stepIdOf, toBytes, toPayload } from '../arguments.js';
import { type EndCode, type Ending, errorOf, idTaken, packEnding } from '../ending.js';
import type { Leases } from '../leases.js';
import type { PoolLimits } from '../options.js';
import type { ToHandler, ToMain } from '../protocol.js';
import { StepIds } from './step-ids.js';
import { LazySignal, QueuedStep, StepQueue } from './step-queue.js';
import type { Counters } from '../counters.js';
import type { Handler, HandlerSession, SendOptions, Step } from '../types.js';

/** What the sessions of one handler thread share. */
export interface Owner {
  readonly index: number;
  readonly limits: PoolLimits;
  readonly leases: Leases;
  readonly counters: Counters;
  readonly main: Link<ToMain, ToHandler>;
  readonly mesh: Mesh;
  readonly tasks: TaskClient | undefined;
  /** Once for each session. Its handler may still be running. */
  onEnded(session: OwnedSession): void;
  warn(warning: SepalError): void;
}

const MAX_CLAIMS = 16;

/** A session on the thread that owns it. It runs the handler, and `end` is the one place where it is released. */
export class OwnedSession {
  readonly id: string;
  readonly lease: number;
  /** The sequence number of its open. No other session of the pool has it. */
  readonly number: number;
  readonly steps = new StepQueue((bytes) => this.#recordProgress(bytes));
  readonly stepIds: StepIds;
  readonly #owner: Owner;
  readonly #view: SessionView;
  readonly #stepCredit: Credit;
  readonly #replyCredit: Credit;
  readonly #openedAtMs = performance.now();
  readonly #claims: [id: string, sequence: number][] = [];
  #activeAtMs = this.#openedAtMs;
  #tasks: SessionTasks | undefined;
  #closing: EndCode | undefined;
  #ending: Ending | undefined;
  /** Set while a reply waits for room. */
  #resume: (() => void) | undefined;

  constructor(owner: Owner, lease: number, id: string, metadata: unknown) {
    this.id = id;
    this.lease = lease;
    this.number = owner.leases.nextSequence();
    this.stepIds = new StepIds(owner.limits.maxRememberedStepIds);
    this.#owner = owner;
    this.#stepCredit = owner.leases.steps(lease);
    this.#replyCredit = owner.leases.replies(lease);
    this.#view = new SessionView(this, owner, metadata);
  }

  get hasEnded(): boolean {
    return this.#ending !== undefined;
  }

  /** Settles when the handler has finished, its `finally` included. It never rejects. */
  async run(handler: Handler): Promise<void> {
    try {
      this.claim(this.id, this.number);
      this.#owner.main.send({ kind: 'OPENED', lease: this.lease });
      const result = handler(this.#view);
      const replies = result instanceof Promise ? (((await result) ?? []) as string[]) : result;
      if (typeof replies !== 'object')
        throw new TypeError(`A handler must return an async iterable, not ${show(replies)}`);
      for await (const reply of replies) {
        const turn = yieldIfDue();
        if (turn) await turn;
        // Always awaited: the reply then leaves before the handler goes on to compute the next.
        await this.#reply(reply);
        if (this.#ending) break;
      }
      this.end(this.#closing && this.steps.isExhausted ? this.#closing : 'HANDLER_RETURNED', true);
    } catch (thrown) {
      if (!this.#ending) this.end(toSepalError(thrown, 'HANDLER_FAILED'));
      else if (!isSepalError(thrown) && fieldOf(thrown, 'name') !== 'AbortError') {
        const message = `The handler of session "${this.id}" threw after the session ended: ${messageOf(thrown)}`;
        this.#owner.warn(new SepalError('HANDLER_FAILED', message, { cause: thrown }));
      }
    }
  }

  claim(id: string, sequence = this.#owner.leases.nextSequence()): void {
    if (this.#ending) throw this.#reason();
    if (this.#claims.some(([claimed]) => claimed === id)) return;
    if (this.#claims.length === MAX_CLAIMS)
      throw new SepalError('INVALID_ARGUMENT', `A session may have ${MAX_CLAIMS} ids`);
    if (!this.#owner.mesh.router.claim(id, sequence, this.lease)) throw idTaken(id);
    this.#claims.push([id, sequence]);
  }

  /** The main thread has already counted this step against the queue's bound. */
  receiveSend(stepId: StepId | undefined, payload: Uint8Array): void {
    if (this.stepIds.check(stepId, false) === 'fresh') return this.#enqueue(stepId, payload, false);
    this.#owner.counters.add('duplicateSteps');
    this.#recordProgress(payload.byteLength);
  }

  receivePush(stepId: StepId | undefined, payload: Uint8Array): PushOutcome {
    if (this.steps.hasEnded) return 'unknown-session';
    const verdict = this.stepIds.check(stepId, true);
    if (verdict !== 'fresh') return verdict;
    if (!this.#stepCredit.take(payload.byteLength)) return 'queue-full';
    this.#enqueue(stepId, payload, true);
    return 'delivered';
  }

  close(why: EndCode, stepsFollow: boolean): void {
    this.#closing ??= why;
    this.#recordProgress();
    if (!stepsFollow) this.steps.end();
  }

  touch(): void {
    if (!this.#closing) this.#recordProgress();
  }

  readonly resume = (): void => {
    const resume = this.#resume;
    this.#resume = undefined;
    resume?.();
  };

  tasks(): SessionTasks {
    if (this.#ending) throw this.#reason();
    if (!this.#owner.tasks) throw new SepalError('NO_PROCESSOR', 'This pool was started without a `processor`');
    return (this.#tasks ??= this.#owner.tasks.attach(this));
  }

  /** Ends the session if it has passed a time limit. */
  checkLimits(nowMs: number): void {
    const { lifetimeMs, idleTimeoutMs, closeGraceMs } = this.#owner.limits;
    const stalled = this.#resume !== undefined;
    // A running task counts as activity, unless the reader is stalled: a stream could then hold a processor for ever.
    if (this.#tasks?.busy && !stalled) this.#activeAtMs = nowMs;
    const quietMs = nowMs - this.#activeAtMs;
    if (nowMs - this.#openedAtMs >= lifetimeMs) this.end('LIFETIME_EXCEEDED');
    else if (quietMs >= idleTimeoutMs && (stalled || !(this.steps.isRunning || this.#closing)))
      this.end('IDLE_TIMEOUT');
    else if (quietMs >= closeGraceMs && this.#closing && !stalled) this.end('CLOSE_TIMEOUT');
  }

  /** The first reason wins. After a `clean` end, the reader's loop ends without an error. */
  end(ending: Ending, clean = false): void {
    if (this.#ending) return;
    this.#ending = ending;
    const owner = this.#owner;
    owner.leases.revoke(this.lease);
    for (const [id, sequence] of this.#claims) owner.mesh.router.release(id, sequence);
    owner.main.stopWaiting(this.resume);
    owner.onEnded(this);
    owner.main.send({ kind: 'ENDED', lease: this.lease, ending: packEnding(ending), clean });
    // What follows can run the user's code, which must find the session already gone.
    this.#tasks?.end(this.#reason());
    LazySignal.fire(this.#view, this.#reason);
    this.steps.abort(this.#reason);
    this.resume();
  }

  readonly #reason = (): SepalError => (this.#ending = errorOf(this.#ending!, this.id));

  #enqueue(stepId: StepId | undefined, payload: Uint8Array, pushed: boolean): void {
    this.stepIds.record(stepId, pushed);
    this.#owner.counters.add(pushed ? 'pushedSteps' : 'sentSteps');
    this.steps.add(new QueuedStep(payload, stepId, pushed));
  }

  #recordProgress(freedBytes?: number): void {
    this.#activeAtMs = performance.now();
    if (freedBytes !== undefined && this.#stepCredit.give(1, freedBytes)) {
      this.#owner.main.send({ kind: 'STEP_ROOM', lease: this.lease });
    }
  }

  #reply(reply: unknown): Promise<void> | undefined {
    if (this.#ending) return undefined;
    const { main, limits } = this.#owner;
    let bytes: Uint8Array;
    try {
      bytes = toBytes('A reply', reply, limits.maxPayloadBytes);
    } catch (cause) {
      throw new SepalError('HANDLER_FAILED', messageOf(cause), { cause }); // Not the caller's fault, so not a 4xx.
    }
    const size = bytes.byteLength;
    this.#activeAtMs = performance.now();
    if (!this.#replyCredit.fitsOrWait(size)) main.send({ kind: 'STALLED', lease: this.lease });
    else if (main.hasRoom(size)) {
      this.#replyCredit.take(size);
      main.sendCharged(size, { kind: 'REPLY', lease: this.lease, payload: bytes });
      return undefined;
    } else main.whenRoom(size, this.resume);
    // Retried inside the callback, not after an await, so that no other session takes the link's room first.
    return new Promise((resolve, reject) => {
      this.#resume = (): void => {
        try {
          resolve(this.#reply(bytes));
        } catch (error) {
          reject(error);
        }
      };
    });
  }
}

/** All that a handler sees of its session. */
class SessionView extends LazySignal implements HandlerSession {
  readonly id: string;
  readonly handlerIndex: number;
  readonly metadata: unknown;
  readonly #session: OwnedSession;
  readonly #owner: Owner;

  constructor(session: OwnedSession, owner: Owner, metadata: unknown) {
    super();
    this.id = session.id;
    this.handlerIndex = owner.index;
    this.metadata = metadata;
    this.#session = session;
    this.#owner = owner;
  }

  [Symbol.asyncIterator](): AsyncIterator<Step> {
    return this.#session.steps;
  }

  push(sessionId: string, payload: Uint8Array | string, options?: SendOptions): Promise<PushOutcome> {
    const { mesh, counters, limits } = this.#owner;
    return new Promise((resolve) => {
      const id = checkId('The session id', sessionId);
      const stepId = stepIdOf(options);
      const bytes = toPayload(toBytes('A payload', payload, limits.maxPayloadBytes), options?.transfer);
      counters.add('sent');
      mesh.push(id, stepId, bytes, (outcome) => {
        counters.add(outcome);
        resolveFairly(resolve, outcome);
      });
    });
  }

  claim(id: string): void {
    this.#session.claim(checkId('id', id));
  }

  /** A handler may start a task and await it later. If its caller leaves meanwhile, that must not end the thread. */
  run<Output>(input: unknown, options?: RunOptions): Promise<Output> {
    try {
      return this.#session.tasks().run<Output>(input, options);
    } catch (error) {
      const refused = Promise.reject(error);
      if (this.#session.hasEnded) refused.catch(noop);
      return refused;
    }
  }

  stream<Part>(input: unknown, options?: RunOptions): AsyncIterable<Part> {
    return this.#session.tasks().stream<Part>(input, options);
  }

  async reserve(bytes: number, options?: ReserveOptions): Promise<void> {
    return this.#session.tasks().reserve(bytes, options);
  }
}
