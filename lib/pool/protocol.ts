import type { StepId } from './mesh/events.js';
import type { ClientStart } from '../compute/protocol.js';
import type { PackedError } from '../threads/clone.js';
import type { LinkEnd, Payload } from '../threads/link.js';
import type { EndCode, PackedEnding } from './ending.js';
import type { PoolLimits } from './options.js';

/** What a handler thread starts with. */
export interface HandlerStart {
  readonly index: number;
  readonly module: string;
  readonly data: unknown;
  readonly ownData: unknown;
  readonly limits: PoolLimits;
  readonly leases: SharedArrayBuffer;
  readonly counters: SharedArrayBuffer;
  readonly tasks: ClientStart | undefined;
}

/** From the main thread to a handler. `lease` names a session, and `push` a push that awaits its PUSH_ANSWER. */
export type ToHandler =
  | { kind: 'OPEN'; lease: number; id: string; metadata: unknown }
  /** A FRAME is a step whose id the module's `identify` finds. */
  | { kind: 'STEP' | 'FRAME'; lease: number; stepId: StepId | undefined; payload: Payload }
  | { kind: 'INTERRUPT' | 'TOUCH'; lease: number }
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
  /** The session's step queue has room again. */
  | { kind: 'STEP_ROOM'; lease: number }
  /** The reply queue is full, so the handler waits for the reader. */
  | { kind: 'STALLED'; lease: number }
  /** Exactly one for each OPEN. After it, the handler never touches that lease's slot. */
  | { kind: 'ENDED'; lease: number; ending: PackedEnding; clean: boolean }
  /** An index into PUSH_OUTCOMES, or why `identify` refused the frame. */
  | { kind: 'PUSH_ANSWER'; push: number; outcome: number | PackedError }
  | { kind: 'WARNING'; warning: PackedError }
  /** The handler asks to be drained and replaced. */
  | { kind: 'REPLACE'; why: string };
