/**
 * A session's place in the order of preemption.
 * Only a client that can replay a session sends one, and only such a session is preempted.
 */
export interface Seniority {
  /** When its request began, or its cache was kept, by the client's clock. So every node sees the same order. */
  readonly sinceMs: number;
  /** Its answer has ended, and its cache only waits for a next turn. */
  readonly kept: boolean;
}
