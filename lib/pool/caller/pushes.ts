import type { PushOutcome, StepId } from '../mesh/events.js';
import { fits } from '../../threads/credit.js';
import { owned, type Payload } from '../../threads/payload.js';
import { resolveFairly } from '../../threads/yield.js';
import type { HandlerProxy } from './handler-proxy.js';
import type { Sessions } from './sessions.js';
import type { OnAnswer } from './transit.js';
import { Counters } from '../counters.js';
import { linkBound } from '../options.js';

/** The way of the pushes that a handler looks up in the mesh, for one id or one lane of frames. */
interface Route {
  readonly lane: number;
  readonly handler: HandlerProxy;
  unanswered: number;
  /** Pushes that came after the lane had passed to another handler. They would overtake the unanswered ones. */
  readonly delayed: (() => void)[];
}

/** Pushes that begin on the main thread. It only chooses the handler that each lands on. */
export class Pushes {
  readonly counters = new Counters();
  delayed = 0;
  delayedBytes = 0;
  readonly #sessions: Sessions;
  readonly #handlerFor: (lane: number) => HandlerProxy | undefined;
  /** By an id that the main thread did not know, or by a lane. Each has an unanswered push, and those are limited. */
  readonly #routes = new Map<string | number, Route>();
  #nextLane = 0;

  constructor(sessions: Sessions, handlerFor: (lane: number) => HandlerProxy | undefined) {
    this.#sessions = sessions;
    this.#handlerFor = handlerFor;
  }

  push(id: string, stepId: StepId | undefined, payload: Payload): Promise<PushOutcome> {
    return this.#counted((done) => {
      const session = this.#routes.has(id) ? undefined : this.#sessions.byId.get(id);
      if (!session?.owner) this.#route(id, stepId, payload, done);
      else if (!session.stepCredit.fits(payload.byteLength)) done('queue-full');
      else session.owner.push(session.lease, stepId, payload, done);
    });
  }

  pushFrame(frame: Payload, lane: number): Promise<PushOutcome> {
    return this.#counted((done) => this.#route(lane % this.#sessions.limits.size, undefined, frame, done));
  }

  #route(key: string | number, stepId: StepId | undefined, payload: Payload, done: OnAnswer): void {
    const known = this.#routes.get(key);
    const lane = known?.lane ?? (typeof key === 'number' ? key : this.#nextLane++);
    const handler = this.#handlerFor(lane);
    if (!handler) return done('unknown-session');
    if (known && (known.handler !== handler || known.delayed.length > 0)) {
      return this.#delay(known, payload, done, (kept) => this.#route(key, stepId, kept, done));
    }
    const route = known ?? { lane, handler, unanswered: 0, delayed: [] };
    if (route.unanswered++ === 0) this.#routes.set(key, route);
    handler.push(typeof key === 'string' ? key : undefined, stepId, payload, (answer) => {
      done(answer);
      if (--route.unanswered > 0) return;
      this.#routes.delete(key);
      for (const retry of route.delayed) retry();
    });
  }

  #delay(route: Route, payload: Payload, done: OnAnswer, retry: (payload: Payload) => void): void {
    const bytes = payload.byteLength;
    if (!fits(linkBound(this.#sessions.limits), this.delayed, this.delayedBytes, bytes)) return done('queue-full');
    const kept = owned(payload);
    this.delayed++;
    this.delayedBytes += bytes;
    route.delayed.push(() => {
      this.delayed--;
      this.delayedBytes -= bytes;
      retry(kept);
    });
  }

  #counted(send: (done: OnAnswer) => void): Promise<PushOutcome> {
    this.counters.add('sent');
    return new Promise((resolve, reject) => {
      send((answer) => {
        this.counters.add(typeof answer === 'string' ? answer : 'invalid');
        if (typeof answer === 'string') resolveFairly(resolve, answer);
        else reject(answer);
      });
    });
  }
}
