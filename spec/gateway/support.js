import assert from 'node:assert/strict';
import Anthropic from '@anthropic-ai/sdk';
import OpenAI from 'openai';
import { Gateway } from 'sepal/gateway';
import { kvBytes } from 'sepal/model';
import { Models } from '../support/models.js';
import { SEED, seeded } from '../support/seed.js';
import { until } from '../support/until.js';
import { PROMPT, Swarm } from '../swarm/support.js';

export const ASK = { model: 'tiny', messages: [{ role: 'user', content: PROMPT }], temperature: 0 };

/** Gateways, each with the official clients and its log. */
export class Gateways {
  #started = [];

  async start(client, options) {
    const log = [];
    const keep = (level) => (fields, message) => log.push({ level, message, ...fields });
    const logger = { debug: keep('debug'), info: keep('info'), warn: keep('warn') };
    const gateway = await Gateway.start({ client, logger, modelName: 'tiny', ...options });
    this.#started.push(gateway);
    const startLog = log.splice(0);
    const as = (apiKey) => new OpenAI({ baseURL: `${gateway.url}/v1`, apiKey, maxRetries: 0 });
    const openai = as(options?.apiKeys?.[0] ?? 'unused');
    const anthropic = (apiKey = 'unused') => new Anthropic({ baseURL: gateway.url, apiKey, maxRetries: 0 });
    const has = (name, value) => until(async () => (await gateway.gauges())[name] === value, `${name} to be ${value}`);
    const chat = (fields, settings) => openai.chat.completions.create({ ...ASK, ...fields }, settings);
    const stop = (id) => openai.post(`/requests/${id}/stop`);
    return { gateway, url: gateway.url, startLog, log, as, openai, anthropic, has, chat, stop };
  }

  async close() {
    await Promise.all(this.#started.splice(0).map((gateway) => gateway.close()));
  }
}

/** Reads a stream to its end or its error, and awaits `onChunk` after each chunk. */
export async function collect(stream, onChunk) {
  const seen = { text: '', chunks: [], finishes: [] };
  try {
    for await (const chunk of await stream) {
      const [choice] = chunk.choices;
      seen.chunks.push(chunk);
      seen.text += choice?.text ?? choice?.delta.content ?? '';
      if (choice?.finish_reason) seen.finishes.push(choice.finish_reason);
      seen.usage = chunk.usage;
      await onChunk?.(seen, chunk);
    }
  } catch (error) {
    seen.error = error;
  }
  return seen;
}

export const refusal = (request) =>
  request.then(
    () => assert.fail('it was accepted'),
    (error) => error,
  );

export const textOf = ({ choices: [choice] }) => choice.text ?? choice.message.content;

export const post = (url, body, headers) =>
  fetch(`${url}/v1/chat/completions`, {
    method: 'POST',
    headers: { 'content-type': 'application/json', ...headers },
    body: typeof body === 'string' ? body : JSON.stringify({ ...ASK, ...body }),
  });

/** Asks `count` times, `atOnce` at a time, and leaves each at a random moment. */
export async function abortAtRandom(api, count, atOnce) {
  const random = seeded(SEED);
  const one = async () => {
    const leave = new AbortController();
    const [stream, afterChunks, afterMs] = [random() < 0.6, Math.ceil(random() * 4), random() ** 2 * 400];
    const messages = [{ role: 'user', content: PROMPT.repeat(1 + Math.floor(random() ** 3 * 20)) }];
    // Some go by what they have read, so that a slow machine gets to decoding too.
    const timer = stream && afterChunks > 2 ? undefined : setTimeout(() => leave.abort(), afterMs);
    const request = api.chat({ messages, stream }, { signal: leave.signal });
    const error = stream
      ? (await collect(request, ({ chunks }) => chunks.length >= afterChunks && leave.abort())).error
      : await refusal(request);
    clearTimeout(timer);
    assert.ok(leave.signal.aborted, error);
  };
  let left = count;
  await Promise.all(
    Array.from({ length: atOnce }, async () => {
      while (left-- > 0) await one();
    }),
  );
}

/** For nodes, clients and gateways: what is freed was not freed by a timeout. */
const HOUR = 3_600_000;
export const PATIENT = {
  node: {
    idleTimeoutMs: HOUR,
    heartbeatTimeoutMs: HOUR,
    stallTimeoutMs: HOUR,
    drainTimeoutMs: HOUR,
    reserveTimeoutMs: 600_000,
  },
  client: { failoverTimeoutMs: HOUR, heartbeatTimeoutMs: HOUR, keepMs: HOUR, maxKeptSessions: 0 },
  gateway: { maxWaitMs: HOUR, readerTimeoutMs: HOUR },
};

/** One node, with a model of a long context. */
export async function longContext(budgetTokens) {
  const models = new Models();
  const swarm = new Swarm(await models.make({ max_position_embeddings: 131_072, num_hidden_layers: 1 }));
  await swarm.node('0:1', { handlers: 1, kvBudgetBytes: budgetTokens * kvBytes(swarm.model.config, 'f32') });
  return Object.assign(swarm, { remove: () => swarm.close().then(() => models.remove()) });
}

export async function health({ url }) {
  const response = await fetch(`${url}/health`);
  const { ready, problems } = await response.json();
  assert.equal(response.status, ready ? 200 : 503);
  return ready ? 'ready' : problems.join();
}

export const becomes = (server, pattern) =>
  until(async () => pattern.test(await health(server)), `health to match ${pattern}`);
