import type { HandlerPool } from '../../pool/caller/pool.js';
import type { Probeable } from '../../threads/thread.js';
import type { Random } from './random.js';
import type { Allowance, FaultKind } from '../report/types.js';

/** The pools and threads whose memory is sampled. */
export interface SampledTarget {
  /** By name, which prefixes the names of its threads and is '' for a lone pool. Totals come from the first pool. */
  pools(): Record<string, HandlerPool>;
  /** Threads outside the pools, by name. */
  threads?(): Record<string, Probeable | undefined>;
  /** Gauges beside the pools' own. Each is zero when no session is open. A name ending in `Bytes` counts bytes. */
  gauges?(): Record<string, number> | Promise<Record<string, number>>;
  /** Growth that this target is known to have, beyond the judge's own floors. */
  readonly allowances?: Allowance[];
  /** Gives freed native memory back to the system. It is called just before resident memory is read. */
  trim?(): void;
}

/** What `Target.drive` is given for one session. */
export interface SessionContext {
  /** The session's place in the run, from 0. */
  readonly number: number;
  readonly random: Random;
  /** Fires for an abort by chaos, a hang, or the end of the run. What the session throws after that is ignored. */
  readonly signal: AbortSignal;
  /** Only under chaos: counts a fault that the session itself injects. */
  readonly fault: ((kind: FaultKind) => void) | undefined;
}

/** What a soak puts load on. */
export interface Target extends SampledTarget {
  /**
   * Drives one session, and resolves to true if it cut the session short on purpose. A SepalError is a failed session,
   * and any other throw a wrong reply.
   */
  drive(context: SessionContext): Promise<boolean | void>;
  /** The kinds that `drive` injects through `context.fault`. */
  readonly sessionFaults?: readonly FaultKind[];
  /** Faults for the plan, beyond killed and frozen threads. Each resolves when the target has recovered. */
  readonly faults?: { [Kind in FaultKind]?: (random: Random) => Promise<void> };
  /** Ends the sessions that stay open between calls of `drive`. It is called after the last sample. */
  endSessions?(): Promise<void>;
  close(): Promise<void>;
}
