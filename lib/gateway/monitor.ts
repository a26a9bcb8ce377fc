import { invalid } from '../errors.js';
import { resolveLimits } from '../limits.js';
import { cached, nodeProblems } from './health.js';
import { createRegistry } from './metrics.js';
import { type MonitorOptions, SERVER_OPTIONS } from './options.js';
import { Server } from './server.js';

/** Serves a node's /health and /metrics, and nothing else. It borrows the node. */
export class NodeMonitor implements AsyncDisposable {
  readonly #server: Server;

  static async start(options: MonitorOptions): Promise<NodeMonitor> {
    resolveLimits(options, {}, [...SERVER_OPTIONS, 'node']);
    if (!options.node?.stats) throw invalid('node', 'a SwarmNode', options.node);
    const server = new Server(options, {
      maxBodyBytes: 1024,
      maxQueuedBytes: 1024,
      registry: createRegistry(options.node),
      problems: cached(() => nodeProblems(options.node)),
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
