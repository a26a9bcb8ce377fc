import Fastify from 'fastify';
import { serve } from './session.js';

await Fastify()
  .post('/items/:id', async ({ params, body, socket }) => ({
    reply: await serve(params.id, JSON.stringify(body), () => !socket.readable),
  }))
  .listen({ port: process.env.PORT, host: '127.0.0.1' });
