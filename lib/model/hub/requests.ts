// HTTP for downloads: through the user's proxy, with a limit on silence, and again after a failure that may pass.
import { setTimeout as sleep } from 'node:timers/promises';
import { type Dispatcher, EnvHttpProxyAgent, fetch, type Headers } from 'undici';
import { noop, onAbort } from '../../async.js';
import { type Backoff, backoffMs } from '../../backoff.js';
import { messageOf, SepalError } from '../../errors.js';
import { checkAborted } from '../checkpoint/files.js';
import { stallTimeoutMs } from './hub-settings.js';

/** In a row, with no new byte between them. */
const MAX_RETRIES = 5;
/** A server that asks for a pause above `maxMs` is given up. The hub counts requests in windows of five minutes. */
const RETRY: Backoff = { firstMs: 500, maxMs: 600_000 };
const PASSING_STATUSES = new Set([408, 429, 500, 502, 503, 504]);
/** Something was there. A name that does not resolve or a refused connection more often means that nothing is. */
const BROKEN_CONNECTION = new Set(['ECONNRESET', 'EPIPE', 'UND_ERR_SOCKET']);

/** A request that failed on the way or at the server, and not in the code that read it. */
export class RequestError extends Error {
  constructor(
    message: string,
    readonly details: { mayPass: boolean; status?: number; headers?: Headers; cause?: unknown },
  ) {
    super(message, { cause: details.cause });
  }
}

export interface Reply {
  readonly status: number;
  readonly headers: Headers;
  readonly body: AsyncIterable<Uint8Array>;
  /** Something new has arrived, so the failures before it no longer count. */
  readonly progressed: () => void;
}

/** The hub tells in `RateLimit` when its window ends. Other servers use `Retry-After`, as seconds or as a date. */
function askedPauseMs({ status, headers }: RequestError['details']): number | undefined {
  const window = status === 429 ? /;\s*t=(\d+)/.exec(headers?.get('ratelimit') ?? '')?.[1] : undefined;
  const text = window ?? headers?.get('retry-after') ?? '';
  const ms = /^\d+$/.test(text) ? 1000 * Number(text) : Date.parse(text) - Date.now();
  return Number.isNaN(ms) ? undefined : Math.max(0, ms);
}

/** Owns its connections. */
export class Requests implements AsyncDisposable {
  readonly #agent: Dispatcher;
  readonly #signal: AbortSignal | undefined;
  readonly #timeoutMs = stallTimeoutMs();
  #hasAnswered = false;

  constructor(signal: AbortSignal | undefined) {
    this.#signal = signal;
    try {
      // The limit on silence is `#attempt`'s. Many proxies allow a tunnel only for HTTPS.
      this.#agent = new EnvHttpProxyAgent({ headersTimeout: 0, bodyTimeout: 0, proxyTunnel: false });
    } catch {
      // The variable may hold a password, so it is not quoted.
      throw new SepalError('INVALID_ARGUMENT', 'HTTPS_PROXY and HTTP_PROXY must be URLs, such as http://proxy:3128');
    }
  }

  /** `headers` is called before each try. `read` must read a successful reply to its end, or throw. */
  async get<T>(
    url: string,
    headers: () => Record<string, string>,
    read: (reply: Reply) => Promise<T>,
    onRetry: (why: string, pauseMs: number) => void,
  ): Promise<T> {
    let retries = 0;
    const progressed = (): void => void (retries = 0);
    for (; ; retries++) {
      try {
        return await this.#attempt(url, headers(), (reply) => read({ ...reply, progressed }));
      } catch (error) {
        checkAborted(this.#signal);
        if (!(error instanceof RequestError) || !error.details.mayPass || retries === MAX_RETRIES) throw error;
        const pauseMs = askedPauseMs(error.details) ?? backoffMs(RETRY, retries + 1);
        if (pauseMs > RETRY.maxMs) throw error;
        onRetry(error.message, pauseMs);
        await sleep(pauseMs, undefined, { signal: this.#signal }).catch(noop);
      }
    }
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.#agent.destroy();
  }

  async #attempt<T>(
    url: string,
    sent: Record<string, string>,
    read: (reply: Omit<Reply, 'progressed'>) => Promise<T>,
  ): Promise<T> {
    checkAborted(this.#signal);
    const stop = new AbortController();
    const stalled = (): void =>
      stop.abort(new RequestError(`nothing came for ${this.#timeoutMs / 1000} s`, { mayPass: true }));
    const timer = setTimeout(stalled, this.#timeoutMs);
    const unwatch = this.#signal && onAbort(this.#signal, () => stop.abort());
    const failed = (error: unknown): never => {
      throw error instanceof RequestError ? error : this.#describe(error);
    };
    async function* watched(body: AsyncIterable<Uint8Array> | null): AsyncGenerator<Uint8Array> {
      try {
        for await (const chunk of body ?? []) {
          yield chunk;
          timer.refresh();
        }
      } catch (error) {
        failed(error);
      }
    }
    try {
      const init = { headers: sent, dispatcher: this.#agent, signal: stop.signal };
      const { ok, status, headers, body } = await fetch(url, init).catch(failed);
      this.#hasAnswered = true;
      timer.refresh();
      if (!ok)
        throw new RequestError(`it answered ${status}`, { mayPass: PASSING_STATUSES.has(status), status, headers });
      return await read({ status, headers, body: watched(body) });
    } finally {
      clearTimeout(timer);
      unwatch?.();
      stop.abort(); // Frees a body that was not read.
    }
  }

  /** fetch says only that it failed. The innermost cause says why. */
  #describe(error: unknown): RequestError {
    let cause = error as NodeJS.ErrnoException;
    while (cause.cause instanceof Error) cause = cause.cause;
    const mayPass = this.#hasAnswered || BROKEN_CONNECTION.has(cause.code ?? '');
    return new RequestError(cause.message || cause.code || messageOf(error), { mayPass, cause: error });
  }
}
