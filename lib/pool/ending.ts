import { type ErrorCode, SepalError } from '../errors.js';
import { type PackedError, packError, unpackError } from '../threads/clone.js';

const END_TEXTS = {
  SESSION_CLOSED: 'was closed',
  HANDLER_RETURNED: 'ended because its handler returned',
  SESSION_ABORTED: 'was aborted',
  READER_LEFT: 'was aborted because its reader left the loop',
  IDLE_TIMEOUT: 'was idle for longer than idleTimeoutMs',
  LIFETIME_EXCEEDED: 'was open for longer than lifetimeMs',
  CLOSE_TIMEOUT: 'was closed, and then its handler made no progress for closeGraceMs',
  POOL_CLOSED: 'ended because the pool closed',
  THREAD_REPLACED: 'did not finish within drainTimeoutMs while its handler was being replaced',
} satisfies { [Code in ErrorCode]?: string };

export type EndCode = keyof typeof END_TEXTS;

/** Why a session ended. An ordinary end is only a code until somebody asks, because errors are slow to make. */
export type Ending = EndCode | SepalError;

export type PackedEnding = EndCode | PackedError;

export const codeOf = (ending: Ending): ErrorCode => (typeof ending === 'string' ? ending : ending.code);

export const errorOf = (ending: Ending, id: string): SepalError =>
  typeof ending === 'string' ? new SepalError(ending, `Session "${id}" ${END_TEXTS[ending]}`) : ending;

export const packEnding = (ending: Ending): PackedEnding => (typeof ending === 'string' ? ending : packError(ending));

export const unpackEnding = (packed: PackedEnding): Ending =>
  typeof packed === 'string' ? packed : unpackError(packed);

export const idTaken = (id: string): SepalError => new SepalError('SESSION_EXISTS', `Session "${id}" is already open`);
