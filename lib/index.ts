export { type ErrorCode, SepalError } from './errors.js';
export type { PushOutcome, StepId } from './mesh/events.js';
export type { PoolLimits, PoolOptions } from './pool/options.js';
export { HandlerPool, type PoolEvents, type PoolHealth } from './pool/pool.js';
export type { Gauges, PoolStats } from './pool/stats.js';
export type { FrameIdentity, Handler, HandlerSession, OpenOptions, SendOptions, Session, Step } from './pool/types.js';
export type {
  CancelResult,
  PredictContext,
  PredictTask,
  ProcessorHooks,
  ProcessorLimits,
  ProcessorOptions,
  ProcessorSample,
  ProcessorSession,
  ReserveOptions,
  RunOptions,
  SchedulerStats,
  TaskOutcome,
  TaskProfile,
} from './scheduler/types.js';
export type { ThreadHealth } from './threads/supervisor.js';
export type { ThreadInfo } from './threads/thread.js';
