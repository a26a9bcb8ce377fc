import { once } from 'node:events';
import { createServer } from 'node:net';
import { SepalError } from '../../errors.js';

const FIRST_PORT = 31_330;
const PORTS_TRIED = 512;

/**
 * Offers `take` the free ports, `preferred` first, until it accepts one. A port is held while `take` runs, so a member
 * that starts at the same moment either finds it in use, or finds whatever `take` has recorded.
 */
export async function takeFreePort(
  preferred: number | undefined,
  take: (port: number) => Promise<boolean>,
): Promise<number> {
  const usual = Array.from({ length: PORTS_TRIED }, (_, index) => FIRST_PORT + index);
  for (const port of preferred === undefined ? usual : [preferred, ...usual]) {
    const server = createServer((socket) => socket.destroy()).listen(port);
    try {
      await once(server, 'listening');
    } catch {
      continue;
    }
    try {
      if (await take(port)) return port;
    } finally {
      await server[Symbol.asyncDispose]();
    }
  }
  throw new SepalError(
    'LISTEN_FAILED',
    `No port from ${FIRST_PORT} to ${usual.at(-1)} is free. Name one with --listen`,
  );
}
