// Each session is a message and its answer. Most reuse a connection; some close theirs, and some drop it at once.
// The same message is also a step on a connection that lasts for the whole run.
import { once } from 'node:events';
import { WebSocket } from 'ws';

const DISCONNECTS = Number(process.env.DISCONNECTS ?? 0.05);

const idle = [];
let long;

async function connect(url) {
  const socket = new WebSocket(url).on('error', () => {});
  await once(socket, 'open');
  return socket;
}

export async function setup({ url }) {
  long = await connect(new URL('/long', url));
}

export default async function ({ url, id, random, signal }) {
  const message = JSON.stringify({ id: String(id) });
  const fate = random();
  const socket = idle.pop() ?? (await connect(url));
  long.send(message);
  socket.send(message);
  if (fate < DISCONNECTS) return socket.terminate();
  await once(socket, 'message', { signal });
  if (fate > 0.97) socket.close();
  else idle.push(socket);
}

export function teardown() {
  for (const socket of [long, ...idle.splice(0)]) socket.terminate();
}
