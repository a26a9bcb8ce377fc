// A connection from an address that this machine has lost is dead, and nothing says so until it has been silent for long.
import { networkInterfaces } from 'node:os';
import type { Host } from './host.js';
import { partsOf } from './muxer.js';

const INTERVAL_MS = 3_000;

/** None if the system cannot list them, as when the process is out of descriptors. */
function ownAddresses(): Set<string> {
  try {
    return new Set(Object.values(networkInterfaces()).flatMap((each = []) => each.map(({ address }) => address)));
  } catch {
    return new Set();
  }
}

/**
 * When the machine gets a new address, ends the connections of those that it no longer has, and calls back. An address
 * that is only gone may return, as after a gap in Wi-Fi, and its connections with it. Returns the function that stops.
 */
export function watchAddresses(host: Host, onChange: () => void): () => void {
  let known = ownAddresses();
  const timer = setInterval(() => {
    const [before, now] = [known, (known = ownAddresses())];
    if ([...now].every((address) => before.has(address))) return;
    for (const connection of host.getConnections()) {
      const local = partsOf(connection).socket?.localAddress?.replace(/^::ffff:|%.*$/g, '');
      if (local && !local.startsWith('127.') && !now.has(local)) connection.abort(new Error(`${local} is gone`));
    }
    onChange();
  }, INTERVAL_MS);
  return () => clearInterval(timer);
}
