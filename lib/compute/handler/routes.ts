import type { PlainFailure } from '../failure.js';
import type { TaskTable } from '../memory/table.js';
import { leastLoaded } from '../rules/admission.js';
import type { ProcessorLink } from './processor-link.js';
import type { SessionTasks } from './session-tasks.js';

/** The processors as one handler knows them, and the choice among them. */
export class Routes {
  /** By index. */
  readonly #links: (ProcessorLink | undefined)[] = [];
  readonly #indexes: readonly number[];
  readonly #tables: readonly TaskTable[];
  /** By index: why no replacement is to be expected. */
  readonly #unavailable = new Map<number, PlainFailure>();

  constructor(count: number, tables: readonly TaskTable[]) {
    this.#indexes = Array.from({ length: count }, (_, index) => index);
    this.#tables = tables;
  }

  at(index: number): ProcessorLink | undefined {
    return this.#links[index];
  }

  add(processor: ProcessorLink): void {
    this.#links[processor.index] = processor;
    this.#unavailable.delete(processor.index);
  }

  remove({ index }: ProcessorLink): void {
    this.#links[index] = undefined;
  }

  giveUp(index: number, failure: PlainFailure): void {
    this.#unavailable.set(index, failure);
  }

  readonly takesNewSessions = (index: number): boolean => this.#links[index]?.takesNewSessions ?? false;

  /** Undefined if the session's next task must wait for a processor to start. */
  choose(session: SessionTasks): ProcessorLink | undefined {
    const indexes = this.#indexes;
    const index =
      session.processor ??
      (indexes.length === 1 ? 0 : leastLoaded(this.#tables, indexes.filter(this.takesNewSessions)));
    const processor = index === undefined ? undefined : this.#links[index];
    if (!processor || processor.takesNewSessions) return processor;
    // One that is being recycled goes on only with the sessions that it has, or is about to have, state for.
    const isHere = session.hasState || session.sentTasks > 0;
    return processor.isRunning && processor.keepsState && isHere ? processor : undefined;
  }

  /** Why the session's tasks would wait in vain, if they would. */
  failureFor({ processor }: SessionTasks): PlainFailure | undefined {
    if (processor !== undefined) return this.#unavailable.get(processor);
    return this.#unavailable.size === this.#indexes.length ? this.#unavailable.get(0) : undefined;
  }
}
