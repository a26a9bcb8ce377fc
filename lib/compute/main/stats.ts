import { sum } from '../../sum.js';
import { latencyOf, type Measures, throughputOf, waitMsFor } from '../memory/measures.js';
import { Status } from '../memory/status.js';
import { COUNTS, forEachTask, isWaiting, Phase, phaseOf, type TaskTable, Total, total } from '../memory/table.js';
import { countBacklog } from '../rules/admission.js';
import { reservedOn } from '../rules/budget.js';
import type { SchedulerStats } from '../types.js';
import type { ProcessorHost } from './processor-host.js';

/** From shared memory alone, so it is quick whatever the threads are doing. */
export function readStats(
  tables: readonly TaskTable[],
  measures: Measures,
  processors: readonly ProcessorHost[],
): SchedulerStats {
  const status = (cell: Status): number => sum(processors.map(({ life }) => life?.status.cells[cell] ?? 0));
  const count = (name: keyof typeof COUNTS): number => sum(tables.map(({ counts }) => counts[COUNTS[name]]!));
  const tasks = { queuedTasks: 0, suspendedTasks: 0, runningTasks: 0 };
  forEachTask(tables, (_table, _slot, state) => {
    if (phaseOf(state) === Phase.RUNNING) tasks.runningTasks++;
    else if (isWaiting(state)) tasks[phaseOf(state) === Phase.QUEUED ? 'queuedTasks' : 'suspendedTasks']++;
  });
  const backlog = countBacklog(tables);
  return {
    gauges: {
      sessions: total(tables, Total.SESSIONS),
      sessionsWithState: status(Status.SESSIONS_WITH_STATE),
      ...tasks,
      queuedBytes: backlog.bytes,
      runningCalls: status(Status.RUNNING_CALLS),
      namedTasks: total(tables, Total.NAMED_TASKS),
      unfinishedCost: backlog.cost,
      reservedBytes: sum(processors.map((_, index) => reservedOn(tables, index))),
      waitingReservations: total(tables, Total.WAITING_RESERVATIONS),
    },
    counts: {
      // Outcomes first, so that there are never more of them than tasks.
      completed: count('completed'),
      failed: count('failed'),
      cancelled: count('cancelled'),
      timedOut: count('timedOut'),
      started: sum([...measures.startedTasks]),
      admitted: count('admitted'),
      rejected: count('rejected'),
      batches: sum([...measures.batches]),
      refusedReservations: count('refusedReservations'),
      recycles: sum(processors.map(({ recycles }) => recycles)),
    },
    latencyMs: latencyOf(measures),
    throughput: throughputOf(measures),
    estimatedWaitMs: waitMsFor(measures, backlog.cost),
  };
}
