import { type ErrorCode, fieldOf, messageOf, SepalError, statusOf, toSepalError } from '../errors.js';
import { type PackedError, unpackError } from '../threads/clone.js';

/** An error that Sepal decides on, as plain data that any thread can read. */
export interface PlainFailure {
  readonly code: ErrorCode;
  readonly message: string;
  readonly status?: number | undefined;
  readonly retryAfterMs?: number | undefined;
  readonly cause?: PackedError | undefined;
}

export type Failure = PlainFailure | PackedError;

export const WAS_CANCELLED: PlainFailure = { code: 'TASK_CANCELLED', message: 'The task was cancelled' };

export const timedOut = (limitMs: number): PlainFailure => ({
  code: 'TASK_TIMEOUT',
  message: `The task ran past its time limit of ${limitMs} ms`,
});

/** `cause` is used where the failure has none of its own. */
export function toError(failure: Failure, cause?: unknown): SepalError {
  if ('fields' in failure) return unpackError(failure);
  const { code, message, status, retryAfterMs } = failure;
  return new SepalError(code, message, {
    status,
    retryAfterMs,
    cause: failure.cause ? unpackError(failure.cause) : cause,
  });
}

const MEMORY_CODES = new Set<unknown>(['ENOMEM', 'ERR_MEMORY_ALLOCATION_FAILED', 'ERR_WORKER_OUT_OF_MEMORY']);
// Node 20 reports an allocation past its largest buffer as an invalid length.
const MEMORY_MESSAGE =
  /out of memory|\bOOM\b|allocation failed|(failed to|cannot) allocate|bad_alloc|invalid typed array length: \d/i;

/** What a caller gets for something that a processor threw, or gave to `fail`. */
export function classify(thrown: unknown): SepalError {
  const outOfMemory =
    statusOf(thrown) === undefined &&
    (MEMORY_CODES.has(fieldOf(thrown, 'code')) || MEMORY_MESSAGE.test(messageOf(thrown)));
  return toSepalError(thrown, outOfMemory ? 'OUT_OF_MEMORY' : 'TASK_FAILED');
}
