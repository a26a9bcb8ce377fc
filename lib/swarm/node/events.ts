// What a node's handlers say to its main thread, which has the network and knows the peers.
import type { ErrorCode } from '../../errors.js';
import type { Payload } from '../../threads/link.js';

export type HandlerEvent =
  | { kind: 'DIAL'; sessionId: string; address: string }
  | { kind: 'PUSH'; sessionId: string; address: string; payload: Payload }
  /** Asks that a session's grant be this many KV bytes in all. */
  | { kind: 'NEED'; sessionId: string; bytes: number; waits: boolean }
  | { kind: 'SENIORITY'; sessionId: string; sinceMs: number; kept: boolean };

/** The answer to a NEED, unless its session ends first. A session waits for one at a time, and that bounds both. */
export type BudgetAnswer =
  | { kind: 'GRANTED'; sessionId: string; grant: number }
  | { kind: 'REFUSED'; sessionId: string; code: ErrorCode; message: string };
