import type { PlainFailure } from '../failure.js';
import type { ProcessorHold } from '../protocol.js';
import type { Reservations } from './reservations.js';
import type { Routes } from './routes.js';
import type { SessionTasks } from './session-tasks.js';
import type { TaskSessions } from './sessions.js';

const LOST_ON_THE_WAY: PlainFailure = {
  code: 'STATE_LOST',
  message: "The session's state was lost. Its processor, or the handler that it left, went down while it moved",
};

/**
 * Passes what a session holds of a processor from one handler to another. The old handler keeps it until the new one
 * has it, so it always has an owner whose death releases it.
 */
export class TaskMoves {
  readonly #sessions: TaskSessions;
  readonly #routes: Routes;
  readonly #reservations: Reservations;
  /** Sessions that have arrived, and wait for their processor's `adopted`. */
  readonly #arriving = new Map<SessionTasks, { hold: ProcessorHold; done: () => void }>();

  constructor(sessions: TaskSessions, routes: Routes, reservations: Reservations) {
    this.#sessions = sessions;
    this.#routes = routes;
    this.#reservations = reservations;
  }

  /** On the old handler, for a session with no task. */
  holdOf({ processor, hasState, reservedBytes }: SessionTasks): ProcessorHold | undefined {
    if (processor === undefined || (!hasState && reservedBytes === 0)) return undefined;
    return { processor, life: hasState ? this.#routes.at(processor)!.life : undefined, reservedBytes };
  }

  /** On the new handler. Calls `done` once the session may run, or has ended. */
  arrive(session: SessionTasks, hold: ProcessorHold, done: () => void): void {
    const processor = this.#routes.at(hold.processor);
    this.#sessions.add(session);
    this.#sessions.pin(session, hold.processor);
    this.#arriving.set(session, { hold, done });
    if (hold.life === undefined) return this.onAdopted(session, true);
    if (processor?.life !== hold.life) return this.onAdopted(session, false);
    session.hasState = true;
    processor.link.send({ kind: 'adopt', session: session.owner.number });
  }

  onAdopted(session: SessionTasks, found: boolean): void {
    const hold = this.#arriving.get(session)?.hold;
    if (!found) {
      session.hasState = false;
      if (hold) session.lose(LOST_ON_THE_WAY);
      else this.#sessions.sweep(session);
    } else if (hold) {
      this.#reservations.takeOver(hold.processor, (session.reservedBytes = hold.reservedBytes));
      this.stopWaiting(session);
    }
  }

  stopWaiting(session: SessionTasks): void {
    const done = this.#arriving.get(session)?.done;
    this.#arriving.delete(session);
    done?.();
  }
}
