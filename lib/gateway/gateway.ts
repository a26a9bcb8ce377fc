import type { FastifyReply, FastifyRequest } from 'fastify';
import { noop, onAbort, settlesWithin } from '../async.js';
import { invalid, messageOf, SepalError, show } from '../errors.js';
import type { SwarmClient, SwarmStatus } from '../swarm/index.js';
import { showContext } from '../swarm/rules/context.js';
import { showRanges } from '../swarm/rules/ranges.js';
import { Answer } from './answer.js';
import { Answers } from './answers.js';
import { type Api, unixSeconds } from './apis/api.js';
import { checkBody } from './apis/fields.js';
import { createApis, MESSAGES_API } from './apis/index.js';
import { StoredItems } from './apis/responses/items.js';
import { asRefusal, FieldError } from './errors.js';
import { EventStream } from './event-stream.js';
import { cached, nodeProblems, swarmProblems } from './health.js';
import { newId } from './ids.js';
import { createRegistry, GatewayMetrics } from './metrics.js';
import { type GatewayLimits, gatewayLimits, type GatewayOptions } from './options.js';
import { addPageRoutes, type Page } from './page/routes.js';
import { countTokens } from './plan.js';
import { bytesOf, type Question } from './question.js';
import { RequestQueue } from './queue.js';
import { type RouteConfig, Server } from './server.js';

const MAX_ALIAS_CHARACTERS = 512;
/** For the last events to be written, once the drain has run out. */
const FAREWELL_MS = 1000;

function countsOf({ id, state, requeues, progress: { route, ...counts } }: Answer): object {
  return { id, state, requeues, nodes: route.length, ...counts, moves: undefined };
}

const always = (counts: object) => (): object => counts;

/** OpenAI's and Anthropic's APIs in front of a swarm. */
export class Gateway implements AsyncDisposable {
  readonly modelName: string;
  readonly #client: SwarmClient;
  readonly #limits: GatewayLimits;
  readonly #server: Server;
  readonly #queue: RequestQueue;
  readonly #metrics: GatewayMetrics;
  readonly #answers = new Answers();
  readonly #page: Page;
  readonly #items: StoredItems;
  /** Each resolves when a response has been written, or its client has left. */
  readonly #responses = new Set<Promise<void>>();
  readonly #status: () => Promise<SwarmStatus>;
  #closed: Promise<void> | undefined;

  static async start(options: GatewayOptions): Promise<Gateway> {
    const gateway = new Gateway(options, gatewayLimits(options));
    await gateway.#server.listen();
    const { contextTokens, checkpoint } = options.client;
    if (options.client.missingBlocks().length === 0) {
      options.logger?.info({ contextTokens }, showContext(contextTokens, checkpoint.config.contextTokens));
    }
    return gateway;
  }

  private constructor(options: GatewayOptions, limits: GatewayLimits) {
    const { client, node } = options;
    if (!client?.checkpoint) throw invalid('client', 'a SwarmClient', client);
    this.modelName = options.modelName ?? client.checkpoint.name;
    this.#client = client;
    this.#limits = limits;
    this.#queue = new RequestQueue(limits);
    this.#items = new StoredItems(limits.maxStoredBytes, limits.storeMs);
    this.#status = cached(() => client.status());
    const registry = createRegistry(node);
    const missing = (): number => client.missingBlocks().reduce((sum, { start, end }) => sum + end - start, 0);
    this.#metrics = new GatewayMetrics(registry, () => this.gauges(), missing);
    const problems = cached(async () => {
      const ofSwarm = this.#status().then(swarmProblems, (error: unknown) => [messageOf(error)]);
      return (await Promise.all([ofSwarm, node ? nodeProblems(node) : []])).flat();
    });
    this.#server = new Server(options, {
      maxBodyBytes: limits.maxBodyBytes,
      maxQueuedBytes: limits.maxQueuedBytes,
      registry,
      problems: async () => (this.#closed ? ['The gateway is draining'] : problems()),
      served: (route, status) => this.#metrics.served(route, status),
    });
    this.#addRoutes();
    const shown = { modelName: this.modelName, client, answers: this.#answers, gauges: () => this.gauges() };
    this.#page = addPageRoutes(this.#server, shown);
  }

  /** Without a path. It is an Anthropic client's base URL, and with `/v1` an OpenAI client's. */
  get url(): string {
    return this.#server.url;
  }

  /** With its client's. At rest all are zero, but for kept sessions, stored items and `rememberedIds`. */
  async gauges(): Promise<Record<string, number>> {
    const { running, queued } = this.#queue;
    const { all, rememberedIds } = this.#answers;
    return {
      answers: all.length,
      running,
      queued,
      queuedBytes: this.#server.memory.heldBytes,
      responses: this.#responses.size,
      rememberedIds,
      storedItems: this.#items.size,
      storedBytes: this.#items.bytes,
      ...(await this.#client.gauges()),
    };
  }

  /** Refuses new requests, and gives the rest, queued or running, `drainTimeoutMs` to finish. */
  close(): Promise<void> {
    return (this.#closed ??= this.#drain());
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #addRoutes(): void {
    const { app } = this.#server;
    const fixed = { id: this.modelName, object: 'model', created: unixSeconds(), owned_by: 'sepal' };
    const model = (): object => ({ ...fixed, max_model_len: this.#client.contextTokens });
    const configOf = ({ errorBody }: Api): { config: RouteConfig } => ({ config: { errorBody } });
    for (const api of createApis((id) => this.#client.tokenBytes(id), this.#items)) {
      app.post(api.path, configOf(api), (request, response) => this.#answer(api, request, response));
    }
    app.post(`${MESSAGES_API.path}/count_tokens`, configOf(MESSAGES_API), (request) => this.#countTokens(request));
    app.get('/v1/models', () => ({ object: 'list', data: [model()] }));
    app.get<{ Params: { '*': string } }>('/v1/models/*', ({ params }) => {
      this.#checkModel(params['*']);
      return model();
    });
    app.post<{ Params: { id: string } }>('/v1/requests/:id/stop', (request) => {
      this.#answers.stop(this.#server.visit(request).caller, request.params.id);
      return { id: request.params.id, stopped: true };
    });
  }

  #read(api: Api, request: FastifyRequest): Question {
    const { closed, caller } = this.#server.visit(request);
    closed.throwIfAborted();
    const question = api.read(checkBody(request.body), this.#client.checkpoint, caller);
    // Parsed, it can be many times its size, and the request may wait for minutes.
    request.body = undefined;
    if (this.#closed) throw new SepalError('GATEWAY_CLOSED', 'The gateway is stopping');
    return question;
  }

  async #countTokens(request: FastifyRequest): Promise<object> {
    const { allowance, closed } = this.#server.visit(request);
    const question = this.#read(MESSAGES_API, request);
    this.#checkModel(question.model);
    allowance.hold(bytesOf(question));
    return { input_tokens: await countTokens(this.#client, question, closed) };
  }

  async #answer(api: Api, request: FastifyRequest, response: FastifyReply): Promise<unknown> {
    const { readerTimeoutMs } = this.#limits;
    const visit = this.#server.visit(request);
    const question = this.#read(api, request);
    const alias = request.headers['x-client-request-id'] as string | undefined;
    if (alias && alias.length > MAX_ALIAS_CHARACTERS) {
      throw invalid('X-Client-Request-Id', `at most ${MAX_ALIAS_CHARACTERS} characters`, alias);
    }

    const answer = new Answer(this.#client, this.#limits, question, { ...visit, id: newId(api.idPrefix) });
    const reply = api.reply(answer, question);
    const stream = question.stream ? new EventStream(response.raw, visit.closed, reply, readerTimeoutMs) : undefined;
    // OpenAI's name, and Anthropic's.
    response.raw.setHeader('x-request-id', answer.id).setHeader('request-id', answer.id);
    visit.describe = () => countsOf(answer);
    this.#answers.add(answer, alias);
    this.#countResponse(visit.closed);
    const unwatch = onAbort(visit.closed, () => answer.abort(visit.closed.reason as SepalError));
    try {
      await this.#admit(answer);
      // Nothing is awaited between the check for room and taking it. A stopped request needs none.
      if (!answer.isStopped) {
        this.#queue.checkRoom();
        this.#checkBlocks();
      }
      await answer.run(this.#queue, stream);
      if (!stream) return reply.whole();
      stream.finish();
    } catch (error) {
      if (!stream?.begun) throw error;
      stream.fail((visit.error = asRefusal(error)));
    } finally {
      // The response may yet wait for its connection, and must not keep the prompt.
      unwatch();
      visit.describe = always(countsOf(answer));
      visit.allowance.release();
      answer.abort(new SepalError('CALL_ABORTED', 'The request has ended'));
      this.#answers.remove(answer);
      this.#metrics.ended(answer);
      this.#page.ended(answer);
    }
    return response.hijack();
  }

  #countResponse(closed: AbortSignal): void {
    const ended = new Promise<void>((resolve) => onAbort(closed, resolve)).finally(() => this.#responses.delete(ended));
    this.#responses.add(ended);
  }

  async #admit(answer: Answer): Promise<void> {
    await answer.prepare();
    this.#checkModel(answer.question.model);
    // A node may have come since the swarm was last looked at.
    if (this.#client.missingBlocks().length > 0) await this.#status().catch(noop);
  }

  #checkModel(name: string): void {
    if (name === this.modelName) return;
    throw new FieldError(
      'MODEL_NOT_FOUND',
      'model',
      `There is no model ${show(name)} here. This gateway serves '${this.modelName}'`,
    );
  }

  #checkBlocks(): void {
    const missing = this.#client.missingBlocks();
    if (missing.length > 0) throw new SepalError('BLOCKS_MISSING', `No node serves blocks ${showRanges(...missing)}`);
  }

  async #drain(): Promise<void> {
    await settlesWithin(Promise.all(this.#responses), this.#limits.drainTimeoutMs);
    const reason = new SepalError('GATEWAY_CLOSED', 'The gateway stopped before the answer was whole');
    for (const answer of this.#answers.all) answer.abort(reason);
    await settlesWithin(Promise.all(this.#responses), FAREWELL_MS);
    await this.#server.close();
    this.#items.clear();
  }
}
