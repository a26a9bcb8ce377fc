import type { Payload } from '../../threads/payload.js';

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

/**
 * A handler has claimed an id, or given it up. `sequence` tells claims to the same id apart. A session that has moved
 * is announced again by its new handler, with the same `sequence` and a higher `moves`.
 */
export type Announcement =
  | { kind: 'NEW_SESSION'; id: string; sequence: number; lease: number; moves: number }
  | { kind: 'END_SESSION'; id: string; sequence: number };

/** From one handler to another. */
export type MeshMessage =
  | Announcement
  | { kind: 'PUSH'; lease: number; stepId: StepId | undefined; payload: Payload }
  /** Answers the oldest unanswered PUSH on this link, with an index into PUSH_OUTCOMES, and frees its room. */
  | { kind: 'PUSH_ANSWER'; outcome: number }
  /** A FENCE is answered behind every push and announcement that its receiver had made by then. */
  | { kind: 'FENCE' | 'FENCE_ANSWER' }
  | { kind: 'SHUTDOWN' };
