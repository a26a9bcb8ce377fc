import type { IncomingMessage } from 'node:http';
import { type AddressInfo, isIPv6 } from 'node:net';
import { fastify, type FastifyInstance, type FastifyReply, type FastifyRequest } from 'fastify';
import type { Registry } from 'prom-client';
import { onAbort } from '../async.js';
import { invalid, messageOf, SepalError, show } from '../errors.js';
import { type Logger, SILENT } from '../swarm/log.js';
import { Access } from './access.js';
import { BodyReader } from './body.js';
import { closeSignal } from './closing.js';
import { asRefusal, errorBody, httpStatus, notJson } from './errors.js';
import { checkExposure } from './exposure.js';
import { type Allowance, RequestMemory } from './memory.js';
import type { ServerOptions } from './options.js';

/** What is known of one HTTP request. It is logged once, when the connection is done with it. */
interface Visit {
  /** The number of its API key, or 0. */
  caller: number;
  /** Fires when the response has been written, or its client has left. */
  readonly closed: AbortSignal;
  /** Released when the response is ready, or with the connection. */
  readonly allowance: Allowance;
  /** Also of an error that came after the status line. */
  error?: SepalError;
  /** Counts and ids for the log: no text of the user's. */
  describe?: () => object;
}

interface Service {
  readonly maxBodyBytes: number;
  readonly maxQueuedBytes: number;
  readonly registry: Registry;
  /** Why it is not ready. */
  problems(): Promise<string[]>;
  served?(route: string, status: number): void;
}

export interface RouteConfig {
  /** By default, errors have OpenAI's shape. */
  errorBody?: (error: SepalError) => object;
}

/** For the whole of a request to arrive. */
const REQUEST_TIMEOUT_MS = 120_000;
const MAX_CONNECTIONS = 4096;
const MAX_PARAM_CHARACTERS = 512;

/** What a gateway and a node's monitor share: the socket, access, errors, the log, /health and /metrics. */
export class Server {
  readonly app: FastifyInstance;
  readonly memory: RequestMemory;
  url = '';
  readonly #options: ServerOptions;
  readonly #service: Service;
  readonly #access: Access;
  readonly #logger: Logger;
  readonly #visits = new WeakMap<FastifyRequest, Visit>();

  constructor(options: ServerOptions, service: Service) {
    const { port = 0, tls } = options;
    if (!(Number.isInteger(port) && port >= 0 && port <= 65_535)) throw invalid('port', 'from 0 to 65535', port);
    this.#options = options;
    this.#service = service;
    this.#access = new Access(options);
    this.memory = new RequestMemory(service.maxQueuedBytes);
    const bodies = new BodyReader(service.maxBodyBytes);
    this.#logger = options.logger ?? SILENT;
    const app = (this.app = fastify({
      https: tls ?? null,
      requestTimeout: REQUEST_TIMEOUT_MS,
      forceCloseConnections: true,
      routerOptions: { maxParamLength: MAX_PARAM_CHARACTERS, ignoreDuplicateSlashes: true, ignoreTrailingSlash: true },
      frameworkErrors: (error, _, reply) => this.#refuse(error, reply),
    }) as unknown as FastifyInstance);
    app.server.maxConnections = MAX_CONNECTIONS;
    // Only JSON, which a page of another origin cannot send unasked.
    app.removeAllContentTypeParsers();
    app.addContentTypeParser('application/json', (request: FastifyRequest, body: IncomingMessage) =>
      bodies.json(body, this.visit(request).allowance),
    );
    // A stop has no body, whatever type its sender gives that.
    app.addContentTypeParser('*', async (request: FastifyRequest, body: IncomingMessage) => {
      if ((await bodies.bytes(body, this.visit(request).allowance)).length > 0) throw notJson();
    });
    app.addHook('onRequest', async (request, reply) => this.#admit(request, reply));
    // A response can wait long for its connection, behind those of earlier requests.
    app.addHook('onSend', (request, _reply, _payload, done) => {
      request.body = undefined;
      this.#visits.get(request)?.allowance.release();
      done();
    });
    app.setErrorHandler((error, _, reply) => this.#refuse(error, reply));
    const paths: string[] = [];
    app.addHook('onRoute', ({ method, url }) => {
      if (method !== 'HEAD') paths.push(`${String(method)} ${url.replace(/:id|\*/, 'ID')}`);
    });
    app.setNotFoundHandler(({ method, url }) => {
      throw new SepalError(
        'NOT_FOUND',
        `There is no ${method} ${show(url.split('?')[0])}. There are ${paths.join(', ')}`,
      );
    });
    app.get('/health', async (_, reply) => {
      const problems = await service.problems();
      return reply.code(problems.length > 0 ? 503 : 200).send({ ready: problems.length === 0, problems });
    });
    app.get('/metrics', async (_, reply) => {
      const text = await service.registry.metrics();
      return reply.type(service.registry.contentType).send(text);
    });
  }

  visit(request: FastifyRequest): Visit {
    return this.#visits.get(request)!;
  }

  async listen(): Promise<void> {
    const { host = '127.0.0.1', port = 0, tls } = this.#options;
    const isExposed = await checkExposure(this.#options);
    try {
      await this.app.listen({ host, port });
    } catch (cause) {
      await this.app.close();
      throw new SepalError('LISTEN_FAILED', `Cannot listen on port ${port} of ${host}: ${messageOf(cause)}`, { cause });
    }
    const bound = this.app.server.address() as AddressInfo;
    this.url = `${tls ? 'https' : 'http'}://${isIPv6(host) ? `[${host}]` : host}:${bound.port}`;
    if (isExposed) this.#logger.warn({}, `${this.url} is open: anyone who can reach it can use it`);
  }

  /** Cuts every connection. */
  async close(): Promise<void> {
    await this.app.close();
  }

  #admit(request: FastifyRequest, reply: FastifyReply): FastifyReply | undefined {
    const { headers, method } = request;
    const route = request.routeOptions.url ?? 'other';
    const visit: Visit = { caller: 0, closed: closeSignal(reply.raw), allowance: this.memory.allowance() };
    const startMs = performance.now();
    this.#visits.set(request, visit);
    onAbort(visit.closed, () => {
      visit.allowance.release();
      const status = visit.error ? httpStatus(visit.error) : reply.raw.writableFinished ? reply.raw.statusCode : 499;
      this.#log(visit, { method, route, status, ms: Math.round(performance.now() - startMs) });
    });

    // On the raw response, so that streams have them too.
    reply.raw.setHeader('x-content-type-options', 'nosniff').setHeader('cache-control', 'no-store');
    if (route !== '/health') this.#access.checkHost(headers);
    const origin = this.#access.checkOrigin(headers);
    if (origin) {
      reply.raw.setHeader('access-control-allow-origin', origin).setHeader('vary', 'origin');
      reply.raw.setHeader('access-control-expose-headers', 'retry-after, x-request-id, request-id');
    }
    if (origin && method === 'OPTIONS') {
      reply.header('access-control-allow-headers', headers['access-control-request-headers'] ?? '');
      return reply.header('access-control-max-age', 600).code(204).send();
    }
    if (route !== '/health') visit.caller = this.#access.identify(headers);
    return undefined;
  }

  #refuse(thrown: unknown, reply: FastifyReply): void {
    const error = asRefusal(thrown);
    const status = httpStatus(error);
    const visit = this.#visits.get(reply.request);
    if (visit) visit.error = error;
    // Until its stack is read, an error keeps the object of each frame, and with those the prompt.
    void error.stack;
    if (status === 429) reply.header('retry-after', Math.max(1, Math.ceil((error.retryAfterMs ?? 0) / 1000)));
    // Closing, as fastify would, breaks the client's upload before it reads why. Node discards the rest of the body.
    if (status === 413 || status === 429) reply.removeHeader('connection');
    if (status === 401) {
      const isPage = reply.request.routeOptions.url === '/';
      reply.header('www-authenticate', isPage ? 'Basic realm="Sepal: the password is the API key"' : 'Bearer');
    }
    const config = reply.request.routeOptions.config as RouteConfig | undefined;
    void reply.code(status).send((config?.errorBody ?? errorBody)(error));
  }

  /** The route's pattern stands for the URL, and only a server error's message is kept: the rest can quote the user. */
  #log({ caller, error, describe }: Visit, line: { method: string; route: string; status: number; ms: number }): void {
    const { method, route, status } = line;
    const stack = error?.code === 'GATEWAY_FAILED' ? (error.cause as Error).stack : undefined;
    const failure = error && status >= 500 ? { reason: error.message, stack } : undefined;
    const level = failure ? 'warn' : method === 'POST' || error ? 'info' : 'debug';
    this.#service.served?.(route, status);
    this.#logger[level](
      { ...line, caller, code: error?.code, ...describe?.(), ...failure },
      `${method} ${route} ${status}`,
    );
  }
}
