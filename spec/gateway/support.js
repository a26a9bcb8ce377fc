import assert from 'node:assert/strict';
import OpenAI from 'openai';
import { Gateway } from 'sepal/gateway';
import { until } from '../support/until.js';
import { PROMPT } from '../swarm/support.js';

export const ASK = { model: 'tiny', messages: [{ role: 'user', content: PROMPT }], temperature: 0 };

/** Gateways, each with the official client and its log. */
export class Gateways {
  #started = [];

  async start(client, options) {
    const log = [];
    const keep = (level) => (fields, message) => log.push({ level, message, ...fields });
    const logger = { debug: keep('debug'), info: keep('info'), warn: keep('warn') };
    const gateway = await Gateway.start({ client, logger, modelName: 'tiny', ...options });
    this.#started.push(gateway);
    const as = (apiKey) => new OpenAI({ baseURL: `${gateway.url}/v1`, apiKey, maxRetries: 0 });
    const openai = as(options?.apiKeys?.[0] ?? 'unused');
    const has = (name, value) => until(async () => (await gateway.gauges())[name] === value, `${name} to be ${value}`);
    const chat = (fields, settings) => openai.chat.completions.create({ ...ASK, ...fields }, settings);
    const stop = (id) => openai.post(`/requests/${id}/stop`);
    return { gateway, url: gateway.url, log, as, openai, has, chat, stop };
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
