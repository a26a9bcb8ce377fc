export { type ErrorCode, SepalError } from './errors.js';
export type { PushOutcome, StepId } from './pool/mesh/events.js';
export type { PoolOptions } from './pool/options.js';
export { HandlerPool, type PoolHealth } from './pool/caller/pool.js';
export type { PoolStats } from './pool/caller/stats.js';
export type {
  AttachOptions,
  Bytes,
  FrameIdentity,
  Handler,
  HandlerSession,
  OpenOptions,
  SendOptions,
  Session,
  Step,
  ValueHandler,
} from './pool/types.js';
export type {
  CancelResult,
  PredictContext,
  PredictTask,
  ProcessorOptions,
  ProcessorSample,
  ProcessorSession,
  ReserveOptions,
  RunOptions,
  TaskProfile,
} from './compute/types.js';
export type { BroadcastAnswer } from './threads/broadcast.js';
export type { ThreadInfo } from './threads/thread.js';
