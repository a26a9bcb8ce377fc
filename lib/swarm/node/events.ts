// What a node's handlers say to its main thread, which has the network and knows the peers.
import type { ErrorCode } from '../../errors.js';
import type { Payload } from '../../threads/link.js';

export enum ToMain {
  DIAL,
  PUSH,
  /** Asks that a session may hold this many KV bytes, in place of the last figure. */
  CHARGE,
  /** Passes on what a client says of its session's place in the KV budget. */
  STANDING,
}

export type HandlerEvent =
  | [kind: ToMain.DIAL, sessionId: string, address: string, undefined, undefined]
  | [kind: ToMain.PUSH, sessionId: string, address: string, undefined, frame: Payload]
  | [kind: ToMain.CHARGE, sessionId: string, bytes: number, waits: boolean, undefined]
  | [kind: ToMain.STANDING, sessionId: string, sinceMs: number, kept: boolean, undefined];

/** The answer to a CHARGE, unless its session ends first. A session waits for one at a time, and that bounds both. */
export type ChargeAnswer = [kind: 0, sessionId: string, refusal: ErrorCode | undefined, message: string, undefined];
