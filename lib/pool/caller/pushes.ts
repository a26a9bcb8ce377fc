import type { PushOutcome, StepId } from '../mesh/events.js';
import { resolveFairly } from '../../threads/yield.js';
import type { Payload } from '../../threads/link.js';
import type { HandlerProxy, OnAnswer } from './handler-proxy.js';
import type { Handlers } from './handlers.js';
import type { Sessions } from './sessions.js';
import { Counters } from '../counters.js';

/** Pushes that begin on the main thread. It only chooses the handler that each lands on. */
export class Pushes {
  readonly counters = new Counters();
  readonly #sessions: Sessions;
  readonly #handlers: Handlers;
  /**
   * Ids that the main thread did not know, each with the handler that looks it up in the mesh. Until all are answered,
   * later pushes to that id go through the same handler, so they stay in order. Each entry has an unanswered push,
   * and those are limited.
   */
  readonly #routed = new Map<string, { handler: HandlerProxy; pushes: number }>();
  #nextIndex = 0;

  constructor(sessions: Sessions, handlers: Handlers) {
    this.#sessions = sessions;
    this.#handlers = handlers;
  }

  push(id: string, stepId: StepId | undefined, payload: Payload): Promise<PushOutcome> {
    return this.#counted((done) => {
      const session = this.#routed.has(id) ? undefined : this.#sessions.byId.get(id);
      if (!session?.owner) this.#routeThroughMesh(id, stepId, payload, done);
      else if (!session.stepCredit.fits(payload.byteLength)) done('queue-full');
      else (session.owner as HandlerProxy).push(session.lease, stepId, payload, done);
    });
  }

  pushFrame(frame: Payload, lane: number): Promise<PushOutcome> {
    return this.#counted((done) => {
      const handler = this.#anyHandler(lane);
      if (handler) handler.push(undefined, undefined, frame, done);
      else done('unknown-session');
    });
  }

  #anyHandler(index: number): HandlerProxy | undefined {
    return this.#handlers.firstReadyFrom(index) ?? [...this.#handlers.running][0];
  }

  #routeThroughMesh(id: string, stepId: StepId | undefined, payload: Payload, done: OnAnswer): void {
    const route = this.#routed.get(id) ?? { handler: this.#anyHandler(this.#nextIndex++)!, pushes: 0 };
    if (!route.handler) return done('unknown-session');
    this.#routed.set(id, route);
    route.pushes++;
    route.handler.push(id, stepId, payload, (answer) => {
      if (--route.pushes === 0) this.#routed.delete(id);
      done(answer);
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
