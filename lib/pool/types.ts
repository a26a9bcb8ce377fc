import type { PushOutcome, StepId } from './mesh/events.js';
import type { ReserveOptions, RunOptions } from '../compute/types.js';

export interface SendOptions {
  /** A step with an id runs once, even if it is both sent and pushed. */
  stepId?: StepId | undefined;
  /** Detach the payload's buffer in place of copying it. Only a view of a whole buffer is detached. */
  transfer?: boolean | undefined;
}

export interface OpenOptions {
  /** A random UUID by default. */
  id?: string | undefined;
  /** Any value that can be cloned. */
  metadata?: unknown;
  /** Aborts the session. */
  signal?: AbortSignal | undefined;
}

/** The caller's end of a session. Iterate it for the replies; leaving the loop aborts the session. */
export interface Session extends AsyncIterable<Uint8Array>, AsyncDisposable {
  readonly id: string;
  readonly handlerIndex: number;
  /** Steps, sent or pushed, that its handler has not taken yet. */
  readonly queuedSteps: number;
  /** Waits while the session's queue is full. A string is sent as UTF-8. */
  send(payload: Uint8Array | string, options?: SendOptions): Promise<void>;
  /** As `send`, and the handler module's `identify` finds the step id on the handler's thread. */
  sendFrame(frame: Uint8Array, options?: Pick<SendOptions, 'transfer'>): Promise<void>;
  /** Fires the signal of the running step, or else of the next queued one. The session stays open. */
  interrupt(): void;
  /** Restarts its `idleTimeoutMs`, as a step would. */
  touch(): void;
  /** Ends the input. Resolves when the handler has finished, or can go no further until replies are read. */
  close(): Promise<void>;
  /** Ends the session now, and discards both of its queues. */
  abort(reason?: unknown): void;
}

export interface Step {
  /** The handler may keep or change it: nothing else uses its buffer. */
  readonly payload: Uint8Array;
  readonly id: StepId | undefined;
  /** True if the step came by `push`, and false if by `send`. */
  readonly pushed: boolean;
  /** Fires if the step is interrupted, or the session ends, while the step runs. */
  readonly signal: AbortSignal;
}

/** The owner's end of a session. Iterate it for the steps. */
export interface HandlerSession<Metadata = unknown> extends AsyncIterable<Step> {
  readonly id: string;
  readonly metadata: Metadata;
  readonly handlerIndex: number;
  /** Fires when the session ends. Its reason is a SepalError whose code says how. */
  readonly signal: AbortSignal;
  push(sessionId: string, payload: Uint8Array | string, options?: SendOptions): Promise<PushOutcome>;
  /** Takes pushes for one more id, until the session ends. Throws if the id is taken. */
  claim(id: string): void;
  run<Output = unknown>(input: unknown, options?: RunOptions): Promise<Output>;
  stream<Part = unknown>(input: unknown, options?: RunOptions): AsyncIterable<Part>;
  /** Reserves this many more bytes of the processor's budget. They come back when the session ends. */
  reserve(bytes: number, options?: ReserveOptions): Promise<void>;
}

/** The default export of a handler module. */
export type Handler<Metadata = unknown> = (session: HandlerSession<Metadata>) => AsyncIterable<Uint8Array | string>;

/** What a handler module's `identify` finds in a frame. Only a pushed frame needs `sessionId`. */
export interface FrameIdentity {
  sessionId?: string | undefined;
  stepId?: StepId | undefined;
}
