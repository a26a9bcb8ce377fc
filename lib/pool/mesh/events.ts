import type { Payload } from '../../threads/payload.js';

/**
 * Integers count from 0, and any below the next that is expected is a duplicate. A push with a higher one is
 * `out-of-order`. A send with a higher one is accepted, and the ids that it skipped then count as duplicates.
 *
 * Of strings, a session remembers the last `maxRememberedStepIds` that were sent, so one that is sent twice, further
 * apart than that, runs twice. It never forgets one that was pushed. Once it has forgotten a sent string, or holds that
 * many pushed ones, every push with a new string is `out-of-order`.
 */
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
