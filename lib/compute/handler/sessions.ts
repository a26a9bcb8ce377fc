import { BusyMap } from '../../busy-map.js';
import { type TaskTable, Total } from '../memory/table.js';
import type { Reservations } from './reservations.js';
import type { SessionTasks } from './session-tasks.js';

/** A handler's sessions that use a processor, from their first task or reservation until their bytes are back. */
export class TaskSessions {
  readonly byNumber = new BusyMap<number, SessionTasks>();
  readonly #table: TaskTable;
  readonly #reservations: Reservations;

  constructor(table: TaskTable, reservations: Reservations) {
    this.#table = table;
    this.#reservations = reservations;
  }

  add(session: SessionTasks): void {
    if (session.isListed) return;
    session.isListed = true;
    this.byNumber.set(session.owner.number, session);
    this.#table.totals[Total.SESSIONS] = this.byNumber.size;
  }

  /** From here on, the session's tasks go only to this processor. */
  pin(session: SessionTasks, processor: number): void {
    if (session.processor !== undefined) return;
    session.processor = processor;
    this.#table.loadSessions[processor]!++;
  }

  unpinIfEmpty(session: SessionTasks): void {
    if (session.processor === undefined || session.hasState || session.reservedBytes > 0) return;
    this.#table.loadSessions[session.processor]!--;
    session.processor = undefined;
  }

  /** Drops a session that has ended, once no processor can be using its bytes. */
  sweep(session: SessionTasks): void {
    if (!session.endReason || session.hasState || session.tasks.size > session.withdrawnTasks) return;
    if (session.processor !== undefined) this.#reservations.giveBack(session.processor, session.reservedBytes);
    session.reservedBytes = 0;
    this.unpinIfEmpty(session);
    this.byNumber.delete(session.owner.number);
    this.#table.totals[Total.SESSIONS] = this.byNumber.size;
  }
}
