import type { PushOutcome, StepId } from './mesh/events.js';
import type { ReserveOptions, RunOptions } from '../compute/types.js';

/** Stands for the default kind of message, which is sent as a Uint8Array or a string, and read as a Uint8Array. */
export interface Bytes {
  readonly 'sepal.messages': 'bytes';
}

/** What is given to send a message of this type. */
export type Sent<Message> = unknown extends Message
  ? Message
  : [Message] extends [Bytes]
    ? Uint8Array | string
    : Message;

/** What its receiver gets. */
export type Read<Message> = unknown extends Message ? Message : [Message] extends [Bytes] ? Uint8Array : Message;

export interface SendOptions {
  /** A step with an id runs once, even if it is both sent and pushed. */
  stepId?: StepId | undefined;
  /** Detach the payload's buffer in place of copying it. Only bytes in a view of a whole buffer are detached. */
  transfer?: boolean | undefined;
}

export interface OpenOptions<Metadata = unknown> {
  /** Up to 1,024 characters. A random UUID by default. */
  id?: string | undefined;
  /** Any value that can be cloned. */
  metadata?: Metadata;
  /** Aborts the session. With `keepMs`, it only detaches this reader. */
  signal?: AbortSignal | undefined;
  /**
   * The session outlives its readers for this long, and keeps its last replies for `pool.attach`. They can still be
   * read for this long after a close, a failure of the handler or a time limit, but not after an abort or the loss of
   * the thread. `close()` and `abort()` end the session for all readers.
   */
  keepMs?: number | undefined;
}

/** The options may be left out only if the metadata may. */
export type OpenArguments<Metadata> = undefined extends Metadata
  ? [options?: OpenOptions<Metadata>]
  : [options: OpenOptions<Metadata> & { metadata: Metadata }];

export interface AttachOptions {
  /**
   * The number of the last reply that this reader has, counted from 1. The default of 0 asks for every reply, and 'now'
   * for only new ones.
   */
  after?: number | 'now' | undefined;
  /** Detaches this reader. */
  signal?: AbortSignal | undefined;
}

/**
 * The caller's end of a session. Iterate it for the replies, in one loop at a time. If the session fails, the loop
 * throws after the replies that came before. Leaving the loop aborts the session, or with `keepMs` detaches this
 * reader.
 *
 * `await using` closes the session, and aborts it if its handler waits for replies to be read or still runs after
 * `closeGraceMs`. With `keepMs` it only detaches this reader.
 */
export interface Session<In = Bytes, Out = Bytes> extends AsyncIterable<Read<Out>>, AsyncDisposable {
  readonly id: string;
  readonly handlerIndex: number;
  /** Steps, sent or pushed, that its handler has not taken yet. */
  readonly queuedSteps: number;
  /** The number of the last reply that this object's loop has read, counted from 1. */
  readonly lastReply: number;
  /**
   * Waits while the session's queue is full. Sends keep their order, awaited or not. Where messages are bytes, a string
   * is sent as UTF-8. After the session's end, it rejects with the code of that end.
   */
  send(payload: Sent<In>, options?: SendOptions): Promise<void>;
  /**
   * Sends a step, and resolves to the first reply that is yielded during it, or rejects with NO_REPLY. Later replies go
   * to the loop, and a full queue of them holds up answers too. With `keepMs`, the loop gets the first one as well.
   */
  ask(payload: Sent<In>, options?: SendOptions): Promise<Read<Out>>;
  /**
   * As `send`, and the module's `identify` finds the step id on the handler's thread. If that throws, the session ends.
   */
  sendFrame(frame: Read<In>, options?: Pick<SendOptions, 'transfer'>): Promise<void>;
  /** Fires the signal of the running step, or else of the next queued one. The session stays open. */
  interrupt(): void;
  /** Restarts its `idleTimeoutMs`, as a step would. */
  touch(): void;
  /** Ends the input. Resolves when the handler has finished, or can go no further until replies are read. */
  close(): Promise<void>;
  /** Ends the session now, and discards both of its queues. */
  abort(reason?: unknown): void;
}

/** A step runs from when the handler's loop takes it until the loop asks for the next. */
export interface Step<In = Bytes> {
  /** The handler may keep or change it: nothing else uses it, or its buffer. */
  readonly payload: Read<In>;
  readonly id: StepId | undefined;
  /** True if the step came by `push`, and false if by `send`. */
  readonly pushed: boolean;
  /** Fires if the step is interrupted, or the session ends, while the step runs. */
  readonly signal: AbortSignal;
}

/** `Predict` is the type of a processor module's default export. */
type TaskInput<Predict> = Predict extends (inputs: (infer Input)[], context: never) => unknown ? Input : unknown;

type Run<Predict> = [Predict] extends [(inputs: never, context: never) => infer Outputs]
  ? (
      input: TaskInput<Predict>,
      options?: RunOptions,
    ) => Promise<Awaited<Outputs> extends readonly (infer Output)[] ? Output : never>
  : <Output = unknown>(input: unknown, options?: RunOptions) => Promise<Output>;

/**
 * The handler's end of a session. Iterate it for the steps. After a close, the loop ends when the queued steps have
 * run. After an abort or a time limit, it throws.
 */
export interface HandlerSession<
  Metadata = unknown,
  In = Bytes,
  State = unknown,
  Predict = unknown,
> extends AsyncIterable<Step<In>> {
  readonly id: string;
  readonly metadata: Metadata;
  readonly handlerIndex: number;
  /**
   * Fires when the session ends or moves. Its reason is a SepalError whose code says how. After a close it fires only
   * once the handler has returned, so in a `finally` a signal that has not fired means a clean end or the handler's own
   * throw.
   */
  readonly signal: AbortSignal;
  /**
   * Undefined at first. If the module exports `movable`, a clone goes with the session to another thread, once the
   * handler has returned and its pushes and tasks are answered. Queues, step ids, claimed ids, kept replies and state
   * on a processor go too. If it cannot be cloned or is over `maxPayloadBytes`, the pool warns with CANNOT_MOVE and
   * calls the handler again on the old thread, where it has `drainTimeoutMs` to finish.
   */
  state: State | undefined;
  /**
   * True once this call of the handler must return for a move. The handler will be called again, even if the session
   * ends on the way, unless no thread is left to take it.
   */
  readonly moving: boolean;
  /** True if this is not the handler's first call for this session. */
  readonly resumed: boolean;
  push(sessionId: string, payload: Sent<In>, options?: SendOptions): Promise<PushOutcome>;
  /**
   * Takes pushes for one more id, until the session ends. A session may have 16 ids. Throws SESSION_EXISTS if the id is
   * known to be taken. If two threads claim it at once, the later claim's session ends with that error.
   */
  claim(id: string): void;
  run: Run<Predict>;
  /**
   * As `run`, and gives the parts that the task emits. The first read submits the task, and leaving the loop cancels
   * it. A failure is thrown after the parts before it. The task's output is the iterator's return value.
   */
  stream<Part = unknown>(input: TaskInput<Predict>, options?: RunOptions): AsyncIterable<Part>;
  /**
   * Reserves this many more bytes of one processor's budget, and keeps the session's tasks on that processor.
   * Reservations are served in order, each by its own handler thread, so one that is blocked holds up those behind it.
   * The bytes come back when the session has ended and `release` has returned, or after the processor's `afterExit`. A
   * session that `predict` never saw gets no `release`, and keeps its reservation through a processor's death.
   */
  reserve(bytes: number, options?: ReserveOptions): Promise<void>;
}

/** The default export of a handler module. */
export type Handler<Metadata = unknown> = (session: HandlerSession<Metadata>) => AsyncIterable<Uint8Array | string>;

/** The same, for a `HandlerPool<In, Out, Metadata>` with `messages: 'values'`. */
export type ValueHandler<In, Out, Metadata = unknown, State = unknown, Predict = unknown> = (
  session: HandlerSession<Metadata, In, State, Predict>,
) => AsyncIterable<Out>;

/** What a handler module's `identify` finds in a frame. Only a pushed frame needs `sessionId`. */
export interface FrameIdentity {
  sessionId?: string | undefined;
  stepId?: StepId | undefined;
}
