import { createHost } from '#lib/swarm/net/host.js';

/** Gives each spec of the suite a server on loopback and a client, not yet connected, and stops them afterwards. */
export function useHosts() {
  const hosts = {};
  beforeEach(async () => {
    [hosts.server, hosts.client] = await Promise.all([createHost({ listen: ['127.0.0.1:0'] }), createHost()]);
    [hosts.address] = hosts.server.getMultiaddrs();
  });
  afterEach(() => Promise.all([hosts.client.stop(), hosts.server.stop()]));
  return hosts;
}

export const streamsOf = (host, protocol) =>
  host.getConnections().flatMap(({ streams }) => streams.filter((stream) => stream.protocol === protocol));
