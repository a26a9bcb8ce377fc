// Whether a server is there, before the program starts and after.
import { connect } from 'node:net';
import { SepalError } from '../../../errors.js';
import { statusOf } from './http.js';
import { type HttpRequest, isHttp } from './requests.js';

const CONNECT_TIMEOUT_MS = 2000;
/** What a server answers while it is still starting. */
const STARTING_STATUSES = [502, 503];
const NOT_LISTENING = 'nothing listens there';

function accepts({ origin }: HttpRequest): Promise<boolean> {
  const { hostname, port, protocol } = new URL(origin);
  const host = hostname.replace(/^\[|\]$/g, '');
  const socket = connect({ host, port: Number(port || (/^(http|ws)s:/.test(protocol) ? 443 : 80)) });
  return new Promise<boolean>((resolve) => {
    socket.on('connect', () => resolve(true)).on('error', () => resolve(false));
    socket.setTimeout(CONNECT_TIMEOUT_MS, () => resolve(false));
  }).finally(() => socket.destroy());
}

/** The load would go to a server that is not measured, and the program would seem clean. */
export async function refuseOtherServers(requests: readonly HttpRequest[]): Promise<void> {
  for (const request of requests) {
    if (!(await accepts(request))) continue;
    const advice = 'The soak starts the server itself, so stop that one or use another port';
    throw new SepalError('INVALID_ARGUMENT', `Something already listens at ${request.origin}. ${advice}`);
  }
}

/** Why the request's server is not ready, or undefined if it is. A status in `okStatuses` is an answer like any other. */
export async function whyNotReady(
  request: HttpRequest,
  okStatuses: readonly number[],
  signal: AbortSignal,
): Promise<string | undefined> {
  try {
    if (isHttp(request)) {
      const status = await statusOf(request, signal);
      return STARTING_STATUSES.includes(status) && !okStatuses.includes(status) ? `status ${status}` : undefined;
    }
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'ECONNREFUSED') return NOT_LISTENING;
    // A server that listens and breaks the connection is ready: the run will say that its requests fail.
  }
  return (await accepts(request)) ? undefined : NOT_LISTENING;
}
