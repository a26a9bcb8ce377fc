// One session for each WebSocket. The message "stop" interrupts the reply, and the session goes on.
//   node dist/examples/websocket/server.js [PORT]
import type { AddressInfo } from 'node:net';
import { promisify } from 'node:util';
import { HandlerPool, type SepalError, type Session } from 'sepal';
import { type WebSocket, WebSocketServer } from 'ws';

const pool = await HandlerPool.start({ handler: new URL('./handler.js', import.meta.url), idleTimeoutMs: 300_000 });
pool.on('warning', (warning) => console.error(warning.message));

async function converse(socket: WebSocket): Promise<void> {
  const gone = new AbortController();
  socket.on('close', () => gone.abort()).on('error', (error) => gone.abort(error));

  socket.pause(); // Until there is a session to take its messages.
  await using session: Session = await pool.open({ signal: gone.signal });
  socket.on('message', (message: Buffer) => {
    if (String(message) === 'stop') session.interrupt();
    else session.send(message).catch((error: unknown) => session.abort(error));
  });
  socket.resume();

  // Waiting for each write passes a slow client's pace back to its handler.
  const write = promisify((text: string, done: (error?: Error) => void) => socket.send(text, done));
  for await (const reply of session) await write(new TextDecoder().decode(reply));
}

const server = new WebSocketServer({ host: '127.0.0.1', port: Number(process.argv[2] ?? 8080), maxPayload: 65_536 });
server.on('listening', () => console.log(`listening ws://127.0.0.1:${(server.address() as AddressInfo).port}`));
server.on('connection', (socket) => {
  converse(socket).then(
    () => socket.close(),
    (error: SepalError) => {
      socket.resume();
      socket.close(1011, error.code);
    },
  );
});

for (const signal of ['SIGINT', 'SIGTERM']) {
  process.once(signal, () => {
    server.close();
    void pool.close();
  });
}
