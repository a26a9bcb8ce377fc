import type { PlainFailure } from './failure.js';
import type { Decisions, Ledger } from './ledger.js';
import { Answer, type CallResult } from './protocol.js';
import { Call, type ProcessorRecord, type SessionRecord, type Task } from './records.js';
import type { ProcessorLimits } from './types.js';

const timedOut = (task: Task): PlainFailure => ({
  code: 'TASK_TIMEOUT',
  message: `The task ran past its time limit of ${task.timeoutMs} ms`,
});

const isFree = (processor: ProcessorRecord): boolean => processor.isLive && processor.freeSlots.length > 0;

const isAway = ({ ended, waitingTasks, runningTasks }: SessionRecord): boolean =>
  !ended && waitingTasks + runningTasks === 0;

const leastBusy = (a: ProcessorRecord, b: ProcessorRecord): number =>
  a.calls.size - b.calls.size || a.sessionsWithState - b.sessionsWithState;

/** The rules on the processors' side: calls, time limits, recycling and deaths. No I/O, and no clock of its own. */
export class Dispatcher {
  readonly #limits: ProcessorLimits;
  readonly #ledger: Ledger;
  readonly #decisions: Decisions;

  constructor(limits: ProcessorLimits, ledger: Ledger, decisions: Decisions) {
    this.#limits = limits;
    this.#ledger = ledger;
    this.#decisions = decisions;
  }

  /** Does all that is due after the latest events, and returns when it is next needed if none follows. */
  next(nowMs: number): number {
    const { processors, queue, budget } = this.#ledger;
    let wakeMs = budget.next(nowMs);
    for (const processor of processors) this.#enforce(processor, nowMs);

    let free = processors.filter(isFree);
    while (free.length > 0 && queue.tasks.length > 0) {
      const processor = free.sort(leastBusy)[0]!;
      const takers = free.reduce((n, { state }) => n + Number(state === 'ready'), 0);
      const { tasks, full } = queue.choose(processor, takers || 1, nowMs);
      const firstAtMs = tasks.reduce((first, task) => Math.min(first, task.admittedAtMs), Infinity);
      const regroupedMs = processor.awaited.some(isAway) ? processor.awaitedUntilMs : nowMs;
      const dueMs = full ? nowMs : Math.max(regroupedMs, firstAtMs + this.#limits.batchDelayMs);
      if (dueMs > nowMs) {
        wakeMs = Math.min(wakeMs, dueMs);
        free.shift();
        continue;
      }
      this.#start(processor, tasks, nowMs);
      free = processors.filter(isFree); // Those that were waiting for more would now choose other tasks.
    }

    for (const processor of processors) {
      if (!processor.isLive) continue;
      wakeMs = Math.min(wakeMs, processor.drainUntilMs);
      for (const call of processor.calls.values()) wakeMs = Math.min(wakeMs, call.deadlineMs);
    }
    return wakeMs;
  }

  returned(call: Call, [answers, values, usage]: CallResult, nowMs: number): void {
    const ledger = this.#ledger;
    const { processor } = call;
    let doneCost: number | undefined;
    for (const [i, task] of call.tasks.entries()) {
      const more = answers[i] === Answer.MORE;
      if (usage) {
        if (usage.cpuMs !== undefined) task.cpuMs = (task.cpuMs ?? 0) + usage.cpuMs;
        task.peakBytes = Math.max(task.peakBytes ?? 0, usage.peakBytes);
      }
      // Work that failed or was cut short says nothing about speed.
      if (!task.outcome && answers[i] !== Answer.ERROR) {
        doneCost = (doneCost ?? 0) + Math.max(0, task.cost - (more ? (values[i] as number) : 0));
      }
      this.#leave(task, nowMs);
      task.input = undefined;
      if (!more) ledger.settle(task, answers[i] === Answer.OUTPUT ? 'completed' : 'failed', values[i], nowMs);
      // Between slices, a task can be stopped without harm to its processor.
      else if (task.runningMs - task.stalledMs >= task.timeoutMs)
        ledger.settle(task, 'timedOut', timedOut(task), nowMs);

      if (task.outcome) {
        if (more) this.#decisions.discard(task, processor);
        ledger.forget(task);
      } else {
        ledger.admission.count(0, (values[i] as number) - task.cost);
        task.cost = values[i] as number;
        task.home = processor;
        ledger.enqueue(task, nowMs);
      }
    }
    if (doneCost !== undefined) {
      ledger.admission.learn(doneCost, nowMs - processor.busySinceMs);
      processor.busySinceMs = nowMs;
    }
    this.#awaitSessions(call, nowMs);
    this.#close(call);
  }

  released(session: SessionRecord): void {
    this.#ledger.setState(session, false);
    this.#ledger.sweep(session);
  }

  up(processor: ProcessorRecord, keepsState: boolean): void {
    processor.state = 'ready';
    processor.keepsState = keepsState;
    processor.unavailable = undefined;
    processor.drainUntilMs = Infinity;
  }

  recycle(processor: ProcessorRecord, nowMs: number): void {
    if (processor.state !== 'ready') return;
    processor.state = 'draining';
    processor.drainUntilMs = nowMs + this.#limits.drainTimeoutMs;
  }

  /** It gets no more calls. `down` must follow. */
  stop(processor: ProcessorRecord): void {
    if (processor.isLive) processor.state = 'stopping';
  }

  replace(processor: ProcessorRecord, why: string): void {
    if (!processor.isLive) return;
    this.stop(processor);
    this.#decisions.replace(processor, why);
  }

  /** `takeBack` tells whether the processor never began a call, and makes sure that it never will. */
  down(processor: ProcessorRecord, failure: PlainFailure, takeBack: (call: Call) => boolean, nowMs: number): void {
    const ledger = this.#ledger;
    processor.state = 'down';
    for (const call of processor.calls.values()) {
      const unseen = takeBack(call);
      for (const task of call.tasks) {
        const { session } = task;
        if (unseen && task.founding) {
          ledger.setState(session, false);
          if (session.reservedBytes === 0) session.processor = undefined;
        }
        this.#leave(task, nowMs);
        if (unseen && !task.outcome && !task.home && !task.takenBack) {
          task.takenBack = true;
          task.slices = 0;
          ledger.enqueue(task, nowMs);
        } else {
          ledger.settle(task, 'failed', failure, nowMs);
          ledger.forget(task);
        }
      }
      this.#close(call);
    }
    for (const task of ledger.queue.tasks.filter(({ home }) => home === processor)) {
      ledger.abandon(task, 'failed', failure, nowMs);
    }
    for (const session of ledger.sessions.values()) {
      if (session.hasState && session.processor === processor) this.#lose(session, failure, nowMs);
    }
  }

  exited(processor: ProcessorRecord): void {
    processor.reservedBytes -= processor.orphanedBytes;
    processor.orphanedBytes = 0;
  }

  /** No replacement is to be expected, so tasks do not wait for one. */
  giveUp(processor: ProcessorRecord, failure: PlainFailure, nowMs: number): void {
    processor.unavailable = failure;
    for (const task of this.#ledger.queue.tasks.filter(({ session }) => this.unavailableFor(session))) {
      this.#ledger.abandon(task, 'failed', failure, nowMs);
    }
  }

  unavailableFor(session: SessionRecord): PlainFailure | undefined {
    const { processors } = this.#ledger;
    if (session.processor) return session.processor.unavailable;
    return processors.every(({ unavailable }) => unavailable) ? processors[0]!.unavailable : undefined;
  }

  #enforce(processor: ProcessorRecord, nowMs: number): void {
    if (!processor.isLive) return;
    for (const call of processor.calls.values()) {
      if (nowMs < call.deadlineMs) continue;
      const { timeoutMs } = call;
      for (const task of call.tasks) {
        if (task.timeoutMs === timeoutMs) this.#ledger.abandon(task, 'timedOut', timedOut(task), nowMs);
      }
      this.replace(processor, `a call ran past the time limit of ${timeoutMs} ms`);
    }
    if (processor.state !== 'draining') return;
    const holds = processor.calls.size + processor.suspendedTasks + processor.sessionsWithState;
    if (holds > 0 && nowMs < processor.drainUntilMs) return;
    this.#ledger.tally.counts.recycles++;
    this.replace(processor, `it held more than ${this.#limits.recycleAboveBytes} bytes (recycleAboveBytes)`);
  }

  /** Sessions that take turns with their callers would otherwise settle into two batches, each missing the other. */
  #awaitSessions({ processor, tasks, startedAtMs }: Call, nowMs: number): void {
    const waitMs = ((nowMs - startedAtMs) * this.#limits.regroupPercent) / 100;
    if (waitMs === 0) return;
    for (const { session } of tasks) session.returnedAtMs = nowMs;
    processor.awaited = tasks.map(({ session }) => session).filter(({ turnaroundMs }) => turnaroundMs < waitMs);
    processor.awaitedUntilMs = nowMs + waitMs;
  }

  #start(processor: ProcessorRecord, tasks: Task[], nowMs: number): void {
    const ledger = this.#ledger;
    const call = new Call(processor, processor.freeSlots.pop()!, tasks, nowMs);
    if (processor.calls.size === 0) processor.busySinceMs = nowMs;
    processor.calls.set(call.slot, call);
    processor.awaited = [];
    ledger.tally.counts.batches++;
    for (const task of tasks) {
      const { session } = task;
      ledger.dequeue(task);
      task.book(nowMs);
      task.call = call;
      session.turnaroundMs = task.admittedAtMs - session.returnedAtMs;
      if (task.slices++ === 0 && !task.takenBack) ledger.tally.counts.started++;
      session.runningTasks++;
      task.founding = processor.keepsState && !session.hasState;
      if (!task.founding) continue;
      session.processor = processor;
      ledger.setState(session, true);
    }
    this.#decisions.run(call);
  }

  #leave(task: Task, nowMs: number): void {
    task.book(nowMs);
    task.stalledMs += task.call!.stalledMs(nowMs);
    task.call = undefined;
    task.session.runningTasks--;
  }

  #close({ processor, slot }: Call): void {
    processor.calls.delete(slot);
    processor.freeSlots.push(slot);
  }

  #lose(session: SessionRecord, { code, message, cause }: PlainFailure, nowMs: number): void {
    const ledger = this.#ledger;
    session.processor!.orphanedBytes += session.reservedBytes;
    session.reservedBytes = 0;
    ledger.setState(session, false);
    if (session.ended) return ledger.sweep(session);
    const status = code === 'OUT_OF_MEMORY' ? 507 : undefined;
    session.lost = { code: 'STATE_LOST', message: `The session's state was lost. ${message}`, status, cause };
    for (const pending of session.pending.values()) ledger.abandon(pending, 'failed', session.lost, nowMs);
    this.#decisions.lose(session, session.lost);
  }
}
