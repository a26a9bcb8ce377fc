// Python learns only an error's text, so the code, the status and the time to wait are written into it.
import { isErrorCode, SepalError, toSepalError } from '../../errors.js';

const MAX_MESSAGE_LENGTH = 2_000;
const HEAD = /^([A-Z_]{1,64}) \(([45]\d\d)(?:, retry after (\d{1,9}) ms)?\): /;

/** One bounded line: no stack frames, and nothing that a terminal would obey. */
function plain(message: string): string {
  const [text] = message.slice(0, MAX_MESSAGE_LENGTH).split(/\n[ \t]+at /, 1);
  return text!.replaceAll(/\p{Cc}+/gu, ' ');
}

/** For example `TOO_MANY_SESSIONS (429, retry after 250 ms): The node is full`. */
export function formatError(thrown: unknown): string {
  const { code, status, retryAfterMs = NaN, message } = toSepalError(thrown, 'HANDLER_FAILED');
  const wait = retryAfterMs >= 0 ? `, retry after ${Math.min(Math.ceil(retryAfterMs), 999_999_999)} ms` : '';
  return `${code} (${status}${wait}): ${plain(message)}`;
}

export function parseError(text: string): SepalError {
  const [head = '', code, status, retryAfterMs] = HEAD.exec(text) ?? [];
  if (!isErrorCode(code)) {
    return new SepalError(
      'PEER_ERROR',
      text ? `The peer failed: ${plain(text)}` : 'The peer failed and gave no reason',
    );
  }
  return new SepalError(code, plain(text.slice(head.length)), {
    status: Number(status),
    retryAfterMs: retryAfterMs === undefined ? undefined : Number(retryAfterMs),
  });
}
