// Tells when a connection is done with a response.
import type { ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import { SepalError } from '../errors.js';

const LEFT = new SepalError('CALL_ABORTED', 'The client has left');

/** Node stops reading a connection whose unsent responses pile up, which bounds each set. */
const unclosed = new WeakMap<Socket, Set<() => void>>();

/** One listener for a socket, however many requests it carries. */
function closersOf(socket: Socket): Set<() => void> {
  const known = unclosed.get(socket);
  if (known) return known;
  const closers = new Set<() => void>();
  unclosed.set(socket, closers);
  socket.once('close', () => closers.forEach((close) => close()));
  return closers;
}

/**
 * Fires when the response has been written, or its client has left. Its own `close` event is not enough: a response
 * to a pipelined request has none if the connection ends before its turn.
 */
export function closeSignal(response: ServerResponse): AbortSignal {
  const closed = new AbortController();
  const closers = closersOf(response.req.socket);
  const close = (): void => {
    closers.delete(close);
    closed.abort(LEFT);
  };
  closers.add(close);
  response.once('close', close);
  return closed.signal;
}
