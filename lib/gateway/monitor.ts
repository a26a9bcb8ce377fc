import { Registry } from 'prom-client';
import { resolveLimits } from '../limits.js';
import { nodeProblems, shared } from './health.js';
import { addNodeMetrics, addProcessMetrics } from './metrics.js';
import { type MonitorOptions, SERVER_OPTIONS } from './options.js';
import { Server } from './server.js';

/** Serves a node's /health and /metrics, and nothing else, so it needs no head. It borrows the node. */
export class NodeMonitor implements AsyncDisposable {
  readonly #server: Server;

  static async start(options: MonitorOptions): Promise<NodeMonitor> {
    resolveLimits(options, {}, [...SERVER_OPTIONS, 'node']);
    const registry = new Registry();
    addProcessMetrics(registry);
    addNodeMetrics(registry, options.node);
    const server = new Server(options, {
      maxBodyBytes: 1024,
      registry,
      problems: shared(() => nodeProblems(options.node)),
    });
    await server.listen();
    return new NodeMonitor(server);
  }

  private constructor(server: Server) {
    this.#server = server;
  }

  get url(): string {
    return this.#server.url;
  }

  close(): Promise<void> {
    return this.#server.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
