// Conversations that outlive their connections, and the code that runs them.
//   node dist/examples/websocket/server.js [PORT]
// A connection to / begins a conversation, and is told its id. One to /?id=ID&after=N joins it after reply N, as a
// second viewer or after a lost connection. The message "stop" interrupts the answer. SIGHUP reloads the handler.
import type { AddressInfo } from 'node:net';
import { promisify } from 'node:util';
import { HandlerPool, type SepalError } from 'sepal';
import { type WebSocket, WebSocketServer } from 'ws';
import type { Reply } from './handler.js';

const handler = new URL('./handler.js', import.meta.url);
const pool = await HandlerPool.start<string, Reply>({ handler, messages: 'values', idleTimeoutMs: 300_000 });
pool.on('warning', (warning) => console.error(warning.message));

async function converse(socket: WebSocket, url: string): Promise<void> {
  const gone = new AbortController();
  const { signal } = gone;
  socket.on('close', () => gone.abort()).on('error', (error) => gone.abort(error));

  socket.pause(); // Until there is a session to take its messages.
  const query = new URL(url, 'ws://localhost').searchParams;
  const [id, after] = [query.get('id'), Number(query.get('after'))];
  await using session = await (id ? pool.attach(id, { after, signal }) : pool.open({ keepMs: 60_000, signal }));
  socket.on('message', (message: Buffer) => {
    if (String(message) === 'stop') session.interrupt();
    else session.send(String(message)).catch((error: SepalError) => socket.close(1011, error.code));
  });
  socket.resume();

  // Waiting for each write passes the fastest client's pace back to the handler.
  const write = promisify((value: object, done: (error?: Error) => void) => socket.send(JSON.stringify(value), done));
  await write({ id: session.id });
  for await (const reply of session) await write({ number: session.lastReply, ...reply });
}

const server = new WebSocketServer({ host: '127.0.0.1', port: Number(process.argv[2] ?? 8080), maxPayload: 65_536 });
server.on('listening', () => console.log(`listening ws://127.0.0.1:${(server.address() as AddressInfo).port}`));
server.on('connection', (socket, request) => {
  converse(socket, request.url!).then(
    () => socket.close(),
    (error: SepalError) => {
      socket.resume();
      socket.close(1011, error.code);
    },
  );
});

process.on('SIGHUP', () => {
  pool.reload().then(
    () => console.log('reloaded'),
    (error: SepalError) => console.error(error.message),
  );
});

for (const signal of ['SIGINT', 'SIGTERM']) {
  process.once(signal, () => {
    server.close();
    void pool.close();
  });
}
