// What a node's handlers say to its main thread, which keeps the KV budget.
import type { ErrorCode } from '../../errors.js';

/** Asks that a session's grant be this many KV bytes in all. */
export type BudgetRequest = { kind: 'NEED'; sessionId: string; bytes: number; waits: boolean };

export interface Granted {
  readonly grant: number;
  /** Of the session that this one asked to be a copy of, if that is here and belongs to the same peer. */
  readonly originalGrant: number | undefined;
}

/** The answer to a NEED, unless its session ends first. A session waits for one at a time, and that bounds both. */
export type BudgetAnswer =
  | ({ kind: 'GRANTED'; sessionId: string } & Granted)
  | { kind: 'REFUSED'; sessionId: string; code: ErrorCode; message: string };
