import type { PushOutcome, StepId } from '../mesh/events.js';
import { resolveFairly } from '../../threads/breathe.js';
import type { Payload } from '../../threads/link.js';
import type { HandlerProxy, OnAnswer } from './handler-proxy.js';
import type { Handlers } from './handlers.js';
import type { Sessions } from './sessions.js';
import { Tally } from '../counters.js';

/** Pushes that begin on the main thread. It only chooses the handler that each lands on. */
export class Pushes {
  readonly tally = new Tally();
  readonly #sessions: Sessions;
  readonly #handlers: Handlers;
  /**
   * Ids that the main thread did not know, with the handler that is routing them. Later pushes to such an id follow
   * the same way until all are answered, so that none overtakes. Each entry has an unanswered push, which bounds it.
   */
  readonly #detours = new Map<string, { handler: HandlerProxy; pushes: number }>();
  #turn = 0;

  constructor(sessions: Sessions, handlers: Handlers) {
    this.#sessions = sessions;
    this.#handlers = handlers;
  }

  push(id: string, stepId: StepId | undefined, payload: Payload): Promise<PushOutcome> {
    return this.#count((done) => {
      const session = this.#detours.has(id) ? undefined : this.#sessions.byId.get(id);
      if (!session?.owner) this.#detour(id, stepId, payload, done);
      else if (!session.stepCredit.fits(payload.byteLength)) done('queue-full');
      else (session.owner as HandlerProxy).push(session.lease, stepId, payload, done);
    });
  }

  pushFrame(frame: Payload, lane: number): Promise<PushOutcome> {
    return this.#count((done) => {
      const handler = this.#anyHandler(lane);
      if (handler) handler.push(undefined, undefined, frame, done);
      else done('unknown-session');
    });
  }

  #anyHandler(index: number): HandlerProxy | undefined {
    return this.#handlers.from(index) ?? [...this.#handlers.running][0];
  }

  #detour(id: string, stepId: StepId | undefined, payload: Payload, done: OnAnswer): void {
    const detour = this.#detours.get(id) ?? { handler: this.#anyHandler(this.#turn++)!, pushes: 0 };
    if (!detour.handler) return done('unknown-session');
    this.#detours.set(id, detour);
    detour.pushes++;
    detour.handler.push(id, stepId, payload, (answer) => {
      if (--detour.pushes === 0) this.#detours.delete(id);
      done(answer);
    });
  }

  #count(send: (done: OnAnswer) => void): Promise<PushOutcome> {
    this.tally.add('sent');
    return new Promise((resolve, reject) => {
      send((answer) => {
        this.tally.add(typeof answer === 'string' ? answer : 'invalid');
        if (typeof answer === 'string') resolveFairly(resolve, answer);
        else reject(answer);
      });
    });
  }
}
