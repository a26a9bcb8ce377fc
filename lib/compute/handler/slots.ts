import { sharedNow } from '../memory/clock.js';
import { addName, findNamed, removeName } from '../memory/names.js';
import {
  CANCELLED,
  changeState,
  nextSerial,
  Phase,
  phaseOf,
  serialOf,
  type TaskTable,
  Total,
} from '../memory/table.js';
import type { TaskOutcome, TaskProfile } from '../types.js';

export interface SlotSettings {
  readonly bytes: number;
  readonly cost: number;
  readonly priority: number;
  readonly limitMs: number;
}

const measured = (value: number): number | undefined => (Number.isNaN(value) ? undefined : value);

/** Gives out the slots of a handler's table, and keeps its totals. */
export class Slots {
  readonly #table: TaskTable;
  /** Reused last in, first out, so that other threads have few to read. */
  readonly #free: number[] = [];

  constructor(table: TaskTable) {
    this.#table = table;
  }

  get hasFree(): boolean {
    return this.#free.length > 0 || this.#table.totals[Total.USED_SLOTS]! < this.#table.state.length;
  }

  /** Returns the slot of a queued task. */
  take({ bytes, cost, priority, limitMs }: SlotSettings, nowMs: number): number {
    const table = this.#table;
    const slot = this.#free.pop() ?? table.totals[Total.USED_SLOTS]!++;
    table.bytes[slot] = bytes;
    table.cost[slot] = cost;
    table.priority[slot] = priority;
    table.limitMs[slot] = limitMs;
    table.submittedAtMs[slot] = nowMs;
    table.sinceMs[slot] = Infinity;
    table.cpuMs[slot] = table.peakBytes[slot] = NaN;
    table.runningMs[slot] = table.slices[slot] = table.roomAtMs[slot] = 0;
    table.life[slot] = table.unreadParts[slot] = table.unreadBytes[slot] = 0;
    this.#count(1, bytes, cost);
    Atomics.store(table.state, slot, serialOf(table.state[slot]!) | Phase.QUEUED);
    return slot;
  }

  /** Gives a slot's task an id. False if a task that is still wanted has it, on any handler. */
  name(slot: number, hash: number, tables: readonly TaskTable[]): boolean {
    const own = this.#table;
    const isTaken = (): boolean =>
      findNamed(tables, hash).some((task) => !(task.state & CANCELLED) && (task.table !== own || task.slot !== slot));
    while (!isTaken()) {
      addName(own, slot, hash);
      // Two handlers may have seen the id free. Each looks again after this barrier, so at least one backs out.
      Atomics.or(own.state, slot, 0);
      if (!isTaken()) return true;
      removeName(own, slot);
    }
    return false;
  }

  /** Puts a slot out of reach of a processor that has gone down but may still be running. Returns its state. */
  takeBack(slot: number): number {
    for (;;) {
      const state = Atomics.load(this.#table.state, slot);
      if (changeState(this.#table, slot, state, nextSerial(state) | (state - serialOf(state)))) return state;
    }
  }

  /** Once for each task: takes it out of the totals, and frees its id. The settings are those that `take` got. */
  discount(slot: number, { bytes, cost }: SlotSettings): void {
    removeName(this.#table, slot);
    this.#count(-1, -bytes, -cost);
  }

  /** From here on, no thread sees a task in the slot. */
  clear(slot: number): void {
    Atomics.store(this.#table.state, slot, nextSerial(this.#table.state[slot]!));
  }

  /** After `clear`, once no processor can write to the slot. */
  free(slot: number): void {
    this.#free.push(slot);
  }

  profile(slot: number, outcome: TaskOutcome): TaskProfile {
    const table = this.#table;
    const phase = phaseOf(Atomics.load(table.state, slot));
    const sinceMs = table.sinceMs[slot]!;
    const endMs = phase === Phase.DONE && sinceMs < Infinity ? sinceMs : sharedNow();
    const runningMs = table.runningMs[slot]! + (phase === Phase.RUNNING ? Math.max(0, endMs - sinceMs) : 0);
    return {
      outcome,
      queuedMs: Math.max(0, endMs - table.submittedAtMs[slot]! - runningMs),
      runningMs,
      slices: table.slices[slot]!,
      cpuMs: measured(table.cpuMs[slot]!),
      peakBytes: measured(table.peakBytes[slot]!),
    };
  }

  #count(tasks: number, bytes: number, cost: number): void {
    const { totals } = this.#table;
    totals[Total.TASKS]! += tasks;
    totals[Total.BYTES]! += bytes;
    // Sums of fractions leave a remainder.
    totals[Total.COST] = totals[Total.TASKS] === 0 ? 0 : totals[Total.COST]! + cost;
  }
}
