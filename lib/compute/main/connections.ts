import type { SepalError } from '../../errors.js';
import type { Bound } from '../../threads/credit.js';
import { createLink, Link } from '../../threads/link.js';
import type { Thread } from '../../threads/thread.js';
import type { PlainFailure } from '../failure.js';
import type { Measures } from '../memory/measures.js';
import type { ProcessorStatus } from '../memory/status.js';
import {
  cancelSlot,
  COUNTS,
  createTable,
  forEachTask,
  type FoundTask,
  slotCount,
  type TaskTable,
  Total,
} from '../memory/table.js';
import type { ClientStart, MainToHandler, ProcessorControl } from '../protocol.js';
import { createBudgetCells, wakeReservations } from '../rules/budget.js';
import type { ProcessorLimits } from '../types.js';
import { ProcessorLife } from './life.js';

interface Settings {
  readonly limits: ProcessorLimits;
  readonly window: Bound;
  readonly measures: Measures;
  readonly link: Bound;
  readonly maxInputBytes: number;
  readonly warn: (warning: SepalError) => void;
}

/** One life of a handler, as its owner reports it. */
export interface HandlerConnection {
  /** For the handler's TaskClient. `start.main.port` goes in the transfer list. */
  readonly start: ClientStart;
  /** Its thread was stopped inside a native addon, and may not exit for a long time. */
  setAside(): void;
  /** Once, after its thread has exited, or if it never started. */
  exited(): void;
}

interface HandlerLife {
  readonly number: number;
  readonly table: TaskTable;
  readonly link: Link<MainToHandler, never>;
  /** The processors that may still read or write its table. */
  readonly processors: Set<ProcessorLife>;
  state: 'running' | 'set-aside' | 'exited';
}

/** Joins each handler to each processor, and tells both of the other's end. No task passes through here. */
export class Connections {
  /** The table of a handler that is gone goes to a later one, so there are only as many as were ever in use at once. */
  readonly tables: TaskTable[] = [];
  readonly #freeTables: TaskTable[] = [];
  readonly #settings: Settings;
  readonly #budget = createBudgetCells();
  readonly #handlers = new Map<number, HandlerLife>();
  readonly #ready = new Set<ProcessorLife>();
  /** By index. */
  readonly #unavailable = new Map<number, PlainFailure>();
  #lives = 0;

  constructor(settings: Settings) {
    this.#settings = settings;
  }

  addHandler(): HandlerConnection {
    const { limits, window, measures, maxInputBytes, link } = this.#settings;
    const table = this.#freeTables.pop() ?? this.#addTable();
    const [near, far] = createLink(link);
    const handler: HandlerLife = {
      number: ++this.#lives,
      table,
      link: new Link<MainToHandler, never>(near, () => {}),
      processors: new Set(),
      state: 'running',
    };
    this.#handlers.set(handler.number, handler);
    for (const processor of this.#ready) this.#join(handler, processor);
    for (const [index, failure] of this.#unavailable) handler.link.send({ kind: 'unavailable', index, failure });
    const shared = { limits, window, measures, maxInputBytes, budget: this.#budget };
    return {
      start: { ...shared, main: far, table, tables: [...this.tables] },
      setAside: () => this.#handlerSetAside(handler),
      exited: () => this.#handlerExited(handler),
    };
  }

  addProcessor(thread: Thread<ProcessorControl>, status: ProcessorStatus): ProcessorLife {
    const life = new ProcessorLife(++this.#lives, thread, status, {
      ...this.#settings,
      tables: this.tables,
      forgotten: (processor, number) => this.#part(this.#handlers.get(number), processor),
    });
    this.#ready.add(life);
    this.#unavailable.delete(life.index);
    for (const handler of this.#handlers.values()) if (handler.state === 'running') this.#join(handler, life);
    return life;
  }

  processorDown(life: ProcessorLife, failure: PlainFailure, blameInputs: boolean): void {
    life.stop();
    this.#ready.delete(life);
    this.#tellAll({ kind: 'down', index: life.index, failure, blameInputs });
  }

  /** After its `afterExit`, so that its memory is free. */
  processorExited(life: ProcessorLife): void {
    this.#tellAll({ kind: 'exited', life: life.number });
    for (const handler of this.#handlers.values()) this.#part(handler, life);
  }

  processorUnavailable(index: number, failure: PlainFailure): void {
    if (this.#unavailable.has(index)) return;
    this.#unavailable.set(index, failure);
    this.#tellAll({ kind: 'unavailable', index, failure });
  }

  /** The task's slot has been marked. */
  tellCancelled({ table, slot }: FoundTask): void {
    for (const handler of this.#handlers.values()) {
      if (handler.table === table) handler.link.send({ kind: 'cancelled', slot });
    }
  }

  #addTable(): TaskTable {
    const { limits } = this.#settings;
    const table = createTable(slotCount(limits), limits.count);
    this.tables.push(table);
    this.#tellAll({ kind: 'table', table });
    return table;
  }

  #tellAll(message: MainToHandler): void {
    for (const { link } of this.#handlers.values()) link.send(message);
  }

  /** The main thread makes the channel, and keeps neither end. A handler's slots bound what is on it. */
  #join(handler: HandlerLife, processor: ProcessorLife): void {
    const [near, far] = createLink(this.#settings.link);
    const { index, number: life, status } = processor;
    handler.processors.add(processor);
    processor.link.sendMoving([far.port], { kind: 'handler', handler: handler.number, end: far, table: handler.table });
    handler.link.sendMoving([near.port], { kind: 'up', index, life, end: near, status });
  }

  /** It may still write to its table, so that goes to no other handler yet. */
  #handlerSetAside(handler: HandlerLife): void {
    if (handler.state !== 'running') return;
    handler.state = 'set-aside';
    for (const { link } of handler.processors) link.send({ kind: 'setAside', handler: handler.number });
    this.#abandon(handler);
  }

  /** Its tasks count as cancelled. */
  #handlerExited(handler: HandlerLife): void {
    const { counts } = handler.table;
    handler.state = 'exited';
    counts[COUNTS.cancelled] =
      counts[COUNTS.admitted]! - counts[COUNTS.completed]! - counts[COUNTS.failed]! - counts[COUNTS.timedOut]!;
    this.#abandon(handler);
  }

  /** Cancels its tasks and reservations. Its bytes stay booked until the processors have released its sessions. */
  #abandon(handler: HandlerLife): void {
    const { table } = handler;
    handler.link.close();
    forEachTask([table], (_, slot) => void cancelSlot(table, slot));
    table.totals[Total.WAITING_RESERVATIONS] = 0;
    table.firstWaiting.fill(0n);
    this.#part(handler, undefined);
  }

  /** `processor` has let go of all that it had from `handler`. */
  #part(handler: HandlerLife | undefined, processor: ProcessorLife | undefined): void {
    if (processor) handler?.processors.delete(processor);
    if (!handler || handler.state === 'running') return;
    const { table, processors } = handler;
    const inUse = new Set([...processors].map(({ index }) => index));
    for (let index = 0; index < table.reservedBytes.length; index++) {
      if (inUse.has(index)) continue;
      Atomics.store(table.reservedBytes, index, 0n);
      table.loadCost[index] = table.loadTasks[index] = table.loadSessions[index] = 0;
    }
    wakeReservations(this.#budget);
    if (processors.size > 0 || handler.state !== 'exited') return;
    const used = table.totals[Total.USED_SLOTS];
    for (const column of [table.state, table.idHash]) column.fill(0, 0, used);
    if (table.totals[Total.NAMED_TASKS]! > 0) table.idIndex.fill(0);
    table.totals.fill(0);
    this.#handlers.delete(handler.number);
    this.#freeTables.push(table);
  }
}
