import type { Pools } from '../measure/pools.js';
import type { Recorder } from '../measure/recorder.js';
import type { Subject } from '../measure/subject.js';
import type { FaultKind } from '../report/types.js';
import type { Random } from './random.js';

/** What `Driver.drive` is given for one session. */
export interface SessionContext {
  /** The session's place in the run, from 0. */
  readonly number: number;
  readonly random: Random;
  /** Fires for an abort by chaos, a hang, or the end of the run. What the session throws after that is ignored. */
  readonly signal: AbortSignal;
  /** Only under chaos: counts a fault that the session itself injects. */
  readonly fault: ((kind: FaultKind) => void) | undefined;
}

export interface Driver {
  /**
   * Drives one session, and resolves to true if it cut the session short on purpose. A SepalError is a failed session,
   * and any other throw a wrong reply.
   */
  drive(context: SessionContext): Promise<boolean | void>;
  /** `drive` leaves nothing on its signal, so one that has not fired may serve another session. */
  readonly leavesSignalClean?: boolean | undefined;
  /** Whether work goes on for sessions that have ended. A sample waits for it, and asks again until it is false. */
  isStillBusy?(): Promise<boolean>;
}

/** Pools, and the sessions to run on them. `targetOfPools` makes a target of it. */
export interface PoolTarget extends Pools, Driver {
  /** The kinds that `drive` injects through `context.fault`. */
  readonly sessionFaults?: readonly FaultKind[];
  /** Faults for the plan, beyond killed and frozen threads. Each resolves when the target has recovered. */
  readonly faults?: { [Kind in FaultKind]?: (random: Random) => Promise<void> };
  /** Ends the sessions that stay open between calls of `drive`. It is called after the last sample. */
  endSessions?(): Promise<void>;
  close(): Promise<void>;
}

/** The work that a run puts on its target: sessions that it drives itself (load.ts), or a command of the user's. */
export interface Load {
  /** It has its own pace and length, and cannot be paused for a sample. */
  readonly isExternal?: boolean;
  /** An external load has come to its end. */
  readonly isOver?: boolean;
  readonly begun: number;
  /** Abort every session soon after it starts, for a handler that would hang them. */
  abortsSessions: boolean;
  /** Whether failures and faults are recorded. It is off for the load that runs between heap snapshots. */
  counting: boolean;
  /** Begins a few sessions, up to number `last`, unless there is no room within `waitMs`. */
  begin(waitMs: number, last?: number): Promise<void>;
  idle(): Promise<void>;
  /** Waits for the sessions in flight, for at most `timeoutMs`. */
  waitUntilIdle(timeoutMs: number, giveUp: () => boolean): Promise<void>;
  checkForHangs(): void;
  /** Whether more sessions have failed than have run to their end, once there are `atLeast` of both together. */
  mostlyFails(atLeast: number): boolean;
  /** Gives up the sessions in flight. */
  abort(): void;
  reportFailures(): void;
}

/** The faults of a run. chaos.ts says what each member does. */
export interface FaultSource {
  readonly running: Promise<void> | undefined;
  isDue(progress: number): boolean;
  inject(): Promise<void>;
}

/** What a run loads and measures: pools in this process (pool-target.ts), or a program (program/start.ts). */
export interface Target {
  readonly subject: Subject;
  startLoad(recorder: Recorder): Load;
  startChaos?(recorder: Recorder): FaultSource;
  /** Replaces these threads, so that their heaps are small again. Resolves when every thread is ready. */
  restart(threads: readonly string[]): Promise<void>;
  /** Resolves when the findings have everything that has happened to it. */
  settle?(): Promise<void>;
  /** Ends the sessions that are still open, and resolves to the time that its gauges have to reach zero. */
  endSessions?(): Promise<number>;
  close(): Promise<void>;
}
