// Calls to the gateway, and their failures in words that say what to do.
import { window } from './window.js';

export interface ErrorFields {
  code?: string;
  message: string;
}

/** Its message is for the reader. */
export class Failure extends Error {}

const BUSY = 'The gateway is busy. Wait a moment, and send it again.';
const ADVICE: Record<string, string> = {
  invalid_api_key: 'Reload the page, and give the API key as the password.',
  context_length_exceeded: 'Shorten the question, or start a new chat.',
  payload_too_large: 'Shorten the question, or start a new chat.',
  blocks_missing: 'Start a node for those blocks, and send it again.',
  gateway_closed: 'Send it again when the gateway is back.',
  // Its message names the flags.
  foreign_origin: '',
  queue_full: BUSY,
  queue_timeout: BUSY,
  overloaded: BUSY,
};

export function failureOf({ code = '', message }: ErrorFields): Failure {
  // That message is for a program, which sends a header.
  const cause = code === 'invalid_api_key' ? 'The API key was not accepted' : message.replace(/\.$/, '');
  return new Failure(`${cause}. ${ADVICE[code] ?? "Try again, and if it goes on, see the gateway's log."}`.trim());
}

/** Rejects with a `Failure`, unless `signal` has fired. With a body, it is a POST. */
export async function call(path: string, signal: AbortSignal, body?: object): Promise<Response> {
  // The document's own URL may hold a key, and fetch refuses such a URL.
  const url = new URL(path, window.location.origin + window.location.pathname);
  const post = body && { method: 'POST', headers: { 'content-type': 'application/json' }, body: JSON.stringify(body) };
  const response = await fetch(url, { signal, ...post }).catch(() => {
    signal.throwIfAborted();
    throw new Failure('The gateway cannot be reached. Check that it is running, and your connection.');
  });
  if (response.ok) return response;
  // A proxy in front of the gateway has error pages of its own.
  const { error } = (await response.json().catch(() => ({}))) as { error?: ErrorFields };
  if (error?.message) throw failureOf(error);
  throw new Failure(`A proxy answered with status ${response.status}. Check that the gateway behind it is running.`);
}

export async function* lines(response: Response): AsyncGenerator<string> {
  // Not every browser can iterate a stream.
  const reader = response.body!.pipeThrough(new TextDecoderStream()).getReader();
  let rest = '';
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const whole = (rest + read.value).split('\n');
    rest = whole.pop()!;
    yield* whole;
  }
}
