// Counts what the servers of this thread do, from the events that Node publishes.
import type { ServerResponse } from 'node:http';
import type { Server } from 'node:net';
import type { Traffic } from './types.js';
import channels = require('node:diagnostics_channel');

const MAX_PORTS = 16;

const ports = new Set<number>();
const statuses: Traffic['statuses'] = {};
let requests = 0;
let connections = 0;
let listeners = 0;

const SUBSCRIBERS = Object.entries<(message: unknown) => void>({
  'net.server.socket': () => void connections++,
  'http.server.request.start': () => void requests++,
  'http.server.response.finish'(message) {
    const { statusCode } = (message as { response: ServerResponse }).response;
    statuses[statusCode] = (statuses[statusCode] ?? 0) + 1;
  },
  'tracing:net.server.listen:asyncEnd'(message) {
    const address = (message as { server: Server }).server.address();
    if (typeof address === 'object' && address && ports.size < MAX_PORTS) ports.add(address.port);
  },
});

function listen(): void {
  if (listeners++ === 0) for (const [name, subscriber] of SUBSCRIBERS) channels.subscribe(name, subscriber);
}

function stopListening(): void {
  if (--listeners === 0) for (const [name, subscriber] of SUBSCRIBERS) channels.unsubscribe(name, subscriber);
}

const read = (): Traffic => ({ requests: Math.max(requests, connections), statuses: { ...statuses } });

/** Returns the traffic since the last call, and starts again from zero. */
function take(): Traffic {
  const traffic = read();
  requests = connections = 0;
  for (const status of Object.keys(statuses)) statuses[status] = 0;
  return traffic;
}

/** Counts traffic of another thread as this one's. */
function add(traffic: Traffic): void {
  requests += traffic.requests;
  for (const [status, count] of Object.entries(traffic.statuses)) statuses[status] = (statuses[status] ?? 0) + count;
}

export = { listen, stopListening, read, take, add, ports };
