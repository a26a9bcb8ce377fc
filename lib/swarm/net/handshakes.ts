// libp2p has one limit for all unfinished handshakes, which a single outsider could fill with idle sockets.
import type { Connection, MultiaddrConnection } from '@libp2p/interface';
import { hostOf } from './addresses.js';
import { wireOf } from './muxer.js';

/** From one host. A swarm on one machine, or behind one router, joins all at once. */
export const MAX_HANDSHAKES_PER_HOST = 128;
export const MAX_HANDSHAKES = 8 * MAX_HANDSHAKES_PER_HOST;

/** The inbound connections that have not finished their handshake. libp2p closes one that takes too long. */
export class Handshakes {
  readonly #hosts = new Map<object, string | undefined>();

  get size(): number {
    return this.#hosts.size;
  }

  /** A relayed one counts as the relay's. */
  admit(wire: MultiaddrConnection): boolean {
    const host = hostOf(wire.remoteAddr);
    const own = [...this.#hosts.values()].filter((each) => each === host).length;
    if (own >= MAX_HANDSHAKES_PER_HOST || wire.status !== 'open') return false;
    this.#hosts.set(wire, host);
    wire.addEventListener('close', () => this.#hosts.delete(wire), { once: true });
    return true;
  }

  finish(connection: Connection): void {
    this.#hosts.delete(wireOf(connection));
  }
}
