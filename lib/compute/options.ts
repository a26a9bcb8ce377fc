import { isArrayBuffer } from 'node:util/types';
import { checkSignal } from '../async.js';
import { invalid } from '../errors.js';
import { checkOptions, LARGEST_MS, MAX_ID_LENGTH, MB, type Ranges, resolveLimits } from '../limits.js';
import type { ProcessorLimits, ProcessorOptions, ReserveOptions, RunOptions } from './types.js';

const DEFAULTS: ProcessorLimits = {
  count: 1,
  concurrency: 1,
  maxBatchSize: 32,
  maxBatchCost: Infinity,
  maxSliceCost: Infinity,
  batchDelayMs: 0,
  regroupPercent: 0,
  maxQueuedTasks: 1024,
  maxQueuedBytes: 16 * MB,
  maxWaitMs: 30_000,
  agingMs: 5_000,
  taskTimeoutMs: Infinity,
  maxStreamParts: 64,
  budgetBytes: Infinity,
  reserveTimeoutMs: 10_000,
  maxHeapMb: Infinity,
  recycleAboveBytes: Infinity,
  drainTimeoutMs: 30_000,
  hookTimeoutMs: 10_000,
};

const RANGES: Ranges<ProcessorLimits> = {
  count: [1, 256],
  concurrency: [1, 1024],
  maxBatchSize: [1, 4096],
  batchDelayMs: [0, 60_000],
  regroupPercent: [0, 100],
  // Choosing a batch may look at every waiting task.
  maxQueuedTasks: [1, 65_536],
  maxQueuedBytes: [1, 1024 * MB],
  maxWaitMs: [0, Infinity],
  maxStreamParts: [1, 65_536],
  reserveTimeoutMs: [0, LARGEST_MS],
};

const RUN_OPTIONS = ['priority', 'cost', 'id', 'signal', 'timeoutMs', 'onProfile', 'transfer'];
const RESERVE_OPTIONS = ['timeoutMs', 'signal'];
const HOOKS = ['beforeStart', 'beforeTerminate', 'afterExit'] as const;

function checkFunction(name: string, value: unknown): void {
  if (value !== undefined && typeof value !== 'function') throw invalid(name, 'a function', value);
}

function checkObject(name: string, value: unknown): void {
  if (typeof value !== 'object' || value === null) throw invalid(name, 'an object', value);
}

export function checkAmount(name: string, value: unknown, max = Number.MAX_SAFE_INTEGER): void {
  if (typeof value !== 'number' || !(value >= 0 && value <= max)) throw invalid(name, `from 0 to ${max}`, value);
}

export function checkTaskId(id: unknown): void {
  if (typeof id === 'string' && id.length <= MAX_ID_LENGTH) return;
  throw invalid("A task's id", `a string of at most ${MAX_ID_LENGTH} characters`, id);
}

export function processorLimits(options: ProcessorOptions): ProcessorLimits {
  checkObject('processor', options);
  for (const hook of HOOKS) checkFunction(`processor.${hook}`, Reflect.get(options, hook));
  if (![undefined, 'thread', 'process'].includes(options.isolation)) {
    throw invalid('processor.isolation', "'thread' or 'process'", options.isolation);
  }
  const limits = resolveLimits(options, DEFAULTS, ['module', 'data', 'isolation', ...HOOKS], RANGES);
  if (limits.maxSliceCost !== Infinity && limits.maxSliceCost >= limits.maxBatchCost) {
    throw invalid('maxSliceCost', `below maxBatchCost (${limits.maxBatchCost})`, limits.maxSliceCost);
  }
  return limits;
}

/** Returns what it checked, because a getter may answer differently the next time. */
export function checkRunOptions(options: RunOptions): RunOptions {
  checkOptions(options, RUN_OPTIONS);
  const { priority, cost, id, signal, timeoutMs, onProfile, transfer } = options;
  if (priority !== undefined && !(Number.isFinite(priority) && priority >= 0)) {
    throw invalid('priority', 'a finite number that is not negative', priority);
  }
  if (cost !== undefined) checkAmount('cost', cost);
  if (id !== undefined) checkTaskId(id);
  if (timeoutMs !== undefined && !(typeof timeoutMs === 'number' && timeoutMs > 0)) {
    throw invalid('timeoutMs', 'a number above 0', timeoutMs);
  }
  checkSignal(signal);
  checkFunction('onProfile', onProfile);
  if (transfer !== undefined && !(Array.isArray(transfer) && transfer.every(isArrayBuffer))) {
    throw invalid('transfer', 'a list of ArrayBuffers', transfer);
  }
  return { priority, cost, id, signal, timeoutMs, onProfile, transfer: transfer && [...new Set(transfer)] };
}

export function checkReservation(bytes: number, options: ReserveOptions): ReserveOptions {
  if (!Number.isSafeInteger(bytes) || bytes < 0) throw invalid('bytes', 'an integer that is not negative', bytes);
  checkOptions(options, RESERVE_OPTIONS);
  const { timeoutMs, signal } = options;
  if (timeoutMs !== undefined) checkAmount('timeoutMs', timeoutMs, LARGEST_MS);
  checkSignal(signal);
  return { timeoutMs, signal };
}
