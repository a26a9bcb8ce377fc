import type { Payload } from '../../threads/link.js';

/** An integer counts from 0. A string is remembered in a bounded window. */
export type StepId = number | string;

export const PUSH_OUTCOMES = [
  'delivered',
  'queue-full',
  'duplicate',
  'out-of-order',
  'unknown-session',
  'lost',
] as const;

export type PushOutcome = (typeof PUSH_OUTCOMES)[number];

export enum MeshEvent {
  NEW_SESSION,
  END_SESSION,
  PUSH,
  /** The owner's answer to the oldest unanswered PUSH on this link. It also returns that push's room. */
  PUSH_ANSWER,
  SHUTDOWN,
}

type _ = undefined;

export type MeshMessage =
  | [kind: MeshEvent.NEW_SESSION, number: number, id: string, lease: number, _]
  | [kind: MeshEvent.END_SESSION, number: number, id: string, _, _]
  | [kind: MeshEvent.PUSH, lease: number, stepId: StepId | _, _, payload: Payload]
  | [kind: MeshEvent.PUSH_ANSWER, outcome: number, _, _, _]
  | [kind: MeshEvent.SHUTDOWN, _, _, _, _];
