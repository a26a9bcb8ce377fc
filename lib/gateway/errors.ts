// Errors in OpenAI's shape.
import { type ErrorCode, SepalError } from '../errors.js';

/** A refusal that one field of the body caused. */
export class FieldError extends SepalError {
  constructor(
    code: ErrorCode,
    readonly param: string,
    message: string,
  ) {
    super(code, message);
  }
}

interface ErrorBody {
  error: { message: string; type: string; param: string | null; code: string };
}

/** Clients shorten their history when they see OpenAI's code for this, which also cures a prompt past a node's budget. */
const TOO_LONG = new Set<ErrorCode>(['CONTEXT_EXCEEDED', 'BUDGET_EXCEEDED']);

export const httpStatus = ({ code, status }: SepalError): number => (TOO_LONG.has(code) ? 400 : status);

export function errorBody(error: SepalError): ErrorBody {
  const status = httpStatus(error);
  const code = error.code === 'BAD_API_KEY' ? 'invalid_api_key' : error.code.toLowerCase();
  return {
    error: {
      message: error.message,
      type: status >= 500 ? 'server_error' : status === 429 ? 'rate_limit_error' : 'invalid_request_error',
      param: error instanceof FieldError ? error.param : null,
      code: TOO_LONG.has(error.code) ? 'context_length_exceeded' : code,
    },
  };
}

export const notJson = (): SepalError =>
  new SepalError('INVALID_ARGUMENT', 'The body must be JSON, sent with "Content-Type: application/json"');

export const tooLarge = (maxBytes: number): SepalError =>
  new SepalError('PAYLOAD_TOO_LARGE', `The body has more than ${maxBytes} bytes`);

/** Anything that is neither ours nor fastify's verdict on a request is a bug, of which the client learns nothing. */
export function asRefusal(thrown: unknown): SepalError {
  if (thrown instanceof SepalError) return thrown;
  const { statusCode = 500, message } = thrown as { statusCode?: number; message: string };
  if (statusCode === 415) return notJson();
  if (statusCode < 500) return new SepalError('INVALID_ARGUMENT', message);
  return new SepalError('GATEWAY_FAILED', 'The gateway failed. Its log says where', { cause: thrown });
}
