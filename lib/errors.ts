import { inspect } from 'node:util';
import { isBigIntObject, isMap, isProxy, isSet, isStringObject } from 'node:util/types';

/** Each code's usual HTTP status. docs/errors.md says what each one means. */
const STATUS = {
  // Calls
  INVALID_ARGUMENT: 400,
  PAYLOAD_TOO_LARGE: 413,
  TOO_MANY_SENDS: 429,
  TOO_MANY_SESSIONS: 429,
  SESSION_EXISTS: 409,
  NO_HANDLER: 503,
  NO_PROCESSOR: 501,
  NO_REPLY: 502,
  // Readers
  ALREADY_READING: 409,
  SESSION_NOT_FOUND: 404,
  REPLIES_GONE: 410,
  READER_BEHIND: 410,
  TOO_MANY_READERS: 429,
  // Moves
  SESSION_MOVED: 503,
  CANNOT_MOVE: 500,
  // Ends of a session
  SESSION_CLOSED: 410,
  HANDLER_RETURNED: 410,
  SESSION_ABORTED: 499,
  READER_LEFT: 499,
  STEP_INTERRUPTED: 499,
  IDLE_TIMEOUT: 408,
  LIFETIME_EXCEEDED: 408,
  CLOSE_TIMEOUT: 504,
  HANDLER_FAILED: 500,
  POOL_CLOSED: 503,
  // Tasks
  OVERLOADED: 429,
  QUEUE_FULL: 429,
  TASK_EXISTS: 409,
  TASK_CANCELLED: 499,
  TASK_TIMEOUT: 504,
  TASK_FAILED: 503,
  BAD_OUTPUT: 503,
  BUDGET_FULL: 429,
  BUDGET_EXCEEDED: 413,
  PROCESSOR_DIED: 503,
  STATE_LOST: 503,
  // Running a model
  CONTEXT_EXCEEDED: 400,
  CANNOT_REWIND: 409,
  ENGINE_UNAVAILABLE: 501,
  // Threads
  START_FAILED: 500,
  THREAD_DIED: 503,
  THREAD_FROZEN: 503,
  THREAD_REPLACED: 503,
  OUT_OF_MEMORY: 507,
  // Checkpoints
  MODEL_NOT_FOUND: 404,
  UNSUPPORTED_MODEL: 501,
  BAD_CHECKPOINT: 500,
  HUB_UNREACHABLE: 503,
  HUB_DENIED: 403,
  CACHE_FAILED: 500,
  FETCH_ABORTED: 499,
  // Peers
  BAD_MESSAGE: 400,
  UNSUPPORTED_TENSOR: 415,
  UNSUPPORTED_PROTOCOL: 501,
  LISTEN_FAILED: 500,
  PEER_UNREACHABLE: 503,
  PEER_LOST: 503,
  PEER_TIMEOUT: 504,
  PEER_ERROR: 502,
  STREAM_CLOSED: 410,
  CALL_ABORTED: 499,
  // Swarms
  BLOCKS_NOT_SERVED: 404,
  BLOCKS_MISSING: 503,
  MODEL_MISMATCH: 409,
  VERSION_MISMATCH: 426,
  PUSH_REFUSED: 403,
  PUSH_MISMATCH: 502,
  PEER_LIMIT: 429,
  NODE_DRAINING: 503,
  SESSION_FULL: 400,
  REPLAY_NEEDED: 503,
  // The gateway
  BAD_API_KEY: 401,
  FOREIGN_ORIGIN: 403,
  NOT_FOUND: 404,
  UNSUPPORTED_FIELD: 400,
  QUEUE_TIMEOUT: 429,
  GATEWAY_CLOSED: 503,
  GATEWAY_FAILED: 500,
  // The soak
  REQUEST_FAILED: 502,
  BAD_SNAPSHOT: 400,
  SNAPSHOT_TOO_LARGE: 413,
  BLAME_FAILED: 500,
  // Warnings
  ZOMBIE_SESSION: 500,
  UNKNOWN_EVENT: 500,
  HOOK_FAILED: 500,
  THREAD_SET_ASIDE: 500,
} as const;

export type ErrorCode = keyof typeof STATUS;

interface SepalErrorOptions {
  cause?: unknown;
  /** In place of the code's usual status. */
  status?: number | undefined;
  retryAfterMs?: number | undefined;
}

export class SepalError extends Error {
  override readonly name = 'SepalError';
  readonly code: ErrorCode;
  readonly status: number;
  /** On a refusal: when another try is likely to be admitted. */
  declare readonly retryAfterMs?: number;

  constructor(code: ErrorCode, message: string, options: SepalErrorOptions = {}) {
    super(message, options.cause === undefined ? undefined : { cause: options.cause });
    this.code = code;
    this.status = options.status ?? STATUS[code];
    if (options.retryAfterMs !== undefined) this.retryAfterMs = options.retryAfterMs;
  }
}

export const isErrorCode = (code: unknown): code is ErrorCode =>
  typeof code === 'string' && Object.hasOwn(STATUS, code);

// Anything can be thrown, and reading it can run a getter or a proxy's trap. None of these readers throws.

const MAX_TEXT = 1024 * 1024;
const MAX_SHOWN = 1024;
const SHOWN_ITEMS = 5;

/** A text near the longest that V8 allows would make the message that quotes it throw. */
export const clip = (text: string, max = MAX_TEXT): string => (text.length > max ? `${text.slice(0, max)}…` : text);

export function fieldOf(thrown: unknown, key: string): unknown {
  try {
    return (thrown as Record<string, unknown> | undefined)?.[key];
  } catch {
    return undefined;
  }
}

/** As `fieldOf`, and runs no getter. */
export function ownValue(object: object, key: string): unknown {
  try {
    return Object.getOwnPropertyDescriptor(object, key)?.value;
  } catch {
    return undefined;
  }
}

export function isSepalError(thrown: unknown): thrown is SepalError {
  try {
    return thrown instanceof SepalError && !isProxy(thrown) && isErrorCode(ownValue(thrown, 'code'));
  } catch {
    return false;
  }
}

/** `inspect` writes every digit of a BigInt, and lists every field of a value and of its members: for seconds. */
function isSlowToShow(value: unknown, isMember = false): boolean {
  if (typeof value === 'bigint') return BigInt.asIntN(4 * MAX_SHOWN, value) !== value;
  if (typeof value !== 'object' || value === null || isProxy(value) || ArrayBuffer.isView(value)) return false;
  if (isBigIntObject(value)) return isSlowToShow(BigInt.prototype.valueOf.call(value));
  if (isStringObject(value)) return value.length > MAX_SHOWN;
  const keys = Array.isArray(value)
    ? Object.keys(Array.from({ length: SHOWN_ITEMS }))
    : Object.getOwnPropertyNames(value);
  if (keys.length > MAX_SHOWN) return true;
  if (isMember) return false;
  const members = keys.map((key) => ownValue(value, key));
  if (isMap(value) || isSet(value)) {
    for (const entry of value.entries()) if (members.push(...entry) >= keys.length + 2 * SHOWN_ITEMS) break;
  }
  return members.some((member) => isSlowToShow(member, true));
}

/** A short, safe rendering of any value, for messages. */
export function show(value: unknown): string {
  try {
    if (isSlowToShow(value)) return `a large ${typeof value}`;
    const options = { depth: 0, maxStringLength: 80, maxArrayLength: SHOWN_ITEMS, breakLength: Infinity };
    return clip(inspect(value, options), MAX_SHOWN);
  } catch {
    return `an unreadable ${typeof value}`;
  }
}

export function messageOf(thrown: unknown): string {
  const message = typeof thrown === 'string' ? thrown : fieldOf(thrown, 'message');
  return typeof message === 'string' ? clip(message) : show(thrown);
}

/** The HTTP error status that a thrown value carries, if any. */
export function statusOf(thrown: unknown): number | undefined {
  const status = fieldOf(thrown, 'status') as number;
  return Number.isInteger(status) && status >= 400 && status <= 599 ? status : undefined;
}

/** A SepalError stays as it is. Anything else becomes the cause of one, and keeps its own message and status. */
export function toSepalError(thrown: unknown, code: ErrorCode): SepalError {
  if (isSepalError(thrown)) return thrown;
  return new SepalError(code, messageOf(thrown), { cause: thrown, status: statusOf(thrown) });
}

export const invalid = (name: string, expected: string, value: unknown): SepalError =>
  new SepalError('INVALID_ARGUMENT', `${name} must be ${expected}, not ${show(value)}`);

/** For an error whose stack would tell nobody anything. Taking the stack is most of what an error costs. */
export function withoutStack<Made>(make: () => Made): Made {
  const { stackTraceLimit } = Error;
  Reflect.set(Error, 'stackTraceLimit', 0); // It does not throw where `Error` is frozen.
  try {
    return make();
  } finally {
    Reflect.set(Error, 'stackTraceLimit', stackTraceLimit);
  }
}
