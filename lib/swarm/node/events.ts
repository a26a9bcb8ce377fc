// What a node's handlers say to its main thread, which has the network and knows the peers.
import type { ErrorCode } from '../../errors.js';
import type { Payload } from '../../threads/link.js';

export enum ToMain {
  DIAL,
  PUSH,
  /** Asks that a session's peer be charged this many KV bytes for it, in place of the last figure. */
  CHARGE,
}

export type HandlerEvent =
  | [kind: ToMain.DIAL, sessionId: string, address: string, undefined, undefined]
  | [kind: ToMain.PUSH, sessionId: string, address: string, undefined, frame: Payload]
  | [kind: ToMain.CHARGE, sessionId: string, bytes: number, undefined, undefined];

/** The answer to each CHARGE. A session waits for one at a time, and that bounds both. */
export type ChargeAnswer = [kind: 0, sessionId: string, refusal: ErrorCode | undefined, message: string, undefined];
