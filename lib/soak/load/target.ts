import type { HandlerPool } from '../../pool/caller/pool.js';
import type { Supervisor } from '../../threads/supervisor.js';
import type { Random } from './random.js';
import type { FaultKind } from '../report/types.js';

/** What is sampled. */
export interface Measured {
  /** A name goes before those of its pool's threads; a lone pool's is ''. The first pool's sessions are counted. */
  pools(): Record<string, HandlerPool>;
  /** Threads outside the pools, by name. */
  threads?(): Record<string, Supervisor>;
  /** Beyond the pools' own. Each is zero when no session is open, and a name that ends in `Bytes` is of bytes. */
  gauges?(): Record<string, number> | Promise<Record<string, number>>;
  /** Gives freed native memory back to the system. It is called just before resident memory is read. */
  trim?(): void;
}

/** One session's share of the run. */
export interface Turn {
  /** From 0. */
  readonly number: number;
  readonly random: Random;
  /** Fires for an abort by chaos, a hang, or the end of the run. What the session throws after that is ignored. */
  readonly signal: AbortSignal;
  /** Only under chaos: counts a fault that the session itself injects. */
  readonly fault: ((kind: FaultKind) => void) | undefined;
}

/** What a soak puts load on. */
export interface Target extends Measured {
  /**
   * Drives one session, and resolves to true if it cut the session short on purpose. A SepalError is a failed session,
   * and any other throw a wrong reply.
   */
  drive(turn: Turn): Promise<boolean | void>;
  /** The kinds that `drive` injects through `turn.fault`. */
  readonly sessionFaults?: readonly FaultKind[];
  /** Faults for the plan, beyond killed and frozen threads. Each resolves when the target has recovered. */
  readonly faults?: { [Kind in FaultKind]?: (random: Random) => Promise<void> };
  /** Ends the sessions that outlive their turns, after the last sample. */
  endSessions?(): Promise<void>;
  close(): Promise<void>;
}
