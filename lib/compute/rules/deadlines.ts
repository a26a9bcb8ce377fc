import type { Bound } from '../../threads/credit.js';
import {
  CANCELLED,
  forEachTask,
  type FoundTask,
  isStreamFull,
  Phase,
  phaseOf,
  type TaskTable,
} from '../memory/table.js';

export interface CallDeadline {
  readonly atMs: number;
  readonly limitMs: number;
  /** The tasks whose limit it is. */
  readonly tasks: readonly FoundTask[];
}

/** The deadline that comes first among the calls that run on one life of a processor, read from the tables. */
export function firstDeadline(
  tables: readonly TaskTable[],
  life: number,
  window: Bound,
  nowMs: number,
): CallDeadline | undefined {
  const calls = new Map<number, FoundTask[]>();
  forEachTask(tables, (table, slot, state) => {
    if (phaseOf(state) !== Phase.RUNNING || table.life[slot] !== life) return;
    const call = table.call[slot]!;
    if (!calls.get(call)?.push({ table, slot, state })) calls.set(call, [{ table, slot, state }]);
  });
  return [...calls.values()]
    .map((tasks) => deadlineOf(tasks, window, nowMs))
    .filter(({ atMs }) => atMs < Infinity)
    .sort((a, b) => a.atMs - b.atMs)[0];
}

function deadlineOf(tasks: readonly FoundTask[], window: Bound, nowMs: number): CallDeadline {
  const limitOf = ({ table, slot }: FoundTask): number => table.limitMs[slot]!;
  const wanted = tasks.filter(({ state }) => !(state & CANCELLED));
  // The longest limit if no task is wanted, so that a cancellation never shortens a call's time.
  const limitMs = wanted.length > 0 ? Math.min(...wanted.map(limitOf)) : Math.max(...tasks.map(limitOf));
  const due = tasks.filter((task) => limitOf(task) === limitMs);
  // The clock stands while a stream waits for its reader, so that no reader can get a processor replaced.
  if (wanted.some(({ table, slot }) => isStreamFull(table, slot, window))) {
    return { atMs: nowMs + limitMs, limitMs, tasks: due };
  }
  // A processor that hangs cannot start the clock again. Then it counts from when the last stream got room.
  const roomAtMs = Math.max(...tasks.map(({ table, slot }) => table.roomAtMs[slot]!));
  const startOf = ({ table, slot }: FoundTask): number => {
    const pausedAtMs = table.pausedAtMs[slot]!;
    return table.sinceMs[slot]! + table.pausedMs[slot]! + (pausedAtMs > 0 ? Math.max(0, roomAtMs - pausedAtMs) : 0);
  };
  return { atMs: Math.max(...tasks.map(startOf)) + limitMs, limitMs, tasks: due };
}
