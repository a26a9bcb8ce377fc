import { invalid } from '../errors.js';
import { LARGEST_MS, MB, resolveLimits } from '../limits.js';
import type { Logger, SwarmClient, SwarmNode } from '../swarm/index.js';

/** Where an HTTP server listens, and whom it answers. */
export interface ServerOptions {
  /** 127.0.0.1 by default. */
  host?: string | undefined;
  /** 0, the default, takes a free one. */
  port?: number | undefined;
  /** With none, no key is asked for. */
  apiKeys?: readonly string[] | undefined;
  /** Lets it listen beyond loopback without a key, where anyone who can reach it can use it. */
  open?: boolean | undefined;
  /** In PEM. */
  tls?: { cert: string | Buffer; key: string | Buffer } | undefined;
  /** Pages of these origins may call it. '*' is every origin. */
  allowOrigins?: readonly string[] | undefined;
  /** Names that a server without a key answers to, beside localhost and IP addresses. */
  allowHosts?: readonly string[] | undefined;
  logger?: Logger | undefined;
}

export interface MonitorOptions extends ServerOptions {
  node: SwarmNode;
}

export interface GatewayLimits {
  /** Requests in flight, 16 by default. The rest wait in the queue. */
  maxRunningRequests: number;
  /** 256 by default. Past it, a request gets 429. */
  maxQueuedRequests: number;
  /**
   * For bodies that are arriving and prompts that wait, 128 MB by default. Past it, a request gets 429, unless its body
   * is at most 64 kB or no other request holds any bytes.
   */
  maxQueuedBytes: number;
  /**
   * For each wait in the queue, and for full nodes until the answer has begun. 120 s by default. A request is refused
   * at once if recent ones suggest a longer wait.
   */
  maxWaitMs: number;
  /** How often a request that has sent no text starts again after the swarm fails it. 2 by default. */
  maxRequeues: number;
  /** 8 MB by default. Past it, a request gets 413. */
  maxBodyBytes: number;
  /** A stream whose socket stays full for this long is cut. 60 s by default. */
  readerTimeoutMs: number;
  /** How long `close` lets requests finish, 30 s by default. New ones get 503, and so do those that outlast it. */
  drainTimeoutMs: number;
  /** For the output items that /v1/responses keeps, 64 MB by default. The key that holds the most loses its oldest. */
  maxStoredBytes: number;
  /** How long such an item is kept after its last use. An hour by default. */
  storeMs: number;
}

export interface GatewayOptions extends ServerOptions, Partial<GatewayLimits> {
  /** Borrowed: close it after the gateway. */
  client: SwarmClient;
  /** A node in this process, whose health and metrics are served too. Borrowed. */
  node?: SwarmNode | undefined;
  /** The id in /v1/models. By default, the name that the model was opened by. */
  modelName?: string | undefined;
}

export const SERVER_OPTIONS = ['host', 'port', 'apiKeys', 'open', 'tls', 'allowOrigins', 'allowHosts', 'logger'];

const DEFAULTS: GatewayLimits = {
  maxRunningRequests: 16,
  maxQueuedRequests: 256,
  maxQueuedBytes: 128 * MB,
  maxWaitMs: 120_000,
  maxRequeues: 2,
  maxBodyBytes: 8 * MB,
  readerTimeoutMs: 60_000,
  drainTimeoutMs: 30_000,
  maxStoredBytes: 64 * MB,
  storeMs: 3_600_000,
};

export function gatewayLimits(options: GatewayOptions): GatewayLimits {
  const { modelName } = options;
  if (modelName !== undefined && !/^\P{Cc}{1,256}$/u.test(modelName)) {
    throw invalid('The model name', 'from 1 to 256 printable characters', modelName);
  }
  return resolveLimits(options, DEFAULTS, [...SERVER_OPTIONS, 'client', 'node', 'modelName'], {
    maxRunningRequests: [1, 512],
    maxQueuedRequests: [0, 2048],
    maxRequeues: [0, 100],
    maxBodyBytes: [1, 256 * MB],
    maxWaitMs: [1, LARGEST_MS],
    readerTimeoutMs: [1, LARGEST_MS],
    drainTimeoutMs: [0, Infinity],
    maxStoredBytes: [0, Infinity],
    storeMs: [1, LARGEST_MS],
  });
}
