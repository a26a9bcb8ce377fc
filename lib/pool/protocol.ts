import type { StepId } from './mesh/events.js';
import type { SchedulerEnd } from '../compute/handler/client.js';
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
  readonly tally: SharedArrayBuffer;
  readonly scheduler: SchedulerEnd | undefined;
}

export enum ToHandler {
  OPEN,
  STEP,
  FRAME,
  INTERRUPT,
  TOUCH,
  REPLY_ROOM,
  CLOSE,
  ABORT,
  PUSH,
  PUSH_FRAME,
  CONNECT,
}

export enum ToMain {
  OPENED,
  REPLY,
  STEP_ROOM,
  /** The handler waits for the reader. */
  STALLED,
  /** Exactly one for each OPEN. After it, the handler never touches that lease's slot. */
  ENDED,
  PUSH_ANSWER,
  WARNING,
  REPLACE,
}

type _ = undefined;

export type HandlerMessage =
  | [kind: ToHandler.OPEN, lease: number, id: string, metadata: unknown, _]
  | [kind: ToHandler.STEP | ToHandler.FRAME, lease: number, stepId: StepId | _, _, payload: Payload]
  | [kind: ToHandler.INTERRUPT | ToHandler.TOUCH | ToHandler.REPLY_ROOM, lease: number, _, _, _]
  | [kind: ToHandler.CLOSE, lease: number, why: EndCode, stepsFollow: boolean, _]
  | [kind: ToHandler.ABORT, lease: number, _, ending: PackedEnding, _]
  | [kind: ToHandler.PUSH, push: number, stepId: StepId | _, leaseOrId: number | string, payload: Payload]
  | [kind: ToHandler.PUSH_FRAME, push: number, _, _, frame: Payload]
  | [kind: ToHandler.CONNECT, _, _, peer: LinkEnd, _];

export type MainMessage =
  | [kind: ToMain.OPENED | ToMain.STEP_ROOM | ToMain.STALLED, lease: number, _, _, _]
  | [kind: ToMain.REPLY, lease: number, _, _, payload: Payload]
  | [kind: ToMain.ENDED, lease: number, clean: boolean, ending: PackedEnding, _]
  | [kind: ToMain.PUSH_ANSWER, push: number, _, outcome: number | PackedError, _]
  | [kind: ToMain.WARNING, _, _, warning: PackedError, _]
  | [kind: ToMain.REPLACE, why: string, _, _, _];
