import { SwarmRelay } from 'sepal/swarm';
import { freePort } from '../../soak/corpus/trial.js';

export const RELAYS = { relaysOnLoopback: true };

/** Options for a node that nobody can dial: it announces a port where nothing listens. */
export const hidden = async () => ({ ...RELAYS, announce: [`127.0.0.1:${await freePort()}`] });

/** Returns a way to start relays, which are closed after each spec. */
export function useRelays() {
  const relays = [];
  afterEach(() => Promise.all(relays.splice(0).map((relay) => relay.close())));
  return async (options) => {
    relays.push(await SwarmRelay.start({ ...RELAYS, ...options }));
    return relays.at(-1);
  };
}

/** Through whom a network reaches a peer: a peer ID, 'direct', or undefined if it does not. */
export function wayTo(network, { id }) {
  const link = network.links().find(({ peerId }) => peerId === id);
  return link && (link.via ?? 'direct');
}
