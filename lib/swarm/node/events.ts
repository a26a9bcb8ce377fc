// What a node's handlers say to its main thread, which has the network and knows the peers.
import type { ErrorCode } from '../../errors.js';
import type { Payload } from '../../threads/link.js';

export type HandlerEvent =
  | { kind: 'DIAL'; sessionId: string; address: string }
  | { kind: 'PUSH'; sessionId: string; address: string; payload: Payload }
  /** Asks that a session may hold this many KV bytes, in place of the last figure. */
  | { kind: 'CHARGE'; sessionId: string; bytes: number; waits: boolean }
  /** Passes on what a client says of its session's place in the KV budget. */
  | { kind: 'SENIORITY'; sessionId: string; sinceMs: number; kept: boolean };

/** The answer to a CHARGE, unless its session ends first. A session waits for one at a time, and that bounds both. */
export type ChargeAnswer = {
  kind: 'CHARGE_ANSWER';
  sessionId: string;
  refusal: ErrorCode | undefined;
  message: string;
};
