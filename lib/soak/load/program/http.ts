import { Agent, Client, type Dispatcher } from 'undici';
import { noop, onAbort } from '../../../async.js';
import { messageOf, SepalError } from '../../../errors.js';
import type { Settings } from '../../options.js';
import type { SessionContext } from '../target.js';
import { type HttpRequest, idOf, requestText, withId } from './requests.js';

const CLIENT_OPTIONS: Client.Options = {
  // The run has its own limit, `hangTimeoutMs`.
  headersTimeout: 0,
  bodyTimeout: 0,
  maxHeaderSize: 2 ** 20,
  // The server is the one that the soak has just started, and its certificate is usually its own.
  connect: { rejectUnauthorized: false },
};
const LEFT = new Error('The soak left the request');

/**
 * Sends a request, drops the response's body, and resolves to its status. It calls `onSend` just before it writes.
 * A stream of events has no end, so it is left after its first chunk.
 */
function send(via: Dispatcher, request: HttpRequest, signal: AbortSignal, onSend = noop): Promise<number> {
  let stopWatching = noop;
  return new Promise<number>((resolve, reject) => {
    let status = 0;
    let isEndless = false;
    let started: Dispatcher.DispatchController | undefined;
    stopWatching = onAbort(signal, () => {
      reject(LEFT);
      started?.abort(LEFT);
    });
    via.dispatch(request, {
      onRequestStart(controller) {
        started = controller;
        if (signal.aborted) controller.abort(LEFT);
        else onSend();
      },
      onResponseStart(_, statusCode, headers) {
        status = statusCode;
        isEndless = String(headers['content-type']).startsWith('text/event-stream');
      },
      onResponseData(controller) {
        if (!isEndless) return;
        resolve(status);
        controller.abort(LEFT);
      },
      onResponseEnd: () => resolve(status),
      onResponseError: (_, error) => reject(error),
    });
  }).finally(() => stopWatching());
}

/** The status of one request on a connection of its own. It does not wait for the body. */
export async function statusOf(request: HttpRequest, signal: AbortSignal): Promise<number> {
  const client = new Client(request.origin, CLIENT_OPTIONS);
  try {
    const { statusCode, body } = await client.request({ ...request, signal });
    body.on('error', noop);
    return statusCode;
  } finally {
    await client.destroy();
  }
}

/** Sends the run's requests in turn. Each is one session to the run. */
export class HttpDriver {
  /** By status, or `disconnected`, or the code of an error. */
  readonly ends: Record<string, number> = {};
  readonly #settings: Settings;
  /** Its connections last for the whole run, as a proxy's do, so what a server keeps for each of them adds up. */
  readonly #agent: Agent;
  #typicalMs = 1;

  constructor(settings: Settings) {
    this.#settings = settings;
    this.#agent = new Agent({ ...CLIENT_OPTIONS, connections: settings.concurrency });
  }

  async drive({ number, random, signal }: SessionContext): Promise<boolean> {
    const { requests, seed, disconnects, okStatuses } = this.#settings;
    const request = withId(requests[number % requests.length]!, idOf(seed, number));
    const failed = (why: string): SepalError => new SepalError('REQUEST_FAILED', `${requestText(request)}: ${why}`);
    const startMs = performance.now();
    let status: number;
    try {
      if (random() < disconnects) {
        // Half of them leave at once, which even the quickest server sees before it has answered.
        await this.#leaveEarly(request, signal, Math.max(0, 2 * random() - 1) * this.#typicalMs);
        this.#count('disconnected');
        return true;
      }
      status = await send(this.#agent, request, signal);
    } catch (error) {
      const { code } = error as NodeJS.ErrnoException;
      if (!signal.aborted) this.#count(code ?? 'error');
      throw failed(messageOf(error) || String(code));
    }
    this.#typicalMs += (performance.now() - startMs - this.#typicalMs) / 16;
    this.#count(status);
    if (status >= 400 && !okStatuses.includes(status)) throw failed(`status ${status}`);
    return false;
  }

  close(): Promise<void> {
    return this.#agent.destroy();
  }

  /** Closes the connection `afterMs` after the request has been written. */
  async #leaveEarly(request: HttpRequest, signal: AbortSignal, afterMs: number): Promise<void> {
    const client = new Client(request.origin, CLIENT_OPTIONS);
    const leave = (): void => void client.destroy(LEFT);
    let timer: NodeJS.Timeout | undefined;
    try {
      await send(client, request, signal, () => {
        if (afterMs === 0) setImmediate(leave);
        else timer = setTimeout(leave, afterMs);
      });
    } catch (error) {
      if (error !== LEFT) throw error;
    } finally {
      clearTimeout(timer);
      leave();
    }
  }

  #count(end: string | number): void {
    this.ends[end] = (this.ends[end] ?? 0) + 1;
  }
}
