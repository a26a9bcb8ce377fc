export { type ErrorCode, SepalError } from './errors.js';
export type { PushOutcome, StepId } from './mesh/events.js';
export type { PoolOptions } from './pool/options.js';
export { HandlerPool, type PoolHealth } from './pool/pool.js';
export type { PoolStats } from './pool/stats.js';
export type { FrameIdentity, Handler, HandlerSession, OpenOptions, SendOptions, Session, Step } from './pool/types.js';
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
} from './scheduler/types.js';
export type { ThreadInfo } from './threads/thread.js';
