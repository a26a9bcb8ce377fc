// What a session's failure says of the request, and of the node.
import type { ErrorCode, SepalError } from '../../errors.js';

/** The request itself is wrong, so no other node would take it. */
const HOPELESS = new Set<ErrorCode>(['BAD_MESSAGE', 'INVALID_ARGUMENT', 'SESSION_FULL', 'UNSUPPORTED_TENSOR']);
/** Others hold the node's room for now. */
const FULL = new Set<ErrorCode>(['BUDGET_FULL', 'TOO_MANY_SESSIONS', 'PEER_LIMIT']);
const BLAMELESS = new Set<ErrorCode>([
  ...HOPELESS,
  ...FULL,
  'NODE_DRAINING',
  'BLOCKS_NOT_SERVED',
  'IDLE_TIMEOUT',
  'BUDGET_EXCEEDED',
  'REPLAY_NEEDED',
]);

export const isHopeless = ({ code }: SepalError): boolean => HOPELESS.has(code);
export const isBlameless = ({ code }: SepalError): boolean => BLAMELESS.has(code);
export const isBusy = ({ status }: SepalError): boolean => status === 429;
/** The node gave NaN, and would again for this sequence. */
export const isFaulty = ({ code }: SepalError): boolean => code === 'BAD_OUTPUT';

export const logLevelOf = (error: SepalError): 'warn' | 'info' | 'debug' =>
  isFaulty(error) ? 'warn' : FULL.has(error.code) ? 'debug' : 'info';
