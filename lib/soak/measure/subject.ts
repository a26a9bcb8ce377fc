import type { Allowance } from '../report/types.js';
import type { ProcessReading, ThreadReading } from './probe/types.js';

export interface MeasuredThread {
  /** Such as `main` or `handler 0`. A thread that replaces another takes its name. */
  readonly name: string;
  /** Differs between the threads that have had this name. */
  readonly life: number;
  read(): Promise<ThreadReading>;
  snapshot(path: string, isLast: boolean): Promise<void>;
}

export interface MeasuredProcess {
  readonly name: string;
  readonly pid: number;
  /** The main thread is the first. */
  readonly threads: readonly MeasuredThread[];
  /** A thread is being replaced, so the figures of the whole process would mislead. */
  readonly isChanging?: boolean;
  read(): Promise<ProcessReading>;
}

/** By name. `serves` is true of the main thread of a process that takes requests. */
export type ThreadsSeen = ReadonlyMap<string, { serves: boolean }>;

/** The work done so far. */
export interface Work {
  sessions: number;
  steps: number;
  ends: Record<string, number>;
  pushes: Record<string, number>;
}

export const NO_WORK: Work = { sessions: 0, steps: 0, ends: {}, pushes: {} };

/** What is measured: pools in this process (pools.ts), or the processes of a program (program.ts). */
export interface Subject {
  /** Growth that it is known to have, and that is no leak. */
  readonly allowances: Allowance[];
  /** Only if it may run on another Node than the soak does. It is known from the first sample on. */
  readonly nodeVersion?: string | undefined;
  /** Only if its threads may come and go as it pleases: all that it has had. Those that did not last are not judged. */
  readonly threadsSeen?: ThreadsSeen;
  /** Those that run now. */
  processes(): Promise<MeasuredProcess[]>;
  /** Each gauge is zero when no session is open. A name ending in `Bytes` counts bytes. */
  count(): Promise<{ work: Work; gauges: Record<string, number> }>;
  /** Of all its processes. It is cheap, and may be a moment old. */
  residentBytes(): number;
  /** Stops measuring it. It runs on. */
  stop(): void;
}

/** For a run whose target has not started. */
export const NO_SUBJECT: Subject = {
  allowances: [],
  processes: async () => [],
  count: async () => ({ work: NO_WORK, gauges: {} }),
  residentBytes: () => 0,
  stop() {},
};
