import type { StepId } from './mesh/events.js';
import type { ClientStart, ProcessorHold } from '../compute/protocol.js';
import type { PackedError } from '../threads/clone.js';
import type { LinkEnd } from '../threads/link.js';
import type { Content, Payload } from '../threads/payload.js';
import type { EndCode, PackedEnding } from './ending.js';
import type { ReplyRange } from './kept-replies.js';
import type { PoolSettings } from './options.js';

/** What a handler thread starts with. */
export interface HandlerStart {
  readonly index: number;
  readonly module: string;
  readonly data: unknown;
  readonly ownData: unknown;
  readonly limits: PoolSettings;
  readonly leases: SharedArrayBuffer;
  readonly counters: SharedArrayBuffer;
  readonly tasks: ClientStart | undefined;
  /** One cell for the whole pool. See `uncaught.ts`. */
  readonly tracing: Int32Array;
}

/** Which steps a session has taken. See `StepIds`. */
export interface PackedStepIds {
  readonly next: number;
  readonly pushed: Set<string> | undefined;
  readonly sent: Set<string> | undefined;
  readonly hasForgotten: boolean;
}

export interface PackedStep {
  readonly content: Content;
  readonly id: StepId | undefined;
  readonly pushed: boolean;
  readonly ask: number | undefined;
  readonly interrupted: boolean;
}

/** A session between two handlers. Its lease, and so the room that its queues have taken, stays the same. */
export interface PackedSession {
  readonly id: string;
  readonly number: number;
  readonly metadata: unknown;
  readonly state: unknown;
  readonly claims: [id: string, sequence: number][];
  readonly steps: PackedStep[];
  readonly stepIds: PackedStepIds;
  readonly kept: ReplyRange | undefined;
  readonly hold: ProcessorHold | undefined;
  readonly closing: EndCode | undefined;
  readonly inputHasEnded: boolean;
  /** How long it has been open, and idle. */
  readonly ageMs: number;
  readonly quietMs: number;
}

// A move, from the old handler to the new, by way of the main thread:
//   PAUSED     The old handler's call has returned. The main thread holds back what it has for the session.
//   HAND_OVER  So all that was sent before has arrived.
//   MOVED      The packed session, which the main thread passes on in ARRIVE, followed by what it held back.
//   OPENED     The new handler has it.
//   SETTLED    The old handler lets go of its share of a processor, and may exit.

/** From the main thread to a handler. `lease` names a session, and `push` a push that awaits its PUSH_ANSWER. */
export type ToHandler =
  | { kind: 'OPEN'; lease: number; id: string; metadata: unknown; keeps: boolean }
  /** A FRAME is a step whose id the module's `identify` finds. */
  | { kind: 'STEP' | 'FRAME'; lease: number; stepId: StepId | undefined; payload: Payload }
  /** A step that gets one ANSWER or NO_ANSWER with the same `ask`, unless the session ends first. */
  | { kind: 'ASK'; lease: number; stepId: StepId | undefined; payload: Payload; ask: number }
  | { kind: 'INTERRUPT' | 'TOUCH'; lease: number }
  /** Asks for the kept replies after this number. Each gets one REPLAYED, in order, unless the session ends first. */
  | { kind: 'REPLAY'; lease: number; after: number }
  /** The thread's replacement is ready, so each session is to move when it can. */
  | { kind: 'LEAVE' }
  | { kind: 'HAND_OVER' | 'SETTLED'; lease: number }
  | { kind: 'ARRIVE'; lease: number; session: PackedSession }
  /** The session's reply queue has room again. */
  | { kind: 'REPLY_ROOM'; lease: number }
  /** If `stepsFollow`, sends still wait for room, and another CLOSE comes after the last of them. */
  | { kind: 'CLOSE'; lease: number; why: EndCode; stepsFollow: boolean }
  | { kind: 'ABORT'; lease: number; ending: PackedEnding }
  /** `target` is the lease of one of this handler's sessions, or an id to look up in the mesh. */
  | { kind: 'PUSH'; push: number; target: number | string; stepId: StepId | undefined; payload: Payload }
  | { kind: 'PUSH_FRAME'; push: number; payload: Payload }
  /** One end of a link to another handler. */
  | { kind: 'CONNECT'; end: LinkEnd };

/** From a handler to the main thread. */
export type ToMain =
  | { kind: 'OPENED'; lease: number }
  | { kind: 'REPLY'; lease: number; payload: Payload }
  | { kind: 'ANSWER'; lease: number; payload: Payload; ask: number }
  | { kind: 'NO_ANSWER'; lease: number; ask: number; why: 'silent' | 'duplicate' }
  | { kind: 'REPLAYED'; lease: number; kept: ReplyRange }
  /** The module exports `movable`. It is the thread's first message. */
  | { kind: 'MOVABLE' }
  | { kind: 'PAUSED'; lease: number }
  | { kind: 'MOVED'; lease: number; session: PackedSession }
  /** The session's step queue has room again. */
  | { kind: 'STEP_ROOM'; lease: number }
  /** The reply queue is full, so the handler waits for the reader. */
  | { kind: 'STALLED'; lease: number }
  /**
   * One ENDED or MOVED answers each OPEN or ARRIVE. After it, the handler never writes to that lease's slot.
   * If the session's handler `lingers`, RETURNED follows when that has finished.
   */
  | {
      kind: 'ENDED';
      lease: number;
      ending: PackedEnding;
      clean: boolean;
      lingers: boolean;
      kept: ReplyRange | undefined;
    }
  | { kind: 'RETURNED'; lease: number }
  /** An index into PUSH_OUTCOMES, or why `identify` refused the frame. */
  | { kind: 'PUSH_ANSWER'; push: number; outcome: number | PackedError }
  | { kind: 'WARNING'; warning: PackedError }
  /** The handler asks to be drained and replaced. */
  | { kind: 'REPLACE'; why: string };
