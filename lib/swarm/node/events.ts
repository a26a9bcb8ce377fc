// What a node's handlers say to its main thread, which keeps the KV budget.
import type { ErrorCode } from '../../errors.js';

/** Asks that a session's grant be this many KV bytes in all. */
export type BudgetRequest = { kind: 'NEED'; sessionId: string; bytes: number; waits: boolean };

/** The answer to a NEED, unless its session ends first. A session waits for one at a time, and that bounds both. */
export type BudgetAnswer =
  | { kind: 'GRANTED'; sessionId: string; grant: number }
  | { kind: 'REFUSED'; sessionId: string; code: ErrorCode; message: string };
