import { on } from 'node:events';
import { WebSocketServer } from 'ws';
import { handler, serve } from './session.js';

async function* stepsOf(socket) {
  for await (const [payload] of on(socket, 'message', { close: ['close'] })) yield { payload };
}

// Each message is a session, except on /long, where the whole connection is one.
new WebSocketServer({ port: process.env.PORT, host: '127.0.0.1' }).on('connection', async (socket, { url }) => {
  socket.on('error', () => {});
  if (url === '/long') {
    for await (const reply of handler(Object.assign(stepsOf(socket), { id: 'long' }))) socket.send(reply);
  } else {
    socket.on('message', async (message) => {
      socket.send(await serve(JSON.parse(message).id, message, () => socket.readyState !== socket.OPEN));
    });
  }
});
