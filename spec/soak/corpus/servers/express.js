import express from 'express';
import { serve } from './session.js';

express()
  .use(express.json())
  .post('/items/:id', async (request, response) => {
    const { params, body, socket } = request;
    console.log(new Date().toISOString(), request.method, request.url);
    response.json({ reply: await serve(params.id, JSON.stringify(body), () => !socket.readable) });
  })
  .listen(process.env.PORT, '127.0.0.1');
