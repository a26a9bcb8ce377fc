import { noop } from '../../async.js';
import type { ReserveOptions, RunOptions } from '../../compute/types.js';
import type { SessionTasks } from '../../compute/handler/session-tasks.js';
import { resolveFairly } from '../../threads/yield.js';
import { checkId, stepIdOf, toContent, toPayload } from '../arguments.js';
import type { PushOutcome } from '../mesh/events.js';
import type { HandlerSession, SendOptions, Step } from '../types.js';
import type { Owner } from './owner.js';
import { LazySignal } from './step-queue.js';

/** What a view needs of its session. */
export interface Viewed {
  readonly id: string;
  readonly metadata: unknown;
  readonly steps: AsyncIterator<Step<unknown>>;
  readonly hasEnded: boolean;
  state: unknown;
  unansweredPushes: number;
  claim(id: string): void;
  tasks(): SessionTasks;
}

/** All that one call of a handler sees of its session. */
export class SessionView extends LazySignal implements HandlerSession<unknown, unknown> {
  readonly id: string;
  readonly handlerIndex: number;
  readonly metadata: unknown;
  readonly resumed: boolean;
  moving = false;
  readonly #session: Viewed;
  readonly #owner: Owner;

  constructor(session: Viewed, owner: Owner, resumed: boolean) {
    super();
    this.id = session.id;
    this.handlerIndex = owner.index;
    this.metadata = session.metadata;
    this.resumed = resumed;
    this.#session = session;
    this.#owner = owner;
  }

  get state(): unknown {
    return this.#session.state;
  }

  set state(state: unknown) {
    this.#session.state = state;
  }

  [Symbol.asyncIterator](): AsyncIterator<Step<unknown>> {
    return this.#session.steps;
  }

  push(sessionId: string, payload: unknown, options?: SendOptions): Promise<PushOutcome> {
    const { mesh, counters, limits } = this.#owner;
    return new Promise((resolve) => {
      const id = checkId('The session id', sessionId);
      const stepId = stepIdOf(options);
      const taken = toPayload(toContent('A payload', payload, limits), options?.transfer);
      counters.add('sent');
      this.#session.unansweredPushes++;
      mesh.push(id, stepId, taken, (outcome) => {
        counters.add(outcome);
        this.#session.unansweredPushes--;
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
