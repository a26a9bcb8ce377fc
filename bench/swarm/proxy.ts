import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';

export interface DelayingProxy extends AsyncDisposable {
  readonly port: number;
}

/** Timers of one length fire in the order they were set, so the bytes keep theirs. */
function relay(from: Socket, to: Socket, delayMs: number): void {
  from.on('data', (bytes) => setTimeout(() => to.write(bytes), delayMs));
  from.on('close', () => setTimeout(() => to.destroy(), delayMs));
  from.on('error', () => from.destroy());
}

/** Forwards to a port of 127.0.0.1, and delays each direction. */
export async function delayingProxy(toPort: number, delayMs: number, host = '127.0.0.1'): Promise<DelayingProxy> {
  const server = createServer({ noDelay: true }, (near) => {
    const far = connect({ port: toPort, host: '127.0.0.1', noDelay: true });
    relay(near, far, delayMs);
    relay(far, near, delayMs);
  });
  await once(server.listen(0, host), 'listening');
  return { port: (server.address() as AddressInfo).port, [Symbol.asyncDispose]: async () => void server.close() };
}

export async function freePort(): Promise<number> {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address() as AddressInfo;
  await once(server.close(), 'close');
  return port;
}
