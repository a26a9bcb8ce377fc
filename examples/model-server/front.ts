import { once } from 'node:events';
import { createServer, type IncomingMessage, type Server, type ServerResponse } from 'node:http';
import type { HandlerPool, SepalError } from 'sepal';

async function answer(pool: HandlerPool, request: IncomingMessage, response: ServerResponse): Promise<void> {
  const gone = new AbortController();
  response.once('close', () => gone.abort());
  await using session = await pool.open({ signal: gone.signal });
  response.setHeader('Content-Type', 'text/plain; charset=utf-8').setHeader('X-Handler', session.handlerIndex);
  await session.send(new URL(request.url!, 'http://localhost').searchParams.get('prompt') ?? '');
  void session.close();
  for await (const part of session) {
    if (!response.write(part)) await once(response, 'drain', { signal: gone.signal });
  }
  response.end();
}

/** `GET /?prompt=TEXT` streams the answer. Each request is a session, and a disconnect aborts it. */
export const createFront = (pool: HandlerPool): Server =>
  createServer((request, response) => {
    answer(pool, request, response).catch(({ status, message, retryAfterMs }: SepalError) => {
      if (response.headersSent || response.destroyed) return void response.destroy();
      if (retryAfterMs) response.setHeader('Retry-After', Math.ceil(retryAfterMs / 1000));
      response.writeHead(status).end(message);
    });
  });
